"""A config's grid as parts: each is one point of the grid, with all its concentration values."""

import collections
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from dpjax.app.configs import build
from dpjax.app.configs.config import Config, GrowthSettings, MixtureSettings, UrnSettings
from dpjax.app.tables import cohorts, sources
from dpjax.core import placement
from dpjax.core.placement import Placement
from dpjax.core.wording import option
from dpjax.engine.length import Length
from dpjax.engine.placing import best_place, place
from dpjax.engine.problem import Problem
from dpjax.engine.run import Run
from dpjax.families.categorical import Categorical
from dpjax.families.product import Product
from dpjax.growth.api import growth_problem
from dpjax.mixture.api import mixture_problem
from dpjax.process.pitman_yor import PitmanYor


@dataclasses.dataclass
class Part:
    """One point of the grid. It has one result file."""

    name: str
    settings: Any
    axes: dict[str, Any]  #: the values that tell it from the other parts
    data: sources.Loaded | None

    @property
    def seed(self) -> tuple[int, ...]:
        """Equal to the words of `jax.random.key(seed)` for the first replicate."""
        return self.settings.replicate, self.settings.seed

    def run(self, recorded: dict[str, Any] | None = None) -> Any:
        """A `Run` in the place that its `recorded` part names, or an `UrnRun`."""
        run = self.unplaced_run()
        if isinstance(run, Run):
            place([run], recorded_placement(recorded) if recorded else self.settings.device)
        return run

    def unplaced_run(self) -> Any:
        """A `Run` that waits for its place, or an `UrnRun`. Making it checks the settings."""
        own = self.settings
        if isinstance(own, UrnSettings):
            from dpjax.app.runs.urns import UrnRun  # NumPyro is slow to import

            return UrnRun(own, self.seed, self.data.values.to_numpy() if self.data else None)
        assert self.data is not None
        if own.loss and own.num_groups:
            raise ValueError(f"give {option('loss')} or {option('num_groups')}, but not both")
        frame, concentration = self.data.values, own.concentration
        grid = concentration if isinstance(concentration, list) else None
        if isinstance(concentration, dict):
            concentration = build.distribution(concentration, "concentration.")
        process = (
            PitmanYor(max(grid) if grid else concentration, own.discount)
            if own.process is None
            else build.process(own.process)
        )
        problem: Problem
        if isinstance(own, MixtureSettings):
            types = self.data.by_position("column_types", own.column_types)
            bounds = self.data.by_position("bounds", own.bounds)
            frame = _standardized(frame, {*types, *bounds}) if own.standardize else frame
            family = build.family(own.family)
            alpha = own.stratum_concentration
            if isinstance(alpha, dict):
                alpha = build.distribution(alpha, "stratum_concentration.")
            problem = mixture_problem(
                frame, family, process, own.method, types, bounds, self.data.strata, alpha
            )
        else:
            split = frame.shape[1] - self.data.changing
            problem = growth_problem(
                *(frame.iloc[:, j] for j in range(3)),
                covariates=frame.iloc[:, 3:split] if split > 3 else None,
                velocity_covariates=frame.iloc[:, split:] if self.data.changing else None,
                prior=build.growth_prior(own.prior),
                **own.model_dump(include={"num_knots", "knots", "time_range", "by_level"}),
                process=process,
            )
        length = Length(
            **own.model_dump(include={field.name for field in dataclasses.fields(Length)})
        )
        has_fellows, same_data = "replicate" in self.axes, own.data.simulate is None
        return Run(problem, self.seed, length, grid, has_fellows, same_data, device=None)

    def in_format_1(self) -> "Part":
        """As it was then: growth had even knots by default, and no γ or outliers."""
        own = self.settings
        if not isinstance(own, GrowthSettings) or own.prior == {"name": "chin2019"}:
            return self
        assert self.data is not None
        times = self.data.values.iloc[:, 1:3].dropna().iloc[:, 0]
        changes = {
            "prior": own.prior | {"coupling_sd": 0, "outlier_rate": 0},
            "time_range": own.time_range or (times.min(), times.max()),
        }
        return dataclasses.replace(self, settings=own.model_copy(update=changes))

    def record(self) -> dict[str, Any]:
        """Its settings and its data, as JSON values."""
        settings = self.settings.model_dump()
        for key in ("data", "observed"):
            if settings.get(key):
                settings[key].pop("path")  # the hash stands for it, so the file may move
        data = self.data
        return {
            "name": self.name,
            "axes": {key: _in_words(value) for key, value in self.axes.items()},
            "settings": settings,
            "data_sha256": data and data.digest,
            "data_columns": data and list(data.values.columns),
            "strata_column": None if data is None or data.strata is None else data.strata.name,
            "notes": data.notes if data else [],
            "true_labels": None if data is None or data.truth is None else data.truth.tolist(),
        }


