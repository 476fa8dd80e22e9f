"""Turning config values into data, families, priors and distributions. Names are looked up in
fixed tables, so a config never runs code."""

import dataclasses
import hashlib
import inspect
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas

from dpjax import datasets
from dpjax.app.config import Data, unknown_key
from dpjax.app.tables import Table, read_table
from dpjax.core.random import generator
from dpjax.families.categorical import Bernoulli, Categorical
from dpjax.families.diagonal import DiagonalGaussian
from dpjax.families.gaussian import Gaussian
from dpjax.families.poisson import Poisson
from dpjax.families.regression import LinearRegression
from dpjax.growth.prior import GrowthPrior
from dpjax.growth.simulate import simulate_growth

FAMILIES = {
    "gaussian": Gaussian,
    "diagonal": DiagonalGaussian,
    "poisson": Poisson,
    "categorical": Categorical,
    "bernoulli": Bernoulli,
    "regression": LinearRegression,
}


@dataclasses.dataclass
class Loaded:
    """Data ready for a model, with what the outputs need to know about it."""

    values: Any
    notes: list[str]
    identifiers: dict[str, Any] = dataclasses.field(default_factory=dict)
    truth: np.ndarray | None = None

    @property
    def digest(self) -> str:
        """The SHA-256 of the values as read, so that saving a file another way changes nothing."""
        hashed = pandas.util.hash_pandas_object(self.values, index=False).to_numpy()
        return hashlib.sha256(hashed.astype("<u8").tobytes()).hexdigest()


def table_of(data: Data, folder: Path, key: str = "data") -> Table:
    """The built-in or stored table that `data` names."""
    if data.simulate or (data.name is None) == (data.path is None):
        raise ValueError(f"config key {key!r} needs one of name or path")
    if data.name is not None:
        table = Table.of_frame(datasets.load(data.name), data.name)
        table.notes.append(datasets.CREDITS[data.name])
        return table
    path = folder / Path(str(data.path)).expanduser()
    return read_table(path, header=data.header, decimal=data.decimal, sheet=data.sheet)


def rows(data: Data, folder: Path, as_text: bool = False, key: str = "data") -> Loaded:
    """The columns that a mixture or an urn uses."""
    table = table_of(data, folder, key)
    used = table.measurements(as_text) if data.columns is None else table.find_all(data.columns)
    if not used or len(set(used)) < len(used):
        raise ValueError(f"columns must name each column once, got {data.columns}")
    values = np.column_stack([table.text(j) for j in used]) if as_text else table.numbers(used)
    others = {table.name(j): table.body[j].to_numpy() for j in table.body if j not in used}
    return Loaded(
        pandas.DataFrame(values, columns=list(map(table.name, used))), table.notes, others
    )


def visits(data: Data, folder: Path, seed: tuple[int, ...]) -> Loaded:
    """Subject, time, value and any covariates, in that order."""
    if data.simulate and data.name is None and data.path is None:
        key = jax.random.key(generator(seed, "cohort", data.simulate).integers(2**31))
        cohort = simulate_growth(key, data.simulate, knots=data.knots)
        frame = pandas.DataFrame(
            {"subject": cohort.subject, "time": cohort.time, "value": cohort.value}
        )
        return Loaded(
            frame, ["The cohorts are simulated from the design of Chin et al."], truth=cohort.labels
        )
    table = table_of(data, folder)
    subject, time, value, *covariates = used = [
        *map(table.find, [data.subject, data.time, data.value]),
        *table.find_all(data.covariates),
    ]
    if len(set(used)) < len(used):
        raise ValueError("subject, time, value and the covariates must be different columns")
    values = table.numbers([value], missing=True)[:, 0]
    others, ids = (
        table.numbers([time, *covariates], np.isnan(values)),
        table.text(subject, np.isnan(values)),
    )
    if all(
        i is None or (i.isascii() and i.isdecimal() and len(i) < 16 and str(int(i)) == i)
        for i in set(ids)
    ):
        ids = np.array([i and int(i) for i in ids], object)
    frame = pandas.DataFrame(dict(enumerate([ids, others[:, 0], values, *others[:, 1:].T])))
    return Loaded(frame.set_axis(list(map(table.name, used)), axis=1), table.notes)


def family(spec: dict[str, Any] | None) -> Any:
    """A family from ``{name = "gaussian", kappa = 0.1, ...}``."""
    if spec is None:
        return None
    name = str(spec.get("name", "gaussian")).lower()
    if name not in FAMILIES:
        raise ValueError(f"the family's name must be one of {', '.join(FAMILIES)}; got {name!r}")
    return FAMILIES[name](**_arguments(FAMILIES[name], spec, "family."))


def growth_prior(spec: dict[str, Any]) -> Any:
    """A prior's name, or a `GrowthPrior` from its parts."""
    if set(spec) == {"name"}:
        return spec["name"]
    if spec.get("name", "default") != "default":
        raise ValueError("config key 'prior' takes a name or its parts, not both")
    parts = _arguments(GrowthPrior, spec, "prior.")
    return GrowthPrior(
        **parts
        | {"slopes": Gaussian(**_arguments(Gaussian, parts.get("slopes", {}), "prior.slopes."))}
    )


def distribution(spec: dict[str, Any], where: str) -> Any:
    """A NumPyro distribution. An argument that is itself a table becomes a sample site."""
    import numpyro

    cls = getattr(numpyro.distributions, str(spec.get("name")), None)
    if not (isinstance(cls, type) and issubclass(cls, numpyro.distributions.Distribution)):
        # NumPyro's Categorical, Bernoulli and Binomial are functions over classes with this suffix.
        cls = getattr(numpyro.distributions, f"{spec.get('name')}Probs", None)
    if cls is None:
        raise ValueError(
            f"config key '{where}name' must name a NumPyro distribution, got {spec.get('name')!r}"
        )
    arguments = {}
    for key, value in _arguments(
        cls, spec, where, ["precision"] * (spec["name"] == "Normal")
    ).items():
        if isinstance(value, dict):
            value = numpyro.sample(key, distribution(value, f"{where}{key}."))
        elif isinstance(value, str):
            raise ValueError(f"config key {where + key!r} must be a number, got {value!r}")
        elif isinstance(value, list):
            value = np.array(value, float)
        arguments[key] = value
    if "precision" in arguments:
        arguments["scale"] = arguments.pop("precision") ** -0.5
    try:
        return cls(**arguments, validate_args=True)
    except (TypeError, ValueError) as error:
        raise ValueError(f"config key {where[:-1]!r}: {error}") from error


def _arguments(cls: Any, spec: Any, where: str, extra: Any = ()) -> dict[str, Any]:
    if not isinstance(spec, dict):
        raise ValueError(f"config key {where[:-1]!r} must be a table, got {spec!r}")
    known = [
        name
        for name in [*inspect.signature(cls.__init__).parameters, *extra, "name"]
        if name not in ("self", "validate_args")
    ]
    for key in spec:
        if key not in known:
            raise unknown_key(key, known, where)
    return {key: value for key, value in spec.items() if key != "name"}
