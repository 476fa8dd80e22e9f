"""NUTS for a user's truncated model: the truncation is checked, and the labels recovered.

The rules for both are those of `method="nuts"`. The chains run under NumPyro's `MCMC`, not under
dpjax's driver, which would turn on 64-bit types inside the user's model.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro import handlers
from numpyro.infer import MCMC, NUTS

from dpjax.core import checks, device
from dpjax.core.random import key_words
from dpjax.mixture import truncated
from dpjax.models import components
from dpjax.models.fit import COMPONENT, ModelFit
from dpjax.models.labels import SUMMED, UNITS, default_truncation
from dpjax.models.strata import STRATA
from dpjax.process.pitman_yor import PitmanYor
from dpjax.process.strata import HierarchicalDirichlet
from dpjax.results import files
from dpjax.results.diagnostics import ConvergenceWarning

_Model = Callable[..., Any]


def run_nuts(
    key: Array,
    model: Callable[..., Any],
    *args: Any,
    truncation: int | None = None,
    num_chains: int = 4,
    num_warmup: int = 1_000,
    num_samples: int = 1_000,
    target_accept_prob: float = truncated.TARGET_ACCEPT_PROB,
    **kwargs: Any,
) -> ModelFit:
    """Fit a truncated Dirichlet-process model by NUTS, and recover its partition.

    The first truncation comes from the error bound at the model's concentration and discount.
    While the last component holds a row in over 1% of the draws, the fit is redone with more.

    Args:
        key: a JAX key.
        model: a ready model, or a NumPyro model that takes `truncation` and calls `sum_out_labels`
            or `dp_mixture` once. It is run as ``model(*args, truncation=..., **kwargs)``.
        truncation: the first one to try.
        num_chains, num_warmup, num_samples: as for NumPyro's `MCMC`. Chains are vectorised on a
            GPU. On a CPU they are parallel if `numpyro.set_host_device_count` was called first.
        target_accept_prob: raise it if steps diverge.

    Returns:
        A `ModelFit`. Warns with `ConvergenceWarning` if the chains disagree or diverge.

    >>> import numpyro, numpyro.distributions as dist
    >>> from dpjax.models import stick_breaking_prior, sum_out_labels
    >>> def model(y, *, truncation):
    ...     log_weights = stick_breaking_prior("sticks", 0.5, truncation)
    ...     means = numpyro.sample("means", dist.Normal(0, 3).expand([truncation]))
    ...     sum_out_labels("y", log_weights, dist.Normal(means).log_prob(y[:, None]))
    >>> fit = run_nuts(jax.random.key(0), model, np.array([-3, -3.2, -2.9, 3, 3.1]), num_chains=2)
    >>> fit.partition().tolist()
    [0, 0, 0, 1, 1]

    Hoffman & Gelman (2014), The No-U-Turn sampler, JMLR 15; the bound is from Ishwaran & James
    (2001), Gibbs sampling methods for stick-breaking priors, JASA 96.
    """
    provenance = {
        "key": list(key_words(key)),
        "num_warmup": checks.count("num_warmup", num_warmup, 0),
    }
    provenance |= {"versions": files.versions(), "device": jax.default_backend()}
    chains, length = (
        checks.count("num_chains", num_chains),
        checks.count("num_samples", num_samples),
    )
    if not 0 < target_accept_prob < 1:
        raise ValueError(f"target_accept_prob must lie between 0 and 1, got {target_accept_prob!r}")
    given = functools.partial(model, *args, **kwargs)
    outline = _outline(given)
    alpha = outline.process.concentration
    alpha = kwargs.get("concentration", 1.0) if alpha is None else alpha
    count = default_truncation(truncation, alpha, outline.num_rows, outline.process.discount)
    how: Any = "parallel" if jax.local_device_count() >= chains else _in_turn
    # Without the constant that the units add, the chains round alike in any units.
    shown = handlers.block(model, hide_fn=lambda site: site.get("name") in outline.constants)
    while True:
        key, run_key, label_key = jax.random.split(key, 3)
        mcmc = MCMC(
            NUTS(shown if outline.constants else model, target_accept_prob=target_accept_prob),
            num_chains=chains,
            num_warmup=num_warmup,
            num_samples=length,
            chain_method="vectorized" if device.is_wide() else how,
            progress_bar=False,
        )
        mcmc.run(run_key, *args, truncation=count, **kwargs)
        if not np.isfinite(mcmc.last_state.potential_energy).all():
            raise ValueError(
                "the model's log density is not finite at any start that was tried; check that the "
                "data lie in the support of their distribution"
            )
        draws = mcmc.get_samples()
        derived, form = _derived_draws(given, count, label_key, draws)
        if not truncated.is_too_small(
            (derived["component_sizes"][:, -1] > 0).sum(), chains * length
        ):
            break
        count = truncated.larger_truncation(count)

    derived["log_likelihood"] = derived["log_likelihood"] + np.float64(
        sum(outline.constants.values())
    )
    derived["diverging"] = np.asarray(mcmc.get_extra_fields()["diverging"], np.int8)
    samples = {
        name: np.reshape(np.asarray(values), (chains, length, *values.shape[1:]))
        for name, values in _joined(derived, draws).items()
    }
    fit = ModelFit(
        samples=samples,
        stride=1,
        method="nuts",
        process=outline.process,
        provenance=provenance,
        model=getattr(model, "__name__", "NumPyro model"),
        form=form,
        mcmc=mcmc,
        **outline.fields,
    )
    for problem in fit.problems():
        warnings.warn(problem, ConvergenceWarning, stacklevel=2)
    return fit


def _in_turn(chain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Chains one after another, as one program. NumPyro's "sequential" compiles one for each."""
    compiled = jax.jit(chain)

    def run(starts: Any) -> Any:
        count = len(jax.tree.leaves(starts)[0])
        each = (jax.tree.map(lambda a: a[i], starts) for i in range(count))
        runs = [jax.block_until_ready(compiled(start)) for start in each]
        return jax.jit(lambda *a: jax.tree.map(lambda *own: jnp.stack(own), *a))(*runs)

    return run


