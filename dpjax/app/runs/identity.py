"""What a run is: that which decides its draws, and that which only shows in its outputs."""

import hashlib
import json
from typing import Any

import numpy as np
import pandas

from dpjax.app.configs.config import KINDS, Config
from dpjax.app.runs.plan import Part, recorded_placement
from dpjax.core.wording import option
from dpjax.growth.cohort import Cohort
from dpjax.results import files

#: The data's hash stands for how they and their strata are read, and the layout for the device.
_UNCOMPARED = ("data", "observed", "strata", "device")
_UNSHOWN = ("checkpoint_seconds", "device")
#: The first release with today's checkpoints. Change it with the batches, states or random streams.
LAYOUT = "dpjax 0.3.0"


def manifest_of(config: Config, parts: list[Part], runs: list[Any]) -> dict[str, Any]:
    """What is recorded of a run, as JSON values."""
    places = [run.placement for run in runs]
    manifest = {
        "format_version": files.FORMAT_VERSION,
        "command": config.command,
        "config": config.raw,
        "config_folder": str(config.folder),
        "versions": files.versions(),
        "device": "; ".join(dict.fromkeys(str(own._replace(reason="")) for own in places)),
        "layout": LAYOUT,
        "parts": [
            part.record() | _hashes(part, run) | {"placement": run.placement._asdict()}
            for part, run in zip(parts, runs, strict=True)
        ],
    }
    return dict(json.loads(json.dumps(manifest)))


def subject_hashes(cohort: Cohort) -> np.ndarray:
    """A number for each subject that depends on its visits, and not on its id."""
    visits = pandas.DataFrame(np.column_stack([cohort.time, cohort.value, cohort.covariates]))
    return np.add.reduceat(_row_hashes(visits), np.cumsum(cohort.counts) - cohort.counts)


def visit_hashes(cohort: Cohort) -> dict[str, str]:
    """What a growth part records of its data apart from the ids: with their order, and without."""
    subjects = subject_hashes(cohort)
    return {
        "visits_sha256": _sha256(subjects),
        "unordered_visits_sha256": _sha256(np.sort(subjects)),
    }


def conflict(old: dict[str, Any], new: dict[str, Any], begun: set[str]) -> str | None:
    """Why the draws of `old` are not those of `new`. The parts in `begun` have checkpoints."""
    if len(old["parts"]) != len(new["parts"]):
        return "a different config: the grid has changed"
    for before, after in zip(old["parts"], new["parts"], strict=True):
        if changed := _changed_settings(before["settings"], after["settings"]):
            return f"a different config: {', '.join(map(option, changed))} changed"
        if (before["settings"].get("strata") is None) != (after["settings"].get("strata") is None):
            return f"a different config: {option('strata')} changed"
        same = {key for key, value in after.items() if value and before.get(key) == value}
        if before["data_sha256"] == after["data_sha256"] or "visits_sha256" in same:
            continue
        if "unordered_visits_sha256" not in same:
            return "different data: the data file has changed, or is read in another way"
        if after["name"] in begun:
            return (
                "checkpoints for subjects whose ids sort in another order. Its draws are kept if "
                "you finish it with the old ids, and then correct them"
            )
    for before, after in zip(old["parts"], new["parts"], strict=True):
        was, now = _layout(old, before), _layout(new, after)
        if after["name"] in begun and was != now:
            return (
                f"checkpoints from {was}, which {now} cannot continue. Its draws "
                f"are kept, and {was} can finish it"
            )
    return None


def _layout(manifest: dict[str, Any], record: dict[str, Any]) -> str:
    """What decides a part's rounding. On that device it keeps its batches too."""
    if "placement" not in record:
        return str(manifest["layout"])
    own = recorded_placement(record)
    where = own.name if own.is_wide else "a CPU"
    return f"{manifest['layout']} on {where}"


def shown(manifest: dict[str, Any]) -> Any:
    """What reaches an output without changing the draws."""
    extras = [(part["notes"], part.get("identifiers_sha256")) for part in manifest["parts"]]
    return [names(manifest["config"], part) for part in manifest["parts"]], extras


def names(config: dict[str, Any], record: dict[str, Any]) -> Any:
    """As much of `shown` as is in a part's result file."""
    columns = record["data_columns"], record.get("strata_column")
    return _given(config), record["axes"], columns, record["data_sha256"]


def _given(value: Any) -> Any:
    """A config without what was left unset, or has no effect on any result."""
    if not isinstance(value, dict):
        return value
    return {k: _given(v) for k, v in value.items() if v is not None and k not in _UNSHOWN}


def _changed_settings(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """A setting that an earlier release lacked counts as having had its default."""
    if before["kind"] != after["kind"]:
        return ["the kind of experiment"]
    before = KINDS[after["kind"]].model_construct().model_dump(mode="json") | before
    return [key for key in after if key not in _UNCOMPARED and before[key] != after[key]]


def _hashes(part: Part, run: Any) -> dict[str, str]:
    found = visit_hashes(run.problem.cohort) if part.settings.kind == "growth" else {}
    if part.name != "fit" or not part.data or not part.data.identifiers:
        return found
    columns = pandas.DataFrame(part.data.identifiers)  # these reach clusters.csv or compare.csv
    hashes = [_row_hashes(columns.columns.to_frame()), _row_hashes(columns)]
    return found | {"identifiers_sha256": _sha256(np.concatenate(hashes))}


def _row_hashes(frame: pandas.DataFrame) -> np.ndarray:
    return pandas.util.hash_pandas_object(frame, index=False).to_numpy()


def _sha256(hashes: np.ndarray) -> str:
    return hashlib.sha256(hashes.astype("<u8").tobytes()).hexdigest()