def make_parts(config: Config) -> list[Part]:
    """Read each data set once, and name the parts."""
    parts, loaded = [], {}
    for index, (own, axes) in enumerate(config.points):
        source = own.observed if isinstance(own, UrnSettings) else own.data
        cells, strata = _cells_for(own), getattr(own, "strata", None)
        seed = (own.replicate, own.seed)
        identity = (repr(source), cells, strata, source and source.simulate and seed)
        if source is not None and identity not in loaded:
            if isinstance(own, GrowthSettings):
                loaded[identity] = cohorts.visits(source, config.folder, seed)
            else:
                key = "observed" if own.kind == "urn" else "data"
                loaded[identity] = sources.rows(source, config.folder, cells, key, strata)
        one_fit = own.kind != "urn" and (
            not isinstance(own.concentration, list) or len(own.concentration) == 1
        )
        name = f"results-{index:04}" if len(config.points) > 1 else "fit" if one_fit else "results"
        parts.append(Part(name, own, axes, loaded.get(identity)))
    return parts


def recorded_placement(record: dict[str, Any]) -> Placement:
    """Where a manifest says that a part runs. One that does not say is from a CPU."""
    own = record.get("placement")
    return Placement(**own) if own and own["kind"] == "gpu" else placement.cpu("where it was begun")


def make_runs(parts: list[Part], begun: Mapping[str, dict[str, Any]] = {}) -> list[Any]:
    """Every part's run. Each holds its own working copies of the data.

    A part that has a record in `begun` keeps its place if it can, and its replicates join it.
    """
    runs, fellows = [part.unplaced_run() for part in parts], collections.defaultdict(list)
    for part, run in zip(parts, runs, strict=True):
        fellows[repr(part.axes | {"replicate": None})].append((part, run))
    alike = collections.defaultdict(list)
    for group in fellows.values():
        asked, own = group[0][0].settings.device, [run for _, run in group]
        earlier = (recorded_placement(begun[part.name]) for part, _ in group if part.name in begun)
        where = next((old for old in earlier if _may_keep(old, asked)), None)
        if not isinstance(own[0], Run):
            for run in own:
                run.placement = where or run.placement
        elif where:
            place(own, where)
        else:
            alike[asked, own[0].problem.method, own[0].problem.cost].append(own)
    for (asked, *_), groups in alike.items():
        where = best_place(groups, asked)._replace(num_jobs=len(groups))
        for own in groups:
            place(own, where)
    return runs


def _may_keep(old: Placement, asked: str) -> bool:
    is_here = not old.is_wide or (placement.accelerators() and placement.gpu().name == old.name)
    return bool(is_here) and asked in ("auto", old.kind)


def _cells_for(settings: Any) -> sources.Cells:
    if not isinstance(settings, MixtureSettings):
        return "complete"
    family = build.family(settings.family)
    if family is None or isinstance(family, Product) or getattr(family, "levels", None):
        return "mixed"
    return "text" if type(family) is Categorical else "numbers"


def _standardized(frame: Any, kept: set[int]) -> Any:
    """With mean 0 and sd 1 in each column of numbers, but for those that are `kept`."""
    frame = frame.copy()
    for j, dtype in enumerate(frame.dtypes):
        if dtype.kind == "f" and j not in kept:
            column = frame.iloc[:, j]
            frame.iloc[:, j] = (column - column.mean()) / (column.std() if column.std() > 0 else 1)
    return frame


def _in_words(value: Any) -> Any:
    if isinstance(value, dict):
        return " ".join(f"{key}={_in_words(part)}" for key, part in value.items())
    return json.dumps(value) if isinstance(value, list) else value
