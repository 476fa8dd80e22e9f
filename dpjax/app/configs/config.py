"""The TOML config of an experiment. A setting given as a list becomes an axis of the grid."""

import dataclasses
import difflib
import itertools
import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dpjax.core.wording import option

MOST_CELLS = 100_000

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Column = str | int
#: ``{name = "Gamma", concentration = 2, rate = 4}``; a bare name is short for ``{name = ...}``.
Named = Annotated[
    dict[str, Any], BeforeValidator(lambda v: {"name": v} if isinstance(v, str) else v)
]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class LogRange(_Strict):
    """`num` values from `start` to `stop`, evenly spaced in their logarithm."""

    start: Positive
    stop: Positive
    num: Annotated[int, Field(ge=2, le=10_000)]


class Data(_Strict):
    """A built-in data set, a file, or for growth a simulated cohort of this many subjects."""

    name: str | None = None
    path: str | None = None
    simulate: Count | None = None
    knots: Literal["random", "fixed"] = "random"
    columns: list[Column] | None = None
    subject: Column = 1
    time: Column = 2
    value: Column = 3
    covariates: list[Column] = []
    velocity_covariates: list[Column] | None = None
    birth: Column | None = None
    compare: list[Column] | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str | None = None


def _data(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"path" if Path(value).suffix else "name": value}


Source = Annotated[Data, BeforeValidator(_data)]


class Settings(_Strict):
    """One point of the grid, with all its concentration values."""

    kind: Literal["urn", "mixture", "growth"] = "mixture"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    replicate: Annotated[int, Field(ge=0)] = 0
    concentration: Any = None  #: after checking: a list of numbers, a prior, or with `process` None
    discount: Annotated[float, Field(ge=0, lt=1)] = 0.0
    device: Literal["auto", "cpu", "gpu"] = "auto"


class UrnSettings(Settings):
    base: Named = {"name": "Normal"}
    base_parameters: Literal["posterior", "prior"] = "posterior"
    observed: Source | None = None
    num_draws: Count = 1_000
    num_urns: Count = 1_000
    keep_urns: Annotated[int, Field(ge=0)] = 6


class ChainSettings(Settings):
    data: Source
    process: Named | None = None  #: after checking, a Pitman–Yor one is in its short form
    num_chains: Count | None = None
    num_warmup: Annotated[int, Field(ge=0)] | None = None
    num_samples: Count | None = None
    target_ess: Positive | None = None
    target_rhat: Positive | None = None
    max_samples: Count | None = None
    loss: Literal["vi", "binder", "pear"] | None = None
    num_groups: Count | None = None


class MixtureSettings(ChainSettings):
    data: Source = Data(name="galaxies")
    family: Named | None = None
    column_types: dict[str, str | list[str | float]] | None = None
    bounds: dict[str, Annotated[list[float | None], Field(min_length=2, max_length=2)]] | None = (
        None
    )
    method: Literal["auto", "collapsed", "slice", "nuts", "svi", "variational"] = "auto"
    standardize: bool = False
    strata: Column | None = None
    stratum_concentration: Any = None  #: after checking: a number, a prior, or None


class GrowthSettings(ChainSettings):
    data: Source = Data(name="chick_weight")
    prior: Named = {"name": "default"}
    num_knots: Annotated[int, Field(ge=0)] | None = None
    knots: Any = "random"
    time_range: Any = None
    by_level: bool = False


KINDS: dict[str, type[Settings]] = {
    "urn": UrnSettings,
    "mixture": MixtureSettings,
    "growth": GrowthSettings,
}
_WHOLE_RUN = ("replicates", "checkpoint_seconds", "title")
_SHORT_FORM = ("concentration", "discount")
_DEFAULT_GRID = {"start": 0.1, "stop": 10.0, "num": 7}


@dataclasses.dataclass(frozen=True)
class Config:
    """A checked config: its text, and the settings and axis values of each point of its grid."""

    raw: dict[str, Any]
    folder: Path  #: paths are relative to this
    points: list[tuple[Any, dict[str, Any]]]
    command: str | None = "sweep"  #: that runs it; None from Python

    @property
    def checkpoint_seconds(self) -> float:
        return float(self.raw.get("checkpoint_seconds", 5.0))


