"""Families, priors and distributions from config values.

Names are looked up in fixed tables, so a config never runs code.
"""

import inspect
from typing import Any

import numpy as np

from dpjax.app.configs.config import unknown_key
from dpjax.families.binomial import Binomial
from dpjax.families.categorical import Bernoulli, Categorical
from dpjax.families.diagonal import DiagonalGaussian
from dpjax.families.gaussian import Gaussian
from dpjax.families.lowrank import LowRankGaussian
from dpjax.families.poisson import Poisson
from dpjax.families.product import Product
from dpjax.families.regression import LinearRegression
from dpjax.growth.prior import GrowthPrior
from dpjax.process.finite import FiniteMixture
from dpjax.process.pitman_yor import PitmanYor
from dpjax.process.prior import PartitionPrior

FAMILIES = {
    "gaussian": Gaussian,
    "diagonal": DiagonalGaussian,
    "lowrank": LowRankGaussian,
    "poisson": Poisson,
    "categorical": Categorical,
    "bernoulli": Bernoulli,
    "binomial": Binomial,
    "regression": LinearRegression,
    "product": Product,
}
PROCESSES = {cls.__name__: cls for cls in (PitmanYor, FiniteMixture)}


def family(spec: dict[str, Any] | None) -> Any:
    """A family from ``{name = "gaussian", kappa = 0.1, ...}``."""
    if spec is None:
        return None
    name = str(spec.get("name", "gaussian")).lower()
    if name not in FAMILIES:
        raise ValueError(f"the family's name must be one of {', '.join(FAMILIES)}; got {name!r}")
    arguments = _arguments(FAMILIES[name], spec, "family.")
    if name == "product":
        parts, columns = arguments.get("parts"), arguments.get("columns")
        if not isinstance(parts, list) or not _are_lists_of_names(columns):
            raise ValueError("a product needs a list of parts, and in columns each one's names")
        arguments["parts"] = [family(p if isinstance(p, dict) else {"name": p}) for p in parts]
    return FAMILIES[name](**arguments)


def process(spec: dict[str, Any]) -> PartitionPrior:
    """A prior on partitions from ``{name = "FiniteMixture", ...}``. A table in it is a law."""
    if (name := str(spec.get("name"))) not in PROCESSES:
        raise ValueError(f"the process's name must be one of {', '.join(PROCESSES)}; got {name!r}")
    arguments = {
        key: distribution(value, f"process.{key}.") if isinstance(value, dict) else value
        for key, value in _arguments(PROCESSES[name], spec, "process.").items()
    }
    return PROCESSES[name](**arguments)


def growth_prior(spec: dict[str, Any]) -> Any:
    """A prior's name, or a `GrowthPrior` from its parts."""
    if set(spec) == {"name"}:
        return spec["name"]
    if spec.get("name", "default") != "default":
        raise ValueError("config key 'prior' takes a name or its parts, not both")
    parts = _arguments(GrowthPrior, spec, "prior.")
    slopes = Gaussian(**_arguments(Gaussian, parts.pop("slopes", {}), "prior.slopes."))
    return GrowthPrior(**parts, slopes=slopes)


def distribution(spec: dict[str, Any], where: str) -> Any:
    """A NumPyro distribution. In an urn's base, an argument that is a table is a sample site."""
    import numpyro

    cls = getattr(numpyro.distributions, str(spec.get("name")), None)
    if not (isinstance(cls, type) and issubclass(cls, numpyro.distributions.Distribution)):
        # NumPyro's Categorical, Bernoulli and Binomial are functions over classes with this suffix.
        cls = getattr(numpyro.distributions, f"{spec.get('name')}Probs", None)
    if cls is None:
        raise ValueError(
            f"config key '{where}name' must name a NumPyro distribution, got {spec.get('name')!r}"
        )
    arguments, extra = {}, ["precision"] if spec["name"] == "Normal" else []
    for key, value in _arguments(cls, spec, where, extra).items():
        if isinstance(value, dict) and where.startswith("base."):
            value = numpyro.sample(key, distribution(value, f"{where}{key}."))
        elif isinstance(value, (str, dict)):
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


def _are_lists_of_names(value: Any) -> bool:
    are_lists = isinstance(value, list) and all(isinstance(own, list) for own in value)
    return are_lists and all(isinstance(name, str) for own in value for name in own)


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