class _Outline(NamedTuple):
    """What is known of a model before it is fitted."""

    num_rows: int
    process: PitmanYor
    constants: dict[str, float]  #: the sites that only add a number to the log density
    fields: dict[str, Any]  #: of its `ModelFit`


def _outline(model: "functools.partial[Any]") -> _Outline:
    """From abstract runs at two truncations, which show what belongs to the components."""
    traces: list[dict[str, Any]] = []
    fields: dict[str, Any] = {}

    def values(count: int) -> dict[str, Array]:
        traces.append(trace := _trace(model, count, {}))
        sites = {
            name: site["value"]
            for name, site in trace.items()
            if site["type"] in ("sample", "deterministic") and not site.get("is_observed")
        }
        return _joined(_derived(trace, count, jax.random.key(0)), sites)

    few, more = (jax.eval_shape(functools.partial(values, count)) for count in (2, 3))
    axes = {n: _axes(n, few[n].shape, more[n].shape) for n in few if n in more and few[n].ndim}
    fields["site_axes"] = axes | {"labels": ("row",)}
    ((name, summed),) = _notes(traces[0], SUMMED).items()
    if summed.observed is not None and not checks.is_traced(summed.observed.data):
        fields["observed"] = summed.observed

    found = list(_notes(traces[0], truncated.PROCESS).values())
    alpha, sigma = found[0] if len(found) == 1 else (None, model.keywords.get("discount", 0.0))
    process = PitmanYor(_if_known(alpha, None), _if_known(sigma, 0.0))
    if len(found := list(_notes(traces[0], STRATA).values())) == 1:
        strata, within = found[0]
        is_known = not checks.is_traced(strata.codes)
        fields["stratification"] = strata if is_known else strata._replace(codes=np.zeros(0, int))
        process = HierarchicalDirichlet(
            process.concentration, process.discount, _if_known(within, None)
        )
    constant = _if_known(summed.log_jacobian, 0.0)
    constants = {f"{name}_{UNITS}": float(constant)} if constant else {}
    return _Outline(len(summed.logits), process, constants, fields)