def read_config(path: Path, **replacements: Any) -> Config:
    """The config in a TOML file."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        raw = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path.name} is not valid TOML in UTF-8: {error}") from error
    return parse_config(raw | replacements, path.resolve().parent)


def parse_config(raw: dict[str, Any], folder: Path) -> Config:
    """Check `raw`, and expand its grid."""
    kind = raw.get("kind", "mixture")
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"config key 'kind' must be one of {', '.join(KINDS)}; got {kind!r}")
    seconds, replicates = raw.get("checkpoint_seconds", 0), raw.get("replicates", 1)
    if not isinstance(seconds, (int, float)) or not seconds >= 0:
        raise ValueError(
            f"config key 'checkpoint_seconds' must be a number, at least 0: {seconds!r}"
        )
    if type(replicates) is not int or not 1 <= replicates <= MOST_CELLS:
        raise ValueError(
            f"config key 'replicates' must be from 1 to {MOST_CELLS:,}: {replicates!r}"
        )
    fixed = {key: value for key, value in raw.items() if key not in _WHOLE_RUN}
    if kind == "urn" or raw.get("process") is None:
        fixed["concentration"] = _concentration(raw.get("concentration", _DEFAULT_GRID))
    elif both := [key for key in _SHORT_FORM if key in raw]:
        raise ValueError(f"give config key 'process' or {both[0]!r}, but not both")
    axes = {key: value for key, value in fixed.items() if _is_axis(key, value)}
    if replicates > 1:
        axes["replicate"] = list(range(replicates))
    if empty := [key for key, values in axes.items() if not values]:
        raise ValueError(f"config key {empty[0]!r} is an empty list")
    if (size := math.prod(map(len, axes.values()))) > MOST_CELLS:
        raise ValueError(f"the grid has {size:,} points, above the limit of {MOST_CELLS:,}")
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return Config(raw, folder, [(_settings(KINDS[kind], fixed | point), point) for point in points])


def unknown_key(key: str, known: Any, where: str = "") -> ValueError:
    """The error for a key that is not among `known`."""
    close = difflib.get_close_matches(key.lower(), list(known), 1)
    hint = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
    return ValueError(f"unknown config key {where + key!r}; {hint}")


def _named(key: str) -> str:
    """A key, or the flag that set it."""
    flag = option(key.removeprefix("data."))
    return flag if flag.startswith("--") else f"config key {key!r}"


def _is_axis(key: str, value: Any) -> bool:
    if not isinstance(value, list) or key == "concentration":
        return False
    return key not in ("knots", "time_range") or any(isinstance(v, (str, list)) for v in value)


def _settings(model: type[Settings], values: dict[str, Any]) -> Any:
    """One point's settings. A Pitman–Yor process becomes its concentration and discount."""
    if "stratum_concentration" in values.keys() & model.model_fields:
        values = values | {"stratum_concentration": _stratum_concentration(values)}
    settings = _checked(model, values)
    given = dict(getattr(settings, "process", None) or {})
    if given.pop("name", None) != "PitmanYor":
        return settings
    if unknown := [key for key in given if key not in _SHORT_FORM]:
        raise unknown_key(unknown[0], _SHORT_FORM, "process.")
    given["concentration"] = _concentration(given.get("concentration", 1.0))
    return _checked(model, values | given | {"process": None})


def _concentration(value: Any) -> Any:
    if isinstance(value, dict) and "name" in value:
        return value
    if isinstance(value, dict):
        span = _checked(LogRange, value, "concentration.")
        steps = (
            span.start * (span.stop / span.start) ** (i / (span.num - 1)) for i in range(span.num)
        )
        return [float(f"{step:.6g}") for step in steps]
    values = value if isinstance(value, list) else [value]
    if not values or not all(type(v) in (int, float) and 0 < v < math.inf for v in values):
        raise ValueError(f"{_named('concentration')} must be positive and finite, got {value!r}")
    return [float(v) for v in values]


def _stratum_concentration(values: dict[str, Any]) -> Any:
    value, name = values["stratum_concentration"], _named("stratum_concentration")
    if values.get("strata") is None:
        raise ValueError(f"{name} needs {_named('strata')}")
    if isinstance(value, dict) and "name" in value:
        return value
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError(f"{name} must be a positive number or a prior, got {value!r:.60}")
    return float(value)


def _checked(model: Any, values: dict[str, Any], where: str = "") -> Any:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
        *parents, key = map(str, problem["loc"])
        where += "".join(f"{parent}." for parent in parents)
        if problem["type"] == "extra_forbidden":
            if parents and key in model.model_fields:
                raise ValueError(
                    f"config key {key!r} goes at the top, not in {parents[0]!r}"
                ) from None
            known = (
                Data.model_fields
                if parents
                else [*model.model_fields, *_WHOLE_RUN * (model is not LogRange)]
            )
            raise unknown_key(key, known, where) from None
        raise ValueError(
            f"{_named(where + key)}: {problem['msg']}; got {problem['input']!r:.60}"
        ) from None
