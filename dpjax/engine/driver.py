"""Run batches of chains in compiled chunks, on every core or device."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core import device, machine
from dpjax.core.fusion import one_kernel
from dpjax.core.random import Stream
from dpjax.engine.batch import Batch, Draws, Schedule
from dpjax.samplers.kernel import CELLS, Kernel

Job = tuple[Batch, Schedule]

_CHUNK_SECONDS = 0.5  #: an interrupt gives up the chunk under way
_LONGEST_CHUNK = 256  #: in sweeps


def run(
    jobs: Sequence[Job],
    report: Callable[[Batch], None] | None = None,
    most_at_once: int | None = None,
) -> None:
    """Advance each batch to the end of its schedule, and call `report` after every chunk.

    After an interrupt each batch stays at the end of its last whole chunk.
    """
    packs = _packs([job for job in jobs if job[0].num_done < job[1].num_sweeps])
    for is_wide in (True, False):
        own = [pack for pack in packs if pack[0][0].placement.is_wide == is_wide]

        def work(index: int) -> None:
            with jax.enable_x64(True), own[index][0][0].placement.entered(index) as where:
                _run_pack(own[index], where, report)

        if own:
            machine.in_threads(work, range(len(own)), most_at_once)


def _packs(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs that share each computation. Lanes wait for the longest, so like goes with like."""
    packs: list[list[Job]] = []
    filling: dict[Hashable, tuple[list[Job], int]] = {}
    for batch, schedule in sorted(jobs, key=lambda job: -job[0].num_rows * bool(job[0].likeness)):
        kind = (
            batch.likeness or id(batch),
            batch.placement.kind,
            batch.lanes,
            batch.num_done,
            schedule,
        )
        pack, room = filling.get(kind, ([], 0))
        if room < batch.num_chains:
            packs.append(pack := [])
            room = batch.lanes
        pack.append((batch, schedule))
        filling[kind] = pack, room - batch.num_chains
    return packs


class _Lanes:
    """The lanes of one computation: each batch's chains in turn, then copies to fill the vector."""

    def __init__(self, batches: Sequence[Batch]) -> None:
        counts, width = np.array([batch.num_chains for batch in batches]), batches[0].lanes
        if batches[0].likeness and device.is_wide() and counts.sum() < 0.8 * width:
            width = int(counts.sum())  # worth a compilation of its own
        self.spans = list(map(slice, counts.cumsum() - counts, counts.cumsum()))
        self.chain = np.minimum(np.arange(width), counts.sum() - 1)
        self.owner = np.repeat(np.arange(len(batches)), counts)[self.chain]
        self.is_one_batch = counts[0] == width

    def joined(self, parts: Sequence[Any]) -> Any:
        """One pytree with all the lanes, from each batch's."""
        if self.is_one_batch:
            return parts[0]
        return jax.tree.map(lambda *a: np.concatenate(a, -1).take(self.chain, -1), *parts)

    def parted(self, whole: Any) -> list[Any]:
        """The inverse of `joined`."""
        if self.is_one_batch:
            return [whole]
        whole = jax.tree.map(np.asarray, whole)
        return [jax.tree.map(lambda a: a[..., span], whole) for span in self.spans]


