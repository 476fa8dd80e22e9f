"""Each row given all the others, in 32 posterior draws at once.

A pass takes rows out of their clusters in turn, and weighs every place that they could go to. It
then leaves them (`SCORE`), redraws them (`REDRAW`), or puts them where they are in a reference draw
(`PIN`). Latent cells are weighed at their present values and at some drawn from a proposal. That
keeps a redraw exact, and the reciprocal of the row's density unbiased (Andrieu et al. 2010).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.axes import Labels, PerLane, PerSlot, SlotVectors
from dpjax.core.device import if_any, pick, put, row
from dpjax.core.fusion import copied, stored
from dpjax.core.random import Stream
from dpjax.core.special import log
from dpjax.families import host
from dpjax.families.base import Family
from dpjax.mixture.proposals import Proposals
from dpjax.process.prior import OFF
from dpjax.samplers import slots

LANES = 32
SCORE, REDRAW, PIN = range(3)
FREE = -1  #: the owner of a slot that has no pinned row


class Rows(NamedTuple):
    """The table, with rows first."""

    x: Any  #: (n, d)
    proposals: Proposals | None
    reference: Any  #: (n,): the labels that `PIN` gives; `x` has that draw's latent values
    is_first: Any  #: (n,): whether no row before it has its label
    stratum: Any = None  #: (n,)


class Franchise(NamedTuple):
    """With strata, a row's weight for a slot is count + scale × tables, less `own` in its own."""

    counts: Any  #: (strata × slots, lanes)
    tables: Any  #: (slots, lanes)
    scale: Any  #: (n, lanes), like the rest
    own: Any
    log_opening: Any
    log_total: Any  #: of all its weights


class Lanes(NamedTuple):
    """Some draws, with lanes last. Labels may have gaps."""

    labels: Labels
    stats: SlotVectors
    owners: PerSlot  #: the reference label of each slot's pinned rows
    log_opening: PerSlot  #: the log weight of a new cluster, beside 0, 1, ... others
    franchise: Franchise | None = None  #: for `SCORE` alone
    values: Any = None  #: (n, places, lanes), of the latent cells
    log_proposal: Any = None  #: (n, lanes), at those values


class Weighed(NamedTuple):
    """What a pass found. Densities are in working units, and lack the family's base measure."""

    log_density: Any  #: (n, lanes): of each row, given the others and their labels
    log_chance: Any  #: of the place that it was pinned to, given the same
    overflow: PerLane


class _Choice(NamedTuple):
    """One of the options so far, by their weights, whose sum is total × exp(peak)."""

    slot: PerLane
    peak: PerLane
    total: PerLane
    uniform: PerLane  #: what is left of it after each decision is uniform again

    def offered(self, slot: Array, weight: Array, log_density: Array) -> "_Choice":
        rise = jnp.where(weight > 0, log_density, OFF) - self.peak
        fade = jnp.exp(-jnp.abs(rise))
        old, new = self.total * jnp.where(rise > 0, fade, 1), weight * jnp.where(rise > 0, 1, fade)
        point = self.uniform * (old + new)
        taken = point < new
        left = jnp.where(taken, point, point - new) / jnp.where(taken, new, old)
        peak = jnp.where(rise > 0, log_density, self.peak)
        uniform = jnp.where(old + new > 0, left, self.uniform)
        return _Choice(jnp.where(taken, slot, self.slot), peak, old + new, uniform)


class _Option(NamedTuple):
    """A cluster for a row, and values for its cells."""

    slot: PerLane
    values: Any
    log_proposal: Any


