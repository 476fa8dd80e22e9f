"""The two shapes that an algorithm takes: loops for a CPU core, wide arrays for an accelerator.

On a CPU the fast form is a nest of short loops, vectorised across chains and compiled as one
kernel. On an accelerator it is a few wide operations with trip counts known in advance. Code
elsewhere is written once against the primitives here and in `samplers.slots`.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")
R = TypeVar("R")

#: ``with wide(True):`` runs the accelerator's algorithms on any device. Part of jit's cache key.
wide = jax.make_user_context(default_value=None)


def is_wide() -> bool:
    """Whether the accelerator's algorithms are in force."""
    return jax.default_backend() != "cpu" if wide.value is None else wide.value


def one_kernel(function: Callable[..., R]) -> Callable[..., R]:
    """Compile `function`, loops and all, to a single CPU kernel; no effect on an accelerator.

    XLA otherwise dispatches each operation of a loop body by itself, which is several times slower
    for short vectors. The attribute is the one that XLA's own small-loop pass sets. The function
    may not scatter, sort, multiply matrices or call LAPACK. Under `vmap` it runs in a loop.
    """

    def tagged(*args: Any) -> R:
        # The barrier keeps jit from passing an input straight through, which would move the tag.
        out = jax.jit(lambda *a: lax.optimization_barrier(function(*a)))(*args)
        return set_xla_metadata(out, xla_cpu_small_call="true", inlineable="false")

    @functools.wraps(function)
    def wrapper(*args: Any) -> R:
        return function(*args) if is_wide() else jax.custom_batching.sequential_vmap(tagged)(*args)

    return wrapper


def repeat(count: Any, bound: int, body: Callable[[Array, T], T], state: T) -> T:
    """Run `body(i, state)` at least `count` and at most `bound` times; extra trips must be idle.

    An accelerator runs all `bound`, because a trip count that it computed would go to the host.
    """
    return lax.fori_loop(0, bound if is_wide() else count, body, state)


def row(array: Array, index: Any, axis: int = 0) -> Array:
    """`array[index]` along `axis`, for a traced index that is known to be in range."""
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def window(array: Array, start: Any, size: int, axis: int = 0) -> Array:
    """`size` entries from `start` along `axis`, moved back where they would run off the end."""
    return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)


def put(array: Array, index: Any, value: Array, axis: int = 0) -> Array:
    """Overwrite a row, or a window from `index`, in place and without a scatter."""
    value = value.astype(array.dtype)
    return lax.dynamic_update_index_in_dim(array, value, index, axis, allow_negative_indices=False)


def contract(subscripts: str, left: Array, right: Array) -> Array:
    """`einsum` at the full precision of its type; some cards otherwise round float32 to TF32."""
    return jax.numpy.einsum(subscripts, left, right, precision=lax.Precision.HIGHEST)


def cast(tree: T, dtype: Any) -> T:
    """`tree` with every floating-point leaf in `dtype`."""

    def leaf(value: Any) -> Any:
        value = value if isinstance(value, Array) else np.asarray(value)
        return value.astype(dtype) if np.issubdtype(value.dtype, np.floating) else value

    return jax.tree.map(leaf, tree)


def num_workers() -> int:
    """How many computations can run at once: accelerators, or else the cores that we may use."""
    if jax.default_backend() != "cpu":
        return jax.local_device_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def placement(index: int) -> jax.sharding.Sharding:
    """Where the `index`-th independent piece of work runs: on this process's devices in turn."""
    devices = jax.local_devices()
    return jax.sharding.SingleDeviceSharding(devices[index % len(devices)])


@contextlib.contextmanager
def thread_pool() -> Iterator[Callable[..., Any]]:
    """Yield `submit(function, *args)`, whose threads keep the caller's JAX settings."""
    x64, is_forced = jax.config.jax_enable_x64, wide.value  # type: ignore[attr-defined]

    def call(function: Callable[..., R], *args: Any) -> R:
        with jax.enable_x64(x64), wide(is_forced):
            return function(*args)

    pool = ThreadPoolExecutor(num_workers())
    try:
        yield functools.partial(pool.submit, call)
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, on all cores. XLA and NumPy release the interpreter's lock."""
    if len(items) == 1:
        return [function(items[0])]
    with thread_pool() as submit:
        return [future.result() for future in [submit(function, item) for item in items]]


def memory_bytes() -> int:
    """The memory of the device that computations run on."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(limit) if limit else host_memory_bytes()


def host_memory_bytes() -> int:
    """The memory of this machine, where draws are collected."""
    import psutil

    return int(psutil.virtual_memory().total)


def device_name() -> str:
    """The device in words, such as ``1 x NVIDIA H100``."""
    if jax.default_backend() == "cpu":
        return f"CPU, {num_workers()} cores"
    return f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"
