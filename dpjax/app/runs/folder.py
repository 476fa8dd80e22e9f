"""The output folder: who may write to it, and whether its run may be continued."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from dpjax.app.processes import peers
from dpjax.app.runs import identity
from dpjax.app.runs.locks import locked
from dpjax.core.wording import option
from dpjax.results import files
from dpjax.sweep.load import load

MANIFEST = "run.json"
CHECKPOINTS = "checkpoints"
GROWTH_REPORTS = ("outliers.csv", "compare.csv", "contrasts.csv")
#: What is made from the results.
REPORTS = (
    "report.html",
    "summary.csv",
    "clusters.csv",
    "groups.csv",
    "proportions.csv",
    *GROWTH_REPORTS,
)
_OUTPUTS = (*REPORTS, "fit.nc", "results.nc")


@contextlib.contextmanager
def claimed(out: Path, manifest: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Lock and check the folder: process 0 first, and then the others."""
    with contextlib.ExitStack() as stack:
        succeeded = False
        try:
            if jax.process_index() == 0:
                stack.enter_context(locked(out))
                claim(out, manifest, overwrite)
            succeeded = True
        finally:
            succeeded = peers.from_first(succeeded)
        if jax.process_index() > 0:
            if not succeeded:
                raise RuntimeError(f"process 0 could not use {out}; see its message")
            if not files.exists(out / MANIFEST):
                raise RuntimeError(f"{out} must be on a file system that all processes share")
            stack.enter_context(locked(out, jax.process_index()))
            check_same_run(out, manifest)
        yield


def refuse_as_input(path: Path, folder: Path) -> None:
    """Refuse a data file that a run in `folder` would replace."""
    if any(path.samefile(output) for output in _outputs(folder)):
        raise ValueError(
            f"the results would replace the data file {path}; choose another {option('out')}"
        )


def _outputs(folder: Path) -> list[Path]:
    named = [folder / name for name in _OUTPUTS]
    return [*filter(Path.exists, named), *folder.glob("results-[0-9][0-9][0-9][0-9]*.nc")]


def read_manifest(folder: Path) -> dict[str, Any]:
    """What the run in `folder` is."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version = manifest["format_version"]
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{folder} holds no dpjax run: it has no {MANIFEST}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / MANIFEST} is not the record of a dpjax run") from error
    files.check_version(version, folder)
    return dict(manifest)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    """Record what the run in `folder` is."""
    files.write_bytes(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def claim(folder: Path, manifest: dict[str, Any], overwrite: bool) -> None:
    """Start the run of `manifest` in `folder`, or check that it is the run already there."""
    is_begun, outputs = files.exists(folder / MANIFEST), _outputs(folder)
    if overwrite:
        # The manifest is replaced last, so that old results never pass for new ones.
        for path in outputs:
            path.unlink()
        for name in ("fit", "results*"):
            for path in (folder / CHECKPOINTS).glob(name):
                shutil.rmtree(path)
    elif is_begun:
        check_same_run(folder, manifest)
        for path in folder.rglob(f".*{files.PARTIAL}"):
            path.unlink()
        return
    elif outputs:
        raise FileExistsError(f"{outputs[0]} exists. {_ways_out()}")
    write_manifest(folder, manifest)


def check_same_run(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuse to continue a run whose draws would differ from those of `manifest`."""
    begun = {record["name"] for record in manifest["parts"] if _is_begun(folder, record["name"])}
    if conflict := identity.conflict(_with_visits(folder), manifest, begun):
        raise ValueError(f"{folder} holds a run with {conflict}. {_ways_out()}")


def recorded_parts(folder: Path) -> dict[str, dict[str, Any]]:
    """The manifest's record of each part, if the folder holds a run."""
    if not files.exists(folder / MANIFEST):
        return {}
    return {record["name"]: record for record in read_manifest(folder)["parts"]}


def _is_begun(folder: Path, name: str) -> bool:
    return not files.exists(folder / f"{name}.nc") and files.exists(folder / CHECKPOINTS / name)


def _with_visits(folder: Path) -> dict[str, Any]:
    """The manifest. Where it lacks a growth part's hashes, as in 0.1.0, the result gives them."""
    manifest = read_manifest(folder)
    for record in manifest["parts"]:
        path = folder / f"{Path(record['name']).name}.nc"
        lacking = record["settings"]["kind"] == "growth" and "visits_sha256" not in record
        if lacking and path.exists():
            result = load(path)
            record |= identity.visit_hashes(getattr(result, "fits", [result])[0].cohort)
    return manifest


def _ways_out() -> str:
    return f"Choose another {option('out')}, or pass {option('overwrite', True)} to replace it"