def _joined(derived: dict[str, Any], sites: dict[str, Any]) -> dict[str, Any]:
    """A model's site keeps its name, unless the fit rests on that name."""
    kept = ("labels", "num_clusters", "component_sizes")
    return {**sites, **derived} | sites | {name: derived[name] for name in kept}


def _if_known(value: Any, otherwise: Any) -> Any:
    is_one = hasattr(value, "log_prob") or np.ndim(value) == 0
    return value if is_one and not checks.is_traced(value) else otherwise


def _axes(name: str, few: tuple[int, ...], more: tuple[int, ...]) -> tuple[str, ...]:
    """Names for a site's axes. Those that grow with the truncation begin with `COMPONENT`."""
    axes: list[str] = []
    for i, sizes in enumerate(zip(few, more, strict=True)):
        axis = f"{name}_dim_{i}" if sizes[0] == sizes[1] else f"{COMPONENT}_{name}_{i}"
        axes.append(COMPONENT if sizes == (2, 3) and COMPONENT not in axes else axis)
    return tuple(axes)


def _trace(model: _Model, count: int, values: dict[str, Array]) -> dict[str, Any]:
    run = handlers.substitute(handlers.seed(model, 0), values)
    trace = handlers.trace(run).get_trace(truncation=count)
    if (calls := len(_notes(trace, SUMMED))) != 1:
        raise ValueError(f"the model must call sum_out_labels once, not {calls} times")
    return dict(trace)


def _notes(trace: dict[str, Any], kind: str) -> dict[str, Any]:
    """What the sites of one kind carry for `run_nuts`, by their names."""
    return {name: s["infer"][kind] for name, s in trace.items() if kind in s.get("infer", ())}


def _derived_draws(
    model: _Model, count: int, key: Array, draws: dict[str, Array]
) -> tuple[dict[str, np.ndarray], components.Form | None]:
    """`_derived` for each of the draws, and the form of the components."""
    forms = []

    def one(own: tuple[Array, dict[str, Array]]) -> dict[str, Array]:
        (summed,) = _notes(trace := _trace(model, count, own[1]), SUMMED).values()
        if summed.components is not None:
            forms.append(components.taken_apart(summed.components)[0])
        return _derived(trace, count, own[0])

    keys = jax.random.split(key, len(next(iter(draws.values()))))
    return jax.device_get(lax.map(one, (keys, draws))), next(iter(forms), None)


def _derived(trace: dict[str, Any], count: int, key: Array) -> dict[str, Array]:
    """From one run of the model: labels, and the arrays from which a fit predicts."""
    ((name, summed),) = _notes(trace, SUMMED).items()
    if summed.logits.shape[1:] != (count,):
        raise ValueError(
            f"with truncation={count}, the log likelihood of sum_out_labels must have the shape "
            f"(rows, {count}); got {summed.logits.shape}"
        )
    labels = jax.random.categorical(key, summed.logits).astype(jnp.int32)
    found, sizes = jax.tree.map(lambda a: a[..., 0], truncated.partition_of(labels[:, None], count))
    found |= {"component_sizes": sizes, "log_likelihood": trace[name]["fn"].log_factor}
    if checks.is_traced(summed.log_jacobian):
        found["log_likelihood"] += summed.log_jacobian
    if summed.components is not None:
        arrays = components.taken_apart(summed.components)[1] | {"log_weights": summed.log_weights}
        found |= {components.PREFIX + name: jnp.asarray(array) for name, array in arrays.items()}
    if len(names := list(_notes(trace, STRATA))) == 1:
        law, scores = trace[names[0]]["fn"], trace[names[0]]["value"]
        found["stratum_log_weights"] = law.log_weights(scores)
        found["stratum_log_shapes"] = law.log_shapes[0]
    return dict(found)
