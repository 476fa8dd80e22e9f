"""Pólya urns: one, as a pure function, or many on every core."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core import checks, device, forks, machine, placement, stopping
from dpjax.core.random import key_words
from dpjax.core.wording import option
from dpjax.process.forest import urn_labels
from dpjax.process.hierarchical import HierarchicalBase
from dpjax.process.observed import check_base, check_observed, first_equal

MOST_DRAWS = 2**30 - 1  #: in one urn: a parent and a coin share 31 bits
_ATOMS_AT_ONCE = 1_024
_PIECE = {"cpu": 2**20, "gpu": 2**26}  #: the entries that are simulated at once
_WORKING_COPIES = 4  #: of a piece, by the compiler's account


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Urn:
    """The result of `polya_urn` or `simulate_urns`. For many urns, every array has leading axes.

    Attributes:
        values: (..., num_draws, *the base's shape). The observed values come first.
        labels: (..., num_draws), each draw's cluster: 0, 1, ... in order of first appearance.
        num_clusters: (...). With a discrete base, two clusters may have the same value.
        base_parameters: each urn's draws of the parameters of a `HierarchicalBase`, by name.

    >>> import jax, numpyro.distributions as dist
    >>> urn = polya_urn(jax.random.key(0), 5.0, dist.Normal(), num_draws=100)
    >>> int(urn.labels[0]), bool(urn.labels.max() + 1 == urn.num_clusters)
    (0, True)
    """

    values: Any
    labels: Any
    num_clusters: Any
    base_parameters: dict[str, Any]


def polya_urn(
    key: Array,
    concentration: Any,
    base: Any,
    *,
    num_draws: int,
    observed: Any = None,
    discount: Any = 0.0,
) -> Urn:
    """Draw a sequence from a Dirichlet or Pitman–Yor process (Blackwell & MacQueen 1973).

    After i draws in K clusters, the next draw

        is fresh from `base` with probability   (concentration + discount × K) / (concentration + i)
        copies a cluster with probability       (its size − discount) / (concentration + i)

    The function is pure: `jit` and `vmap` apply, over the key, the concentration and the discount.

    Args:
        key: a JAX key.
        concentration: a positive number. The larger it is, the more distinct values there are.
        base: a NumPyro distribution, or a `HierarchicalBase`.
        num_draws: the length of the sequence, which counts the observed values too.
        observed: values with which the urn starts, so that the rest are posterior predictive draws.
            Equal ones are one cluster.
        discount: in [0, 1); 0 gives the Dirichlet process.

    Returns:
        An `Urn`, with the values and their clusters.

    >>> import jax, numpyro.distributions as dist
    >>> polya_urn(jax.random.key(0), 5.0, dist.Normal(), num_draws=100).values.shape
    (100,)
    """
    forks.refuse()
    if not checks.is_traced(concentration):
        concentration = checks.positive_number("concentration", concentration)
    if jnp.ndim(concentration) or jnp.ndim(discount):
        raise ValueError("concentration and discount must be numbers; simulate_urns takes many")
    n, discount, observed, first = _checked(base, num_draws, observed, discount)
    parameters = {}
    if isinstance(base, HierarchicalBase):
        key, base_key = jax.random.split(key)
        parameters = base.draw(base_key, 1, observed, first)
    return _one_urn(key, base, discount, observed, first, concentration, parameters, n)


def simulate_urns(
    key: Array,
    concentrations: Any,
    base: Any,
    *,
    num_draws: int,
    num_urns: int,
    observed: Any = None,
    discount: float = 0.0,
    device: str = "auto",
) -> Urn:
    """Draw many independent urns at each of some concentrations, on every core or device.

    Args:
        key: a JAX key.
        concentrations: a positive number, or a list of them.
        base, num_draws, observed, discount: as for `polya_urn`.
        num_urns: how many urns to draw at each concentration.
        device: "cpu", "gpu", or "auto" for the one that is estimated to be faster.

    Returns:
        An `Urn` whose leading axes are (concentration, urn), or (urn,) for one number. Its arrays
        are NumPy's on a CPU, and stay on a GPU.

    >>> import jax, numpyro.distributions as dist
    >>> key, base = jax.random.key(0), dist.Normal(0, 1)
    >>> simulate_urns(key, [25.0, 250.0], base, num_draws=5_000, num_urns=100).values.shape
    (2, 100, 5000)
    """
    key_words(key)
    grid, count = checks.grid("concentration", concentrations), checks.count("num_urns", num_urns)
    n, sigma, observed, first = _checked(base, num_draws, observed, discount)
    total, example = len(grid) * count, _example(base)
    entries = n * (math.prod(example.batch_shape + example.event_shape) + 1)
    where = urn_placement(device, total * entries)
    size = min(max(_PIECE[where.kind] // entries, 1), total)
    need = urn_bytes(total, size, entries, where)
    if need > 0.8 * where.memory:
        raise ValueError(
            f"{total:,} urns of {n:,} draws need {need / 1e9:,.1f} GB, more than "
            "this device has; simulate fewer at a time, or use "
            + option("keep_urns", 0, python="cluster_sizes")
        )
    parameters = {}
    if isinstance(base, HierarchicalBase):
        key, base_key = jax.random.split(key)
        with placement.cpu().entered():
            parameters = jax.device_get(base.draw(base_key, total, observed, first))
    shared = [jax.device_put((key, base, sigma, observed, first), own) for own in where.devices]

    def piece(start: int) -> Urn:
        number = -(-start // size)
        index = np.minimum(np.arange(start, start + size), total - 1)
        own = {name: values[index] for name, values in parameters.items()}
        with where.entered(number):
            return _many_urns(*shared[number % len(shared)], number, grid[index // count], own, n)

    leading = (*np.shape(concentrations), count)
    return (_on_card if where.is_wide else _on_host)(piece, size, leading)


def urn_placement(device: str, entries: float) -> placement.Placement:
    """Where to simulate urns whose values and labels have this many entries in all."""
    return placement.chosen(
        device, 2e-9 * entries / placement.assumed_cores() ** 0.7, 2 + 2e-11 * entries
    )


def urn_bytes(total: int, size: int, entries: int, where: placement.Placement) -> int:
    """The memory for `total` urns of so many entries, which are simulated `size` at a time."""
    at_once = 2 if where.is_wide else where.num_threads
    pieces = _WORKING_COPIES * min(at_once * size, total)
    return int(jnp.result_type(float).itemsize * entries * (total + pieces))


def _on_host(piece: Callable[[int], Urn], size: int, leading: tuple[int, ...]) -> Urn:
    machine.keep_freed_memory()
    head, total = piece(0), math.prod(leading)
    urns = jax.tree.map(lambda a: np.empty((total, *a.shape[1:]), a.dtype), head)

    def fill(start: int) -> None:
        part = piece(start) if start else head
        for out, values in zip(jax.tree.leaves(urns), jax.tree.leaves(part), strict=True):
            out[start : start + size] = np.asarray(values)[: total - start]

    machine.parallel_map(fill, range(0, total, size))
    return jax.tree.map(lambda a: a.reshape(*leading, *a.shape[1:]), urns)


def _on_card(piece: Callable[[int], Urn], size: int, leading: tuple[int, ...]) -> Urn:
    """Each piece is written in place. The last is moved back, and replaces some urns."""
    head, total = piece(0), math.prod(leading)
    (home,) = head.labels.devices()
    urns = jax.tree.map(lambda a: jnp.empty((*leading, *a.shape[1:]), a.dtype, device=home), head)
    urns = _written(urns, head, 0)
    del head
    for start in np.minimum(np.arange(size, total, size), total - size).tolist():
        stopping.check()
        urns = _written(urns, jax.device_put(piece(start), home), start)
    return urns


@functools.partial(jax.jit, donate_argnums=0)
def _written(urns: Urn, part: Urn, start: Array) -> Urn:
    def put(out: Array, values: Array) -> Array:
        flat = out.reshape(-1, *values.shape[1:])
        return lax.dynamic_update_slice_in_dim(flat, values, start, 0).reshape(out.shape)

    return jax.tree.map(put, urns, part)


def _example(base: Any) -> Any:
    base = base.example() if isinstance(base, HierarchicalBase) else base
    check_base(base)
    return base


def _checked(base: Any, num_draws: int, observed: Any, discount: Any) -> tuple[int, Any, Any, Any]:
    """The number of draws, the discount (None for 0), the observed values and their ties."""
    n = checks.count("num_draws", num_draws, 1, MOST_DRAWS)
    if not checks.is_traced(discount):
        discount = checks.discount(discount) or None
    observed = check_observed(observed, _example(base), discount)
    if observed is None:
        return n, discount, None, None
    if len(observed) > n:
        raise ValueError(f"num_draws is {n}, but it counts the {len(observed)} observed values too")
    return n, discount, observed, first_equal(observed)


def _urns(
    key: Array,
    base: Any,
    discount: Any,
    observed: Any,
    first: Any,
    piece: Any,
    concentration: Array,
    parameters: dict[str, Array],
    n: int,
) -> Urn:
    """One urn for each concentration. Their clusters' values come from one pool of base draws."""
    count, key = len(concentration), jax.random.fold_in(key, piece)
    words = jax.random.bits(jax.random.fold_in(key, 0), (count, 2), jnp.uint32)
    labels, clusters = urn_labels(words, concentration, discount, first, n)
    # Atoms are drawn in lots, until each cluster has one.
    lot = max(2**20, count * n // 16) if device.is_wide() else _ATOMS_AT_ONCE * (1 + count // 64)
    size = min(count * n, lot)
    ends = jnp.cumsum(clusters, dtype=jnp.int32)

    def more(trip: Any, key: Array) -> Array:
        own = jax.random.fold_in(key, trip + 1)
        if not isinstance(base, HierarchicalBase):
            return base.sample(own, (size,))
        owner = jnp.searchsorted(ends[:-1], trip * size + jnp.arange(size), side="right")
        values = {name: draws[owner] for name, draws in parameters.items()}
        return jax.vmap(lambda k, v: base.given(v).sample(k))(jax.random.split(own, size), values)

    try:  # Philox is several times faster on a CPU, but JAX's Poisson sampler refuses it
        faster = jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="philox4x32")
        shape, key = jax.eval_shape(more, 0, faster), faster
    except NotImplementedError:
        shape = jax.eval_shape(more, 0, key)
    atoms = jnp.zeros((-(-count * n // size) * size, *shape.shape[1:]), shape.dtype)
    trips = 1 if size == count * n else (ends[-1] + size - 1) // size
    atoms = lax.fori_loop(0, trips, lambda t, a: device.put(a, t * size, more(t, key)), atoms)
    index = labels + (ends - clusters)[:, None]
    if observed is not None:
        atoms = atoms.at[index[:, : len(observed)]].set(observed.astype(atoms.dtype))
    values = atoms.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return Urn(values, labels, clusters, parameters)


_many_urns = device.tuned_jit(_urns, static_argnums=8)


@functools.partial(jax.jit, static_argnums=7)
def _one_urn(
    key: Array,
    base: Any,
    discount: Any,
    observed: Any,
    first: Any,
    alpha: Any,
    parameters: Any,
    n: int,
) -> Urn:
    urns = _urns(key, base, discount, observed, first, 0, jnp.reshape(alpha, 1), parameters, n)
    return jax.tree.map(lambda array: array[0], urns)
