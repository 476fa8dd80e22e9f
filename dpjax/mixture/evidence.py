"""The evidence of a mixture, from one fit.

For any draw z of the labels and latent cells, p(data) = p(data, z) / p(z | data) (Chib 1995). The
numerator is in closed form. The denominator is the product of p(zᵢ | z₁, ..., zᵢ₋₁, data) over
rows, which sequential Monte Carlo gives: its particles start as the fit's draws, and have one row
after another pinned to z. When their weights spread, they are resampled and the free rows redrawn.

All the data are there at every step, so no particle has to find a mode that the fit has found.
Where chains stay in different modes, a draw gives its mode's mass over its mode's share of the
particles, and the mean of that over draws is the mass of all those modes.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logsumexp, softmax

from dpjax.core.estimate import Estimate
from dpjax.core.machine import parallel_map
from dpjax.mixture.conditionals import LANES, PIN, REDRAW, Lanes, Rows
from dpjax.mixture.scoring import Scorer, random_words
from dpjax.results.agreement import chains_lie_apart
from dpjax.results.diagnostics import RHAT_LIMIT

_WORK = 3e10
_SWEEPS = 24  #: for which the budget is first divided into particles
_PARTICLES = (1_024, 4_096)
_FEW_ROWS, _PARTICLES_OF_FEW = 16, 16_384
_EVEN = 0.7  #: the particles' effective share, at which they are due to be renewed
_EVEN_ENOUGH = 0.5  #: to save pinning some rows again
_MOST_EFFORT = 8  #: times the sweeps and the candidates, where the budget has room
_CORE, _SHORTLIST = 8, 64  #: rows of each cluster: pinned first, and among which they are chosen
_NEAR = 1 / 8  #: of a chain that is stuck: the stretch about the reference that gives particles
_CONTENDERS = 32  #: draws, of which the most probable is the reference
_FAR_APART = 2.0  #: the deviation of the teams' logs, beyond which their mean is unreliable


class Evidence(NamedTuple):
    """The estimate, and the independent ones that it is the mean of."""

    estimate: Estimate
    replicates: np.ndarray

    @property
    def doubt(self) -> str | None:
        """What speaks against relying on it."""
        if self.replicates.std(ddof=1) <= _FAR_APART:
            return None
        return (
            f"Teams of chains give log evidences up to {np.ptp(self.replicates):,.0f} apart, so "
            "the estimate rests on the best of them, and its error is rough. It leaves out any "
            "mode that no chain found. Rely only on differences of several times the error."
        )


def evidence(scorer: Scorer, effort: float = 1.0) -> Evidence:
    """log p(data), from teams of chains that share nothing."""
    visits = effort * _WORK / scorer.work(REDRAW)
    # Beyond a share of the draws more particles gain little, unless a sweep forgets its start.
    most = np.clip(scorer.fit.samples["num_clusters"].size / 3, *_PARTICLES)
    most = _PARTICLES_OF_FEW if scorer.n <= _FEW_ROWS else most
    particles = min(visits / (_SWEEPS * scorer.n), effort * most)
    count = int(np.clip(min(particles / LANES, scorer.num_chains), 4, 8))
    batches = max(int(particles / count / LANES), 1)
    visits, is_stuck = visits / (count * batches * LANES), _is_stuck(scorer)

    def replicate(index: int) -> float:
        rng = scorer.generator(index)
        chain, draw = _team(scorer, index, count, batches * LANES + 1, rng)
        draw = _near_reference(scorer.draws, chain, draw) if is_stuck else draw
        log_ordinate = _log_ordinate(scorer, chain, draw, visits, rng)
        return scorer.log_joint(chain[0], draw[0]) - log_ordinate

    logs = np.array(scorer.with_room(lambda: parallel_map(replicate, range(count))))
    # Where the chains mix, it is the denominator that is unbiased.
    sign, error = -1, _error_of_mean(logs)
    if is_stuck:  # the teams may all have taken their reference from one of the modes
        sign, error = 1, np.hypot(error, np.log1p(scorer.num_chains / count) / 2)
    value = sign * (logsumexp(sign * logs) - np.log(count))
    return Evidence(Estimate(float(value), float(error)), logs)


def _error_of_mean(logs: np.ndarray) -> float:
    """The spread of the log of the mean, if the logs were normal."""
    noise = np.random.default_rng(0).standard_normal((4_096, len(logs)))
    return float(logsumexp(logs.std(ddof=1) * noise, 1).std())


def _is_stuck(scorer: Scorer) -> bool:
    rhat = scorer.fit.convergence.get("log_joint", (1, 0))[0]
    return rhat > RHAT_LIMIT or chains_lie_apart(scorer.fit.samples["labels"])


def _team(
    scorer: Scorer, index: int, count: int, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The chain and the draw of a reference, and then of its particles.

    The reference is a high draw of the highest chain. Any would do where the chains mix.
    """
    chains, draws, fit = np.arange(scorer.num_chains)[index::count], scorer.draws, scorer.fit
    if scorer.num_chains < count:
        chains = np.array([index % scorer.num_chains])
        stretches = np.array_split(draws, min(-(-count // scorer.num_chains), len(draws)))
        draws = stretches[index // scorer.num_chains % len(stretches)]
    heights = fit.samples.get("log_joint", -fit.samples["num_clusters"])[:, :: fit.stride]
    chains = chains[np.argsort(-heights[chains][:, draws].mean(1), kind="stable")]
    turn, member = np.divmod(np.arange(size), len(chains))
    chain, draw = chains[member], rng.permutation(draws)[turn % len(draws)]
    own = np.flatnonzero(member == 0)[:_CONTENDERS]
    best = own[heights[chain[own], draw[own]].argmax()]
    draw[[0, best]] = draw[[best, 0]]
    return chain, draw


def _near_reference(draws: np.ndarray, chain: np.ndarray, draw: np.ndarray) -> np.ndarray:
    """With the particles of the reference's chain close to it in time, and so in its mode.

    Particles that had to be forced into that mode would make it seem far less probable than it is.
    """
    own, near = np.flatnonzero(chain == chain[0]), draw.copy()
    nearest = draws[np.argsort(np.abs(draws - draw[0]), kind="stable")]
    near[own[1:]] = nearest[(np.linspace(0, _NEAR, len(own) - 1) * len(draws)).astype(int)]
    return near


def _cores_first(
    scorer: Scorer, chain: int, draw: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """An order of the rows, and how many of them are the surest of the reference's clusters.

    A cluster's first pinned row decides which of a particle's clusters stands for it. After a
    doubtful row that may be the wrong one, which no sweep can mend.
    """
    labels, order = scorer.fit.samples["labels"][chain, draw], rng.permutation(scorer.n)

    def leading(lists: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([*lists, order[~np.isin(order, np.concatenate(lists))]])

    largest = np.argsort(-np.bincount(labels), kind="stable")
    lists = [order[labels[order] == k][:_SHORTLIST] for k in largest]
    trial, span = leading(lists), range(sum(map(len, lists)))
    rows, alike = scorer.rows(trial, chain, draw), np.tile([[chain], [draw]], LANES)
    found = scorer.visit(PIN, rows, scorer.lanes(trial, *alike), span, random_words(rng))[1]
    doubts = np.zeros(scorer.n)
    doubts[trial[span]] = np.where(rows.is_first[span], np.inf, -np.median(found.log_chance, 1))
    cores = [own[np.argsort(doubts[own], kind="stable")[:_CORE]] for own in lists]
    return leading(cores), sum(map(len, cores))


def _log_ordinate(
    scorer: Scorer, chain: np.ndarray, draw: np.ndarray, visits: float, rng: np.random.Generator
) -> float:
    """log p(the first of these draws | data). A particle redraws about `visits` rows at most."""
    n, (order, cores) = scorer.n, _cores_first(scorer, chain[0], draw[0], rng)
    rows, parts = scorer.rows(order, chain[0], draw[0]), np.arange(1, len(chain)).reshape(-1, LANES)
    particles = [scorer.lanes(order, chain[own], draw[own]) for own in parts]
    total, done, step, left = 0.0, 0, 1, visits
    effort = int(np.clip(visits / (_SWEEPS * n), 1, _MOST_EFFORT))

    def redrawn(particles: list[Lanes], sweeps: int) -> list[Lanes]:
        for _ in range(sweeps):
            free = range(done, n)
            particles = [
                scorer.visit(REDRAW, rows, p, free, random_words(rng))[0] for p in particles
            ]
        return particles

    particles = redrawn(particles, effort - 1)  # there may be more of them than draws
    while True:
        # Once sweeps are scarce, the cores get none, and steps of `least` rows spend the rest.
        is_scarce = left < 0.75 * visits
        least = int((n - done) ** 2 / (2 * max(left, 1))) + 1 if is_scarce and done >= cores else 1
        span = range(done, min(done + max(2 * step, least), n))
        particles, logs = _pinned(scorer, rows, particles, span, least, effort, rng)
        total += logsumexp(logs[-1]) - np.log(logs.shape[1])
        if (done := done + len(logs)) == n:
            return float(total)
        sweeps = int(done >= cores or not is_scarce)
        step, left = max(len(logs), step // 2), left - sweeps * (n - done)
        particles = redrawn(_resampled(particles, softmax(logs[-1]), rng), sweeps)


def _pinned(
    scorer: Scorer,
    rows: Rows,
    particles: list[Lanes],
    span: range,
    least: int,
    effort: int,
    rng: np.random.Generator,
) -> tuple[list[Lanes], np.ndarray]:
    """Pin rows of `span` until the weights are uneven; also the log weights after each row."""
    words = [random_words(rng) for _ in particles]

    def pin(span: range) -> tuple[list[Lanes], np.ndarray]:
        pairs = zip(particles, words, strict=True)
        each = [scorer.visit(PIN, rows, lanes, span, own, effort) for lanes, own in pairs]
        return [own for own, _ in each], np.hstack([f.log_chance for _, f in each]).cumsum(0)

    later, logs = pin(span)
    shares = 1 / (np.square(softmax(logs, 1)).sum(1) * logs.shape[1])
    count = max(int((shares < _EVEN).argmax()) + 1, least)
    return (later, logs) if shares.min() > _EVEN_ENOUGH or count >= len(span) else pin(span[:count])


def _resampled(
    particles: list[Lanes], weights: np.ndarray, rng: np.random.Generator
) -> list[Lanes]:
    """By systematic resampling."""
    points = (np.arange(len(weights)) + rng.random()) / len(weights)
    chosen = np.searchsorted(weights.cumsum()[:-1], points, "right").reshape(-1, LANES)
    whole: Any = jax.tree.map(lambda *parts: np.concatenate(parts, -1), *particles)
    return [jax.tree.map(lambda a: a.take(own, -1), whole) for own in chosen]
