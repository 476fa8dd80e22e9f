"""The two shapes that an algorithm takes: loops for a CPU core, wide arrays for an accelerator.

On a CPU the fast form is a nest of short loops, vectorised across chains and compiled as one
kernel. On an accelerator it is a few wide operations with trip counts known in advance. Code
elsewhere is written once against the primitives here and in `samplers.slots`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core import forks
from dpjax.core.programs import Program

#: ``with wide(True):`` runs the accelerator's algorithms on any device. Part of jit's cache key.
wide = jax.make_user_context(default_value=None)

#: For vectors of 32 lanes. At its highest level LLVM unrolls short loops before it vectorises them.
_CPU_OPTIONS = {"xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512}
#: Kernels that are picked by timing could differ between processes, and with them the rounding.
#: Triton's matrix products need that timing, and cuBLAS's do not.
GPU_OPTIONS: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def is_wide() -> bool:
    """Whether the accelerator's algorithms are in force."""
    return not _is_on_cpu() if wide.value is None else wide.value


def _is_on_cpu() -> bool:
    chosen = jax.config.jax_default_device or jax.default_backend()  # type: ignore[attr-defined]
    return bool(getattr(chosen, "platform", chosen) == "cpu")


def host_device() -> Any:
    """The CPU, unless JAX was told to leave it out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def tuned_jit[R](function: Callable[..., R], static_argnums: Any = ()) -> Callable[..., R]:
    """`jax.jit` for a whole program, with the options that suit the device. It is kept on disk."""
    on_cpu, on_gpu = (
        Program(function, static_argnums, options, lambda: (wide.value, is_wide()))
        for options in (_CPU_OPTIONS, GPU_OPTIONS)
    )

    @functools.wraps(function)
    def call(*args: Any) -> R:
        forks.refuse()
        return (on_cpu if _is_on_cpu() else on_gpu)(*args)

    return call


def in_float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For small steps between which the host decides: run on the CPU, with 64-bit types allowed.

    That holds for this thread only. On a GPU each would be a launch and a wait.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        forks.refuse()
        with jax.enable_x64(True), jax.default_device(host_device()), wide(None):
            return function(*args, **kwargs)

    return call


def float64_inside[R](function: Callable[..., R]) -> Callable[..., R]:
    """64-bit types in a part of a caller's program, whose arguments and results are its own types.

    JAX applies `vmap` to a traced program later, when 64-bit types would no longer be allowed.
    A CPU maps in a loop, where each call keeps its own trip counts and its updates in place.
    """
    in_turn: Any = (lambda f: f) if is_wide() else jax.custom_batching.sequential_vmap

    @jax.custom_batching.custom_vmap
    def call(*args: Any) -> R:
        with jax.enable_x64(True):
            return function(*args)

    @call.def_vmap
    def batched(size: int, is_batched: Any, *args: Any) -> tuple[R, Any]:
        leaves, structure = jax.tree.flatten(args)
        axes = [0 if flag else None for flag in jax.tree.leaves(is_batched)]
        one = in_turn(lambda *own: function(*jax.tree.unflatten(structure, own)))
        result = float64_inside(jax.vmap(one, axes))(*leaves)
        return result, jax.tree.map(lambda _: True, result)

    return call


def round_up(value: float, least: int = 1) -> int:
    """The next power of two, so that similar sizes share a compilation."""
    return max(least, 1 << max(int(np.ceil(value)) - 1, 0).bit_length())


def padded_length(n: int, is_skipped: bool = False) -> int:
    """The length to which `n` rows are padded, so that nearby sizes share a compilation.

    The steps are coarse where a CPU's loops skip the padding, or are short anyway.
    """
    if is_skipped and 128 < n <= 512 and not is_wide():
        return 512
    steps = 1 if (is_skipped or n <= 512) and not is_wide() else 3 if n <= 2**14 else 8
    lengths = np.ceil(round_up(n, 64) * 2 ** (-np.arange(steps) / steps) / 8).astype(int) * 8
    return int(lengths[lengths >= max(n, 64)].min())


def each_lane[R](function: Callable[..., R], *arguments: Any) -> R:
    """Apply a function of one chain to arguments and results that have lanes last."""
    if is_wide() or jax.tree.leaves(arguments)[0].shape[-1] > 1:
        return jax.vmap(function, -1, -1)(*arguments)
    result = function(*jax.tree.map(lambda array: array[..., 0], arguments))
    return jax.tree.map(lambda array: jnp.asarray(array)[..., None], result)


def if_any[T](lanes: Array, function: Callable[[T], T], value: T) -> T:
    """`function(value)`, which changes only these lanes. It is skipped if there are none."""
    # A conditional would copy `value`, and a loop updates it in place.
    return lax.fori_loop(
        jnp.int32(0), lanes.any().astype(jnp.int32), lambda _, v: function(v), value
    )


def row(array: Any, index: Any, axis: int = 0) -> Array:
    """`array[index]` along `axis`, for a traced index that is known to be in range."""
    return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)


def window(array: Array, start: Any, size: int, axis: int = 0) -> Array:
    """`size` entries from `start` along `axis`, moved back where they would run off the end."""
    return lax.dynamic_slice_in_dim(array, start, size, axis, allow_negative_indices=False)


def put(array: Array, index: Any, value: Array, axis: int = 0) -> Array:
    """Overwrite a row, or a window from `index`, in place and without a scatter."""
    value = value.astype(array.dtype)
    if is_wide():  # vmap makes it a scatter, whose 64-bit index a 32-bit program cannot lower
        index = jnp.int32(index)
    return lax.dynamic_update_index_in_dim(array, value, index, axis, allow_negative_indices=False)


def pick(array: Array, index: Array, axis: int = 0) -> Array:
    """Each lane's own entries of `array` along `axis`. Its lane axis may have length 1."""
    lane = jnp.minimum(jnp.arange(index.shape[-1]), array.shape[-1] - 1)
    return array.at[(slice(None),) * axis + (index, lane)].get(mode="promise_in_bounds")


def running_sum(values: Array) -> Array:
    """The cumulative sum along the first axis. A CPU rounds it the same way at any length."""
    if is_wide() and len(values) <= 32:  # a masked sum needs no launch of its own
        earlier = np.tri(len(values), dtype=bool).reshape(len(values), -1, *[1] * (values.ndim - 1))
        return jnp.where(earlier, values, 0).sum(1, values.dtype)
    if is_wide():
        return jnp.cumsum(values, 0)
    return lax.scan(lambda total, v: (total + v,) * 2, jnp.zeros_like(values[0]), values)[1]


def contract(subscripts: str, left: Array, right: Array) -> Array:
    """`einsum` at the full precision of its type; some cards otherwise round float32 to TF32."""
    return jnp.einsum(subscripts, left, right, precision=lax.Precision.HIGHEST)


def matmul(left: Array, right: Array) -> Array:
    """A matrix product at full precision, with its operands laid out as given."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def cast[T](tree: T, dtype: Any) -> T:
    """`tree` with every floating-point leaf in `dtype`."""

    def leaf(value: Any) -> Any:
        value = value if isinstance(value, Array) else np.asarray(value)
        return value.astype(dtype) if np.issubdtype(value.dtype, np.floating) else value

    return jax.tree.map(leaf, tree)