def _pass(
    family: Family, sigma: Array, rows: Rows, given: Lanes, words: Array, plan: Array
) -> tuple[Lanes, Weighed]:
    n, first, end, mode, candidates = plan
    (capacity, _, width), coins = given.stats.shape, Stream(words, np.float64)
    summarize, zero = jax.jit(family.summarize, inline=True), jnp.int32(0)

    def visit(i: Array, carry: Any) -> Any:
        lanes, summaries, found, top = carry
        own, stream = jax.tree.map(lambda a: row(a, i), rows), coins.fold(i)
        # Read from the input, since reading a buffer that is then updated would copy it.
        present = jax.tree.map(lambda a: row(a, i), _Option(given.labels, *given[-2:]))
        old, tries = present.slot, jnp.int32(1)
        if own.proposals is not None:
            tries = jnp.where(own.proposals.used[0], candidates, 1)

        def point(values: Any, is_reference: Any = False) -> Array:
            if own.proposals is None:
                return own.x[:, None]
            places = own.proposals.places
            latent = (places[:, None] >= 0) & ~jnp.asarray(is_reference)
            return stored(jnp.where(latent, values[places.clip(0)], own.x[:, None]))

        # Take the row out of its cluster.
        rest = slots.read_slot(lanes.stats, old, top)
        rest -= stored(family.statistics(point(present.values)))
        left = summarize(rest)
        count, empty = slots.occupancy(lanes.stats, old, top)
        opening = stored(pick(lanes.log_opening, count))
        log_weights = _added(log(n - 1 - sigma * count + 1e-300), opening)[0]
        if (seats := given.franchise) is not None:
            scale, less, opening, log_weights = (row(part, i) for part in seats[2:])
        wanted = jnp.where(own.is_first, FREE, own.reference)

        # Weigh the clusters for each candidate; and last, to pin it, for the reference's values.
        def weigh(trip: Array, carry: Any) -> Any:
            chosen, log_total, log_part = carry
            option, pins, noise = present, trip == tries, stream.fold(trip)
            if own.proposals is not None:
                fresh = own.proposals.draw(noise.uniform(present.values.shape))
                option = _where(trip == 0, present, _Option(old, *fresh))
            predictive = family.predictive(point(option.values, pins))
            staying = stored(predictive(left))

            def offer(k: Array, choice: _Choice) -> _Choice:
                size = row(lanes.stats, k)[0] - (k == old)
                density = predictive(jax.tree.map(lambda a: copied(row(a, k), k), summaries))
                density = jnp.where(k == old, staying, density) + jnp.where(size > 0.5, 0, opening)
                weight = size - sigma
                if seats is not None:
                    weight = row(seats.counts, own.stratum * capacity + k) - less * (k == old)
                    weight += scale * row(seats.tables, k)
                weight = jnp.where(size > 0.5, weight, k == empty)
                allowed = ~pins | (row(lanes.owners, k) == wanted)
                return choice.offered(k, jnp.where(allowed, weight, 0), stored(density))

            none = _Choice(old, jnp.full(width, OFF), jnp.zeros(width), noise.uniform((width,)))
            choice = lax.fori_loop(zero, top, offer, none)
            log_mass, taken = choice.peak + log(choice.total), jnp.ones(width, bool)
            log_part = jnp.where(pins, log_mass, log_part)
            if own.proposals is not None:
                log_mass -= option.log_proposal + jnp.log(1.0 * tries)
                log_mass, share = _added(log_total, log_mass)
                taken = pins | (noise.uniform((width,)) < share)
            chosen = _where(taken, option._replace(slot=choice.slot), chosen)
            return chosen, jnp.where(pins, log_total, log_mass), log_part

        start = present, jnp.full(width, OFF), jnp.zeros(width)
        chosen, log_total, log_part = lax.fori_loop(zero, tries + (mode == PIN), weigh, start)
        new = chosen.slot

        # Put it there.
        def move(tables: Any) -> Any:
            joined = jnp.where(new == old, rest, slots.read_slot(tables[0], new, top))
            joined += stored(family.statistics(point(chosen.values, mode == PIN)))
            entries = (old, (rest, left)), (new, (joined, summarize(joined)))
            return slots.write_slots(tables, top, *entries)

        changes = (mode != SCORE) & ((new != old) | (tries > 1))
        stats, summaries = if_any(changes, move, (lanes.stats, summaries))
        owner = jnp.broadcast_to(own.reference, width)
        owners = slots.write_slots(lanes.owners, top * (mode == PIN), (new, owner))
        written = jax.tree.map(
            lambda a, b: put(a, i, b), _Option(lanes.labels, *lanes[-2:]), chosen
        )
        found = Weighed(
            put(found.log_density, i, log_total - log_weights),
            put(found.log_chance, i, log_part - log_total),
            found.overflow | (empty == capacity),
        )
        lanes = Lanes(written.slot, stats, owners, lanes.log_opening, seats, *written[1:])
        return lanes, summaries, found, jnp.clip(new.max() + 2, top, capacity)

    index = jnp.arange(capacity, dtype=jnp.int32)[:, None]
    top = jnp.minimum(jnp.where(given.stats[:, 0] > 0.5, index, 0).max() + 2, capacity)
    blank = jnp.zeros(given.labels.shape)
    found = Weighed(blank, blank, jnp.zeros(width, bool))
    start = given, slots.map_all_slots(summarize, top, given.stats), found, top
    lanes, _, found, _ = lax.fori_loop(first, end, visit, start)
    return lanes, found


def _added(log_old: Array, log_new: Array) -> tuple[Array, Array]:
    """The log of a sum, and the share of its second term."""
    fade = jnp.exp(-jnp.abs(log_new - log_old))
    share = jnp.where(log_new > log_old, 1, fade) / (1 + fade)
    return jnp.maximum(log_old, log_new) + log(1 + fade), share


def _where(condition: Array, first: _Option, second: _Option) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


visit_rows = host.compiled(_pass)
