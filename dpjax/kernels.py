"""The exact mixture samplers as pure functions, for use under `jit`, `scan` and `vmap`."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core import checks, device
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream, stream_of
from dpjax.core.records import static
from dpjax.families import host
from dpjax.families.base import Family
from dpjax.families.regression import LinearRegression
from dpjax.process.pitman_yor import chosen
from dpjax.process.prior import PartitionPrior
from dpjax.samplers import kernel as kernels
from dpjax.samplers.cells import laid_out
from dpjax.samplers.collapsed import Collapsed
from dpjax.samplers.labels import cluster_statistics
from dpjax.samplers.precision import logits_fit_float32
from dpjax.samplers.slice import Slice
from dpjax.samplers.starts import labels_by_nearest
from dpjax.samplers.state import Model, State

__all__ = ["MixtureInfo", "MixtureSampler", "MixtureState", "collapsed", "slice"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MixtureState:
    """Where the chains of a `MixtureSampler` are. It is a pytree, and holds the data too.

    Attributes:
        labels: (chain, row), each row's cluster, from 0 to num_clusters − 1.
        num_clusters: (chain,).
        concentration: (chain,), under a `PitmanYor` process.

    >>> import dpjax, jax, jax.numpy as jnp
    >>> family = dpjax.Gaussian(mean=[0.0], kappa=0.01, df=3.0, scale=[[0.1]])
    >>> kernel = dpjax.kernels.collapsed(family, dpjax.PitmanYor(0.5))
    >>> state = kernel.init(jax.random.key(0), jnp.array([-5.1, -4.9, 5.0, 5.2]), num_chains=8)
    >>> state.labels.shape, state.num_clusters.shape
    ((8, 4), (8,))
    """

    labels: Array  #: (chain, row): 0, ..., num_clusters − 1
    num_clusters: Array  #: (chain,)
    learned: dict[str, Array]  #: the prior's parameters, each (chain,)
    sweep: Array  #: how many steps have been taken
    model: Model  #: in working units, with the rows in `order`
    order: Array
    #: (chain, cell): the missing, rounded and censored cells, row by row and in working units
    latent: Array | None = None
    needs_float64: bool = static(True)
    rows_fit_float32: bool = static(False)  #: the slice sampler's passes over them, all the same

    @property
    def concentration(self) -> Array:
        """(chain,), under a `PitmanYor` process."""
        return self.learned["concentration"]


class MixtureInfo(NamedTuple):
    """What a step of a `MixtureSampler` reports. Every array has shape (chain,).

    Check `overflow` in every run, since the draws are exact only if it is never set.

    >>> import dpjax, jax, jax.numpy as jnp
    >>> family = dpjax.Gaussian(mean=[0.0], kappa=0.01, df=3.0, scale=[[0.1]])
    >>> kernel = dpjax.kernels.collapsed(family, dpjax.PitmanYor(0.5))
    >>> state = kernel.init(jax.random.key(0), jnp.array([-5.1, -4.9, 5.0, 5.2]), num_chains=8)
    >>> state, info = jax.eval_shape(kernel.step, jax.random.key(1), state)
    >>> info.overflow.shape, sorted(info.acceptance)
    ((8,), ['gibbs', 'process', 'split_merge'])
    """

    #: The chain needed more than `max_clusters` slots, and stayed where it was. A run in which that
    #: happens is not exact: redo it with more.
    overflow: Array
    #: For each move, the share of its proposals that were accepted, or of the rows that it moved.
    acceptance: dict[str, Array]
    log_joint: Array  #: log p(data, labels) of the state before the step, up to a constant


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MixtureSampler:
    """A Markov kernel as two pure functions. Make one with `collapsed` or `slice`.

    ``init(key, data)`` gives a `MixtureState`. ``step(key, state)`` gives the next one, and a
    `MixtureInfo`. The sampler is a pytree, so it can be an argument of a jitted function.

    >>> import dpjax, jax, jax.numpy as jnp
    >>> family = dpjax.Gaussian(mean=[0.0], kappa=0.01, df=3.0, scale=[[0.1]])
    >>> kernel = dpjax.kernels.collapsed(family, dpjax.PitmanYor(0.5))
    >>> state = kernel.init(jax.random.key(0), jnp.array([-5.1, -4.9, 5.0, 5.2]), num_chains=8)
    >>> int(state.sweep)
    0
    """

    family: Family
    process: PartitionPrior
    kernel: kernels.Kernel = static(None)

    def init(self, key: Array, data: Any, *, num_chains: int = 32) -> MixtureState:
        """Chains at scattered partitions of `data`, which is (n,) or (n, d), in its own units."""
        lanes, process = checks.count("num_chains", num_chains), self.process
        model, order, needs_float64 = _working_model(self.family, process, data)
        n, (start_key, process_key) = len(order), jax.random.split(key)
        rows_fit = needs_float64 and isinstance(self.kernel, Slice) and _rows_fit_float32(model)
        model = jax.tree.map(jnp.asarray, model)
        most = min(n, 24, max(self.kernel.capacity // 4, 1))
        labels, count = labels_by_nearest(start_key, model.x[..., 0], most, lanes)
        first = process.first(lambda: jax.random.normal(process_key, (lanes,)))
        learned = {name: jnp.full(lanes, value, model.x.dtype) for name, value in first.items()}
        chains = labels.T[:, np.argsort(order)], count, learned, jnp.int32(0)
        latent = model.cells and jnp.tile(model.cells.values(model.x).T, (lanes, 1))
        return MixtureState(*chains, model, jnp.asarray(order), latent, needs_float64, rows_fit)

    def step(self, key: Array, state: MixtureState) -> tuple[MixtureState, MixtureInfo]:
        """One sweep of every chain."""
        return _step(self.kernel, stream_of(key, len(state.labels)).words, state)


def collapsed(
    family: Family, process: PartitionPrior | None = None, *, max_clusters: int = 64
) -> MixtureSampler:
    """Collapsed Gibbs sampling (Neal 2000, algorithm 3) with split–merge moves (Dahl 2003).

    Args:
        family: with every hyperparameter given, since nothing is set from the data here.
        process: a `PitmanYor` or a `FiniteMixture`; by default ``PitmanYor()``.
        max_clusters: the number of cluster slots; see `MixtureInfo.overflow`.

    Returns:
        A `MixtureSampler`, with a pure `init` and `step`.

    The data, and the numbers in the family and the process, may be traced. On a CPU the chains are
    one vector, and 32 cost about as much as one.

    >>> import dpjax, jax, jax.numpy as jnp
    >>> family = dpjax.Gaussian(mean=[0.0], kappa=0.01, df=3.0, scale=[[0.1]])
    >>> kernel = dpjax.kernels.collapsed(family, dpjax.PitmanYor(0.5))
    >>> state = kernel.init(jax.random.key(0), jnp.array([-5.1, -4.9, 5.0, 5.2]), num_chains=8)
    >>> def sweep(state, key):
    ...     state, info = kernel.step(key, state)
    ...     return state, state.num_clusters
    >>> _, counts = jax.lax.scan(sweep, state, jax.random.split(jax.random.key(1), 100))
    >>> counts.shape, int(jnp.median(counts))
    ((100, 8), 2)
    """
    return _sampler(family, process, Collapsed(_capacity(max_clusters)))


def slice(
    family: Family, process: PartitionPrior | None = None, *, max_clusters: int = 64
) -> MixtureSampler:
    """The conditional sampler, for thousands of rows and few chains.

    A step draws the weights and the parameters, and then all the labels at once. Every 8th step
    also proposes a split or a merge. It is a variant of Walker's (2007) slice sampler with one
    level for all rows, which docs/slice.md shows to be exact.

    Args:
        family, process: as for `collapsed`.
        max_clusters: the number of slots, which is rounded up to a multiple of 8. Unoccupied atoms
            take slots too: about 2.7 × the concentration.

    Returns:
        A `MixtureSampler`, with a pure `init` and `step`.

    >>> import dpjax, jax, jax.numpy as jnp
    >>> family = dpjax.Gaussian(mean=[0.0], kappa=0.01, df=3.0, scale=[[0.1]])
    >>> kernel = dpjax.kernels.slice(family, dpjax.PitmanYor(0.5))
    >>> state = kernel.init(jax.random.key(0), jnp.array([-5.1, -4.9, 5.0, 5.2]), num_chains=8)
    >>> state, info = kernel.step(jax.random.key(1), state)
    >>> state.labels.shape, bool(info.overflow.any())
    ((8, 4), False)
    """
    return _sampler(family, process, Slice(-(-_capacity(max_clusters) // 8) * 8))


def _capacity(max_clusters: int) -> int:
    return checks.count("max_clusters", max_clusters, 1, kernels.MOST_CLUSTERS)


def _sampler(
    family: Family, process: PartitionPrior | None, kernel: kernels.Kernel
) -> MixtureSampler:
    if not isinstance(family, Family):
        raise TypeError(
            f"family must be an instance such as dpjax.Gaussian(...), got {family!r:.60}"
        )
    if unset := family.unset():
        raise ValueError(
            f"a kernel sets nothing from the data, so give the family its {', '.join(unset)}; "
            "the family of a fit is complete"
        )
    return MixtureSampler(family, chosen(process, None, 0.0), kernel)


def _working_model(
    family: Family, process: PartitionPrior, data: Any
) -> tuple[Model, np.ndarray, bool]:
    """The model in well-scaled units, the order of its rows, and whether it needs float64."""
    if checks.is_traced(data):
        data = jnp.asarray(data, float)
        cells, names = checks.as_table(np.zeros(data.shape))
        family = family.for_table(cells[:1], names)
        data = family.encode_traced(data.reshape(cells.shape))
    else:
        cells, names = checks.as_table(data)
        # One row shows no ties, so a regression is the same model as for traced data.
        family = family.for_table(
            cells[:1] if isinstance(family, LinearRegression) else cells, names
        )
        data = family.encode(cells, names)
    units, dtype = family.standardize(data), jnp.result_type(float)
    family, x = device.cast((units.family, units.x + 0.0), dtype)
    n, d = x.shape
    order = np.random.default_rng(0).permutation(n)  # sorted rows slow the split–merge moves
    model = Model(x.T[:, order, None], family, process.prepared(n, n, dtype))
    if units.latent is None:
        return model, order, checks.is_traced((family, x)) or not family.fits_float32(x)
    latent = laid_out(units.latent, order, family.blocks(d), host.num_statistics(family, d))
    return model._replace(cells=latent), order, True


def _rows_fit_float32(model: Model) -> bool:
    if model.cells is not None or checks.is_traced((model.family, model.x)):
        return False
    with jax.core.eval_context():
        family, x = device.cast(jax.device_get((model.family, model.x)), np.float64)
        return logits_fit_float32(family, x[..., 0])


@functools.partial(jax.jit, static_argnums=0)
def _step(
    kernel: kernels.Kernel, words: Any, state: MixtureState
) -> tuple[MixtureState, MixtureInfo]:
    old = State(state.labels[:, state.order].T, state.num_clusters, state.learned)
    old = old if state.latent is None else old._replace(latent=state.latent.T)
    precision = state.needs_float64, state.rows_fit_float32
    new, info = sweep(kernel, Stream(words), state.model, old, state.sweep, *precision)
    labels = jnp.zeros_like(new.labels).at[state.order].set(new.labels, unique_indices=True).T
    changes: Any = {"labels": labels, "num_clusters": new.num_clusters, "learned": new.learned}
    changes["latent"] = None if new.latent is None else new.latent.T
    return dataclasses.replace(state, **changes, sweep=state.sweep + 1), info


def sweep(
    kernel: kernels.Kernel,
    stream: Stream,
    model: Model,
    old: State,
    count: Any,
    in_float64: bool,
    rows_fit_float32: bool = False,
) -> tuple[State, MixtureInfo]:
    """Step number `count` of `kernel`, inside a caller's program and in its types."""

    def step(words: Any, model: Model, state: State, count: Any) -> tuple[State, kernels.Info]:
        stream = Stream(words)
        if kernel.period == 1:
            return kernel.step(stream, model, state)
        state = state._replace(
            stats=cluster_statistics(model.at(state), state.labels, kernel.capacity)
        )
        jump = kernels.repeat(kernel.jump, 1)
        state, jumped = lax.cond(
            count % kernel.period == 0,
            functools.partial(jump, stream.split(), model),
            lambda state: (state, kernels.idle(state)),
            state,
        )
        state, info = kernel.step(stream, model, state)
        return state._replace(stats=None), info._replace(moves=info.moves | {"split_merge": jumped})

    def guarded(words: Any, model: Model, old: State, count: Any) -> tuple[State, MixtureInfo]:
        working = device.cast((model, old), np.float64) if in_float64 else (model, old)
        if rows_fit_float32:
            working = working[0]._replace(x=model.x.astype(np.float32)), working[1]
        new, info = device.cast(one_kernel(step)(words, *working, count), dtype)
        new = jax.tree.map(lambda a, b: jnp.where(info.overflow, a, b.astype(a.dtype)), old, new)
        return new, MixtureInfo(info.overflow, info.acceptance, info.draw["log_joint"])

    dtype = jnp.result_type(float)
    return device.float64_inside(guarded)(stream.words, model, old, count)
