"""Compiling a nest of loops to a single CPU kernel.

XLA otherwise dispatches each operation of a loop body by itself, which is several times slower for
short vectors. The attribute used here is the one that XLA's own small-loop pass sets.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from dpjax.core.device import is_wide, put

#: From this many floats on, XLA hands a reduction to a library, which a single kernel cannot call.
LIBRARY_SIZE = 4_096
_REDUCTIONS = {"reduce_sum", "reduce_max", "reduce_min"}
_SUPPORTED = _REDUCTIONS | set(
    """abs add add_any and bitcast_convert_type broadcast_in_dim clamp closed_call concatenate cond
    convert_element_type copy custom_jvp_call custom_vmap_call digamma div dynamic_slice
    dynamic_update_slice eq erf erf_inv exp expm1 floor gather ge gt integer_pow iota is_finite jit
    le le_to lgamma log log1p logistic lt lt_to max min mul mulhi ne neg not optimization_barrier or
    pad population_count pow reduce_and reduce_or rem reshape rev rsqrt scan select_n shift_left
    shift_right_arithmetic shift_right_logical sign slice split sqrt square squeeze stack
    stop_gradient sub tanh transpose unstack while xla_metadata_value xor""".split()  # noqa: SIM905
)


def one_kernel[R](function: Callable[..., R]) -> Callable[..., R]:
    """`function` as a single CPU kernel, which under `vmap` runs in a loop.

    It is left as it is on an accelerator, and where it needs anything else than plain arithmetic
    and loops, such as a matrix product, a sort or a scatter.
    """

    @functools.wraps(function)
    def wrapper(*args: Any) -> R:
        if is_wide():
            return function(*args)
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        jaxpr, used = dce_jaxpr(traced.jaxpr, [True] * len(traced.out_avals))
        inputs = [leaf for leaf, keep in zip(jax.tree.leaves(args), used, strict=True) if keep]
        traced_constants = [c for c in traced.consts if _is_argument(c)]

        def evaluate(constants: list[Array], inputs: list[Array]) -> list[Array]:
            given = iter(constants)
            every = [next(given) if _is_argument(c) else c for c in traced.consts]
            return list(jax.core.eval_jaxpr(jaxpr, every, *inputs))

        run = _as_kernel(evaluate) if _is_supported(jaxpr) else evaluate
        return jax.tree.unflatten(jax.tree.structure(shapes), run(traced_constants, inputs))

    return wrapper


def stored(value: Array) -> Array:
    """`value`, computed once. XLA's CPU backend recomputes integer arithmetic in every consumer."""
    return value if is_wide() else _keep_call(_identity(lax.optimization_barrier(value)))


def launched[R](value: R) -> R:
    """`value`, computed once on an accelerator, where XLA would copy its code into each reader."""
    return lax.optimization_barrier(value) if is_wide() else value


def stacked(rows: Any) -> Array:
    """`rows` as one array. XLA's CPU backend leaves scalar what it computes in a concatenation."""
    if isinstance(rows, Array):
        return rows
    rows = jnp.broadcast_arrays(*rows)
    if is_wide() or rows[0].size < 8:
        return jnp.stack(rows)
    out = jnp.broadcast_to(rows[0], (len(rows), *rows[0].shape))
    for index in range(1, len(rows)):
        out = put(out, index, rows[index])
    return out


def concatenated(parts: list[Array]) -> Array:
    """`parts` one after another along the first axis, and likewise computed in vectors."""
    batch = jnp.broadcast_shapes(*(part.shape[1:] for part in parts))
    parts = [jnp.broadcast_to(part, (len(part), *batch)) for part in parts]
    if is_wide() or math.prod(batch) < 8:
        return jnp.concatenate(parts)
    out, start = jnp.zeros((sum(map(len, parts)), *batch), jnp.result_type(*parts)), 0
    for part in parts:
        out, start = put(out, start, part), start + len(part)
    return out


def copied(value: Array, index: Array) -> Array:
    """`value`, plus a zero made from a loop's `index`. LLVM leaves a short plain copy scalar."""
    return value if is_wide() else value + jnp.minimum(index, 0).astype(value.dtype)


def _is_supported(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in _REDUCTIONS:
            operand = equation.invars[0].aval
            if operand.dtype.kind == "f" and math.prod(operand.shape) >= LIBRARY_SIZE:
                return False
        if name not in _SUPPORTED or not all(map(_is_supported, jaxprs_in_params(equation.params))):
            return False
    return True


def _is_argument(constant: Any) -> bool:
    """Small tables of indices and weights stay inside a kernel, where they can be folded."""
    return isinstance(constant, Array) or constant.size > LIBRARY_SIZE


def _as_kernel(evaluate: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    # The emitter aborts on an argument that nothing reads. Unused ones are gone by now, and a
    # barrier keeps constant ones from being folded in. XLA may still simplify away the reads of
    # small ones, so one more result reads them all. That result also carries the attribute.
    @jax.jit
    def call(constants: list[Array], inputs: list[Array]) -> tuple[list[Array], Array]:
        small = [jnp.ravel(a)[0] != 0 for a in constants + inputs if 0 < a.size <= LIBRARY_SIZE]
        witness = functools.reduce(jnp.logical_xor, small, jnp.array(True))
        return evaluate(constants, inputs), lax.optimization_barrier(witness)

    @jax.custom_batching.sequential_vmap
    def kept(constants: list[Array], inputs: list[Array]) -> list[Array]:
        out, witness = call(*lax.optimization_barrier((constants, inputs)))
        return lax.optimization_barrier((out, _keep_call(witness)))[0]

    return kept


# The barrier keeps jit from passing its input straight through, which would move the attribute.
_identity = jax.jit(lax.optimization_barrier)


def _keep_call(result: Array) -> Array:
    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")