def _run_pack(pack: Sequence[Job], where: Any, report: Callable[[Batch], None] | None) -> None:
    batches, schedule = [batch for batch, _ in pack], pack[0][1]
    kernel = max(map(_started, batches), key=lambda kernel: kernel.capacity)
    lead, lanes, periods = batches[0], _Lanes(batches), 1
    model = lead.model
    if lead.likeness and lead.models_differ:
        model = model.side_by_side([batch.model for batch in batches], lanes.owner)
    model, words = jax.device_put((model, lanes.joined([b.words for b in batches])), where)
    state = lanes.joined([kernel.adopt(batch.state) for batch in batches])
    while (done := lead.num_done) < schedule.num_sweeps:
        began, state = time.monotonic(), jax.device_put(kernel.adopt(state), where)
        room, index = _room(kernel, state), _next_draws(kernel, schedule, done, periods)
        large = index[(index >= 0) & (index % schedule.stride == 0)]
        if len(large) > room:  # stop before the first that there is no room for
            index = index[: (large[room] - index[0]) // kernel.period * kernel.period]
            large = large[large <= index[-1]]
        first = large[0] - index[0] if len(large) else len(index)
        span = np.array([done, len(index), first, schedule.stride], np.int32)
        later, draws, overflow = _advance(kernel, room, model, state, words, span)
        if np.asarray(overflow).any():
            # A GPU's rounding depends on the slots, so they grow at one sweep, whatever the chunks.
            if device.is_wide() and not kernel.restarts and len(index) > kernel.period:
                periods = len(index) // kernel.period // 2
                continue
            kernel = kernel.grown()
            if kernel.restarts:
                kernel, start = lead.start(kernel)
                lead.update(kernel=kernel, state=start, num_done=0, chunks=[])
                state = lanes.joined([start])
            continue
        state, sampled = later, time.monotonic()
        kept = _kept(draws, index, large, kernel.per_row) if index[-1] >= 0 else {}
        for batch, own, part in zip(batches, lanes.spans, lanes.parted(state), strict=True):
            chunks = batch.chunks + ([_share(kept, own, batch, kernel.per_row)] if kept else [])
            with batch.lock:
                batch.update(kernel=kernel, state=part, num_done=done + len(index), chunks=chunks)
                if report is not None:
                    report(batch)
        # With thousands of batches, handing out a chunk takes a while, so chunks grow.
        seconds = _CHUNK_SECONDS + 2e-4 * len(batches)
        periods = _paced(len(index) // kernel.period, (sampled - began) / seconds)


def _started(batch: Batch) -> Kernel:
    if batch.kernel is None:
        kernel, state = batch.start(None)
        batch.update(kernel=kernel, state=state)
        return kernel
    return batch.kernel


def _paced(periods: int, share: float) -> int:
    """How many periods to run next, when the last `periods` took this share of a chunk's time.

    The count is an argument of the program, and the draws do not depend on it.
    """
    return max(int(periods / max(share, 1 / 16)), 1)


def _next_draws(kernel: Kernel, schedule: Schedule, done: int, periods: int) -> np.ndarray:
    """The next chunk's draws, in whole periods. Those of the warm-up have negative numbers."""
    left = -(-(schedule.num_sweeps - done) // kernel.period)
    count = min(left, periods, _LONGEST_CHUNK // kernel.period) * kernel.period
    return done - schedule.num_warmup + np.arange(count)


def _room(kernel: Kernel, state: Any) -> int:
    """For how many draws of the variables with an entry for each row a chunk has room."""
    recorded = state.labels, getattr(state, "latent", None)
    entries = max(leaf.size for leaf in jax.tree.leaves(recorded))
    draws = (2**25 if device.is_wide() else 2**21) // entries
    return int(np.clip(draws, kernel.period, _LONGEST_CHUNK))


def _kept(
    draws: dict[str, Array], index: np.ndarray, large: np.ndarray, per_row: Sequence[str]
) -> Draws:
    """The sweeps of a chunk that are stored, with lanes first."""
    small = np.flatnonzero(index >= 0)
    kept = {"draw": index[small], "large_draw": large}
    for name, values in draws.items():
        if name not in per_row:
            own = np.asarray(values)[small]
        elif device.is_wide():  # only what is kept is sent, or nearly, in a few lengths
            sent = min(device.round_up(len(large)), len(values))
            own = np.array(np.asarray(values[:sent])[: len(large)])
        else:
            own = np.array(np.asarray(values)[: len(large)])
        if own.dtype.kind == "f" and not np.isfinite(own).all():
            raise FloatingPointError(
                f"{name} stopped being finite while sampling; the prior's scale is probably many "
                "orders of magnitude away from the data's"
            )
        kept[name] = np.moveaxis(own, -1, 0)
    return kept


def _share(kept: Draws, lanes: slice, batch: Batch, per_row: Sequence[str]) -> Draws:
    """One batch's chains and rows."""
    share = dict(kept)
    for name in kept.keys() - {"draw", "large_draw"}:
        is_padded = name in per_row and name != CELLS
        own = kept[name][lanes, :, : batch.num_rows] if is_padded else kept[name][lanes]
        share[name] = own if 2 * own.size > kept[name].size else own.copy()
    return share


def sweeps(
    kernel: Kernel, room: int, model: Any, state: Any, words: Array, span: Array
) -> tuple[Any, dict[str, Array], Array]:
    """Run `span[1]` sweeps from sweep `span[0]`: the state, the draws, and the overflow.

    Variables with an entry for each row are kept from trip `span[2]`, every `span[3]`, and up to
    `room` times. Each sweep writes to the place of the next that is kept, which overwrites it.
    """

    def loop(model: Any, state: Any, words: Array, span: Array) -> Any:
        step = jax.jit(lambda s, t: kernel.step(Stream(words).at_sweep(t), model, s), inline=True)

        def sweep(trip: Array, carry: Any) -> Any:
            state, draws, overflow = carry
            state, info = step(state, span[0] + trip)
            place = lax.div(jnp.maximum(trip - span[2], 0) + span[3] - 1, span[3])
            draws = {
                name: device.put(own, place if name in kernel.per_row else trip, info.draw[name])
                for name, own in draws.items()
            }
            return state, draws, overflow | info.overflow

        def group(trip: Array, carry: Any) -> Any:
            first = trip * kernel.period
            stream = Stream(words).at_sweep(span[0] + first).fold(2**30)
            state, jump = kernel.jump(stream, model, carry[0])
            carry = (state, carry[1], carry[2] | jump.overflow)
            steps = np.int32(kernel.period)
            return lax.fori_loop(np.int32(0), steps, lambda i, c: sweep(first + i, c), carry)

        draws = {
            name: jnp.zeros(
                (room + 1 if name in kernel.per_row else _LONGEST_CHUNK, *v.shape), v.dtype
            )
            for name, v in jax.eval_shape(step, state, span[0])[1].draw.items()
        }
        start = (state, draws, jnp.zeros(words.shape[1:], bool))
        return lax.fori_loop(np.int32(0), span[1] // kernel.period, group, start)

    return one_kernel(loop)(model, state, words, span)


_advance = device.tuned_jit(sweeps, static_argnums=(0, 1))
