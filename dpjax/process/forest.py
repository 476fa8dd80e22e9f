"""The labels of a Pólya urn, as a random forest.

Draw i (from 0) is a root with probability α / (α + i), and otherwise copies a uniformly chosen
earlier draw. With a discount σ, a draw that would copy a root becomes a root itself with
probability σ, which moves weight σ from each cluster to the base. All these choices are
independent, so they are made at once; a draw's cluster is then its root.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dpjax.core.device import is_wide, put, row, window
from dpjax.core.fusion import launched, one_kernel, stored
from dpjax.core.random import scale_bits, threefry

_BLOCK = 32
_HOPS = 5  #: in one pass over memory
_ABREAST, _LONGEST_ABREAST = 64, 512


def urn_labels(
    words: Array, concentration: Array, discount: Any, given: Any, n: int
) -> tuple[Array, Array]:
    """Each urn's labels in order of first appearance, and their count; `words` is (urns, 2).

    `discount` is None for a Dirichlet process. `given` is None, or holds for each observed draw the
    index of the first one that equals it.
    """
    discounted = int(discount is not None)

    def links_of(urn: tuple[Array, Array, Any], length: int) -> Array:
        links = _links(*urn, length)
        links = stored(jnp.where(jnp.arange(length, dtype=jnp.int32) < n, links, 0))
        if given is None:
            return links
        return put(links, 0, jnp.where(given == jnp.arange(len(given)), -1, given << discounted))

    def one(urn: Any) -> tuple[Array, Array]:
        links = links_of(urn, -(-n // _BLOCK) * _BLOCK)
        labels, count = (_jump_pointers if is_wide() else _walk)(links, discounted)
        return labels[:n], count

    def several(urns: Any) -> tuple[Array, Array]:
        return _walk_abreast(jax.vmap(lambda urn: links_of(urn, n), out_axes=1)(urns), discounted)

    count = len(words)
    urns = (words, concentration, jnp.broadcast_to(discount, count) if discounted else None)
    if is_wide():
        return jax.vmap(one)(urns)
    if n > _LONGEST_ABREAST or count < _ABREAST:
        return one_kernel(lambda: lax.map(one, urns))()
    groups = np.minimum(np.arange(count + -count % _ABREAST), count - 1).reshape(-1, _ABREAST)
    found = one_kernel(partial(lax.map, several))(jax.tree.map(lambda a: a[groups], urns))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:count], found)


def _links(words: Array, concentration: Array, discount: Any, n: int) -> Array:
    """−1 for a root, else the parent; with a discount, twice the parent plus the σ-coin.

    One 64-bit uniform times i gives the parent as its whole part and a second uniform as its
    fraction. 23 bits could neither pick among millions of parents nor resolve α / (α + i).
    """
    i = jnp.arange(n, dtype=jnp.int32)
    high, low = threefry(words, i.astype(jnp.uint32))
    parent, coin = scale_bits(high, low, i.astype(jnp.uint32))
    alpha, earlier = jnp.asarray(concentration, jnp.float32), i.astype(jnp.float32)
    weight, link = coin * (alpha + earlier), parent.astype(jnp.int32)
    if discount is not None:
        link = 2 * link + (weight < alpha + jnp.asarray(discount, jnp.float32) * earlier)
    return jnp.where(weight < alpha, -1, link)


def _walk(links: Array, discounted: int) -> tuple[Array, Array]:
    """One pass in place. With a discount, the low bit of a finished entry marks a root.

    Most of a block copies from before it, which is one vector operation. The rest follow in order.
    """
    i, zero = jnp.arange(len(links), dtype=jnp.int32), jnp.int32(0)
    late = (links < 0) | (links >> discounted >= i & -_BLOCK) | (links & discounted > 0)
    bits = stored(late.astype(jnp.uint32) << (i & _BLOCK - 1).astype(jnp.uint32))
    masks = bits.reshape(-1, _BLOCK).sum(1, dtype=jnp.uint32)

    def settle(start: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        entries, count, pending = carry
        i = start + lax.population_count((pending - 1) & ~pending).astype(jnp.int32)
        link = row(links, i)
        parent = row(entries, link >> discounted)
        if discounted:
            root = (link < 0) | (link & parent & 1 > 0)
            entries = put(entries, i, jnp.where(root, 2 * count + 1, parent & ~1))
            opened = row(entries, i) & 1  # using `root` here would make XLA copy the entries
        else:
            entries, opened = put(entries, i, jnp.where(link < 0, count, parent)), link < 0
        return entries, count + opened, pending & (pending - 1)

    def block(trip: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        entries, start = carry[0], trip * _BLOCK
        parents = jnp.maximum(window(links, start, _BLOCK) >> discounted, 0)
        copies = entries.at[parents].get(mode="promise_in_bounds", wrap_negative_indices=False)
        unsettled = (put(entries, start, copies & ~discounted), carry[1], row(masks, trip))
        return lax.while_loop(lambda c: c[2] > 0, lambda c: settle(start, c), unsettled)[:2]

    trips = jnp.int32(len(links) // _BLOCK)
    entries, count = lax.fori_loop(zero, trips, block, (jnp.zeros_like(links), zero))
    return entries >> discounted, count


def _walk_abreast(links: Array, discounted: int) -> tuple[Array, Array]:
    """One pass for (n, urns) short urns at once, where most draws would have to follow in order."""
    n, lanes = links.shape
    lane = jnp.arange(lanes, dtype=jnp.int32)

    def step(i: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        entries, count = carry
        link = row(links, i)
        place = (link >> discounted) * lanes + lane
        parent = entries.at[place].get(mode="clip", wrap_negative_indices=False)
        root = (link < 0) | (link & parent & discounted > 0)
        new = stored(jnp.where(root, count << discounted | discounted, parent & ~discounted))
        return put(entries, i * lanes, new), count + (new & 1 if discounted else link < 0)

    start = (jnp.zeros(n * lanes, jnp.int32), jnp.zeros_like(lane))
    entries, count = lax.fori_loop(jnp.int32(0), jnp.int32(n), step, start)
    return entries.reshape(n, lanes).T >> discounted, count


def _jump_pointers(links: Array, discounted: int) -> tuple[Array, Array]:
    """Parallel passes that each shorten every path.

    A random recursive tree of n nodes is deeper than 4 ln n + 40 with probability below 1e-18.
    """
    i = jnp.arange(len(links), dtype=jnp.int32)
    passes = math.ceil(math.log(4 * math.log(len(links)) + 40, _HOPS))

    def ends(pointers: Array) -> Array:
        for _ in range(passes):
            reached = pointers = launched(pointers)
            for _ in range(_HOPS - 1):
                reached = pointers.at[reached].get(
                    mode="promise_in_bounds", wrap_negative_indices=False
                )
            pointers = reached
        return pointers

    links = launched(links)
    root, parent = links < 0, links >> discounted
    if discounted:
        root = root[ends(jnp.where(~root & (links & 1 > 0), parent, i))]
    rank = jnp.cumsum(root, dtype=jnp.int32)
    return rank[ends(jnp.where(root, i, parent))] - 1, rank[-1]
