"""A fit's model and draws, set up to give whole densities of its own rows, in the data's units."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from dpjax.core import device, stopping
from dpjax.core.random import generator
from dpjax.core.wording import option
from dpjax.families import host
from dpjax.mixture import conditionals
from dpjax.mixture.conditionals import FREE, LANES, Franchise, Lanes, Rows, Weighed
from dpjax.mixture.measures import rounding_steps
from dpjax.mixture.proposals import Proposals
from dpjax.mixture.shares import without_each_row
from dpjax.process.factors import log_cohesions, log_factors
from dpjax.process.prior import Seating
from dpjax.samplers.kernel import CELLS, OPENS_TABLE

if TYPE_CHECKING:
    from dpjax.mixture.fit import MixtureFit


_CANDIDATES = {conditionals.SCORE: 8, conditionals.REDRAW: 2, conditionals.PIN: 4}
_PROPOSAL_ENTRIES = 2**23


class Overflow(Exception):
    """A pass needed more slots."""


def obstacle(fit: "MixtureFit") -> str | None:
    """Why the fit's draws are not from the posterior of its model, if they are not."""
    exact = f"fit with {option('method', 'auto')}"
    if fit.approximate:
        return f"draws from method {fit.method!r} are approximate; {exact}"
    if "column" in fit.provenance:
        return "this view has the draws of the whole table; fit the column by itself"
    if fit._units.latent is not None and CELLS not in fit.samples:
        return f"this fit gave each rounded, ordinal or censored cell one fixed value; {exact}"
    return None


class Scorer:
    """Draws are named by their chain and their position among the stored label draws."""

    def __init__(self, fit: "MixtureFit", name: str) -> None:
        if cause := obstacle(fit):
            raise ValueError(f"there is no {name}, since {cause}")
        self.fit, self.name, self.sigma = fit, name, float(fit.process.sigma)
        self.units = units = fit.family.standardize(fit._codes)
        self.family = device.cast(units.family, np.float64)
        self.num_chains, stored, self.n = fit.samples["labels"].shape
        self.draws, self.proposals = np.arange(stored), None
        if units.latent is not None:  # a proposal would flatter the draws that it was fitted to
            early, self.draws = np.arange(max(stored // 2, 1)), self.draws[stored // 2 :]
            size = self.n * units.latent.is_latent.sum(1).max()
            chosen = spread(self.num_chains, early, max(_PROPOSAL_ENTRIES // size, 32))
            self.proposals = Proposals.fitted(units.latent, self._cells(*chosen))
        self.width = host.num_statistics(self.family, units.x.shape[1])
        self.capacity = device.round_up(1.25 * fit.samples["num_clusters"].max() + 8, 32)

    def generator(self, *names: Any) -> np.random.Generator:
        """Random numbers that the fit's key decides."""
        seed = tuple(self.fit.provenance["key"])
        return generator(seed, self.name, self.fit.process.stream_name, *names)

    def work(self, mode: int) -> float:
        """About how many products a pass costs for each row and draw."""
        clusters, tries = np.quantile(self.fit.samples["num_clusters"], 0.97) + 1, 1.0
        if self.proposals is not None:
            tries += self.proposals.used[:, 0].mean() * (_CANDIDATES[mode] - 1)
        factoring = self.width * (4 + min(self.units.x.shape[1], (2 * self.width) ** 0.5))
        return float(tries * (clusters + 2) * (self.width + 60) + factoring)

    def with_room[T](self, compute: Callable[[], T]) -> T:
        """`compute()`, begun again with more slots for as long as it runs out of them."""
        while True:
            with contextlib.suppress(Overflow):
                return compute()
            self.capacity *= 2
            vars(self).pop("log_factors", None)

    @functools.cached_property
    def log_factors(self) -> np.ndarray:
        """log V(n, K), from K = 1."""
        drawn = self.fit.samples.get("concentration")
        return log_factors(self.fit.process, self.n, self.capacity + 1, drawn)

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """What each row's log density lacks in a pass: the base measure, and the data's units.

        A rounded cell counts by its probability over its width, and so compares with an exact one.
        """
        family, codes, units = self.fit.family, self.fit._codes, self.units
        slopes = family.log_slopes(codes)
        if units.latent is not None:
            widths = rounding_steps(family, codes)
            per_width = np.log(units.scale / np.where(widths > 0, widths, 1))
            slopes = np.where(units.latent.is_latent, per_width, slopes)
        base = host.log_base(self.family, units.x.T)
        return np.asarray(base + family.log_jacobian(units.scale) + slopes.sum(1))

    def log_joint(self, chain: int, draw: int) -> float:
        """log p(data, labels, latent values) of one draw, with every constant."""
        labels = self.fit.samples["labels"][chain, draw]
        stats = host.cluster_statistics(self.family, self._table(chain, draw).T, labels[None])
        own = host.log_marginal(self.family, stats) + log_cohesions(stats[0], self.sigma)
        return float(own.sum() + self.log_factors[len(own) - 1] + self.offsets.sum())

    def rows(self, order: np.ndarray, chain: int = 0, draw: int = 0) -> Rows:
        """The table in this order, with one draw as the reference."""
        labels = self.fit.samples["labels"][chain, draw][order].astype(np.int32)
        is_first = np.isin(np.arange(self.n), np.unique(labels, return_index=True)[1])
        x, laws = jax.tree.map(lambda a: a[order], (self._table(chain, draw), self.proposals))
        strata = self.fit.stratification
        codes = None if strata is None else strata.codes[order].astype(np.int32)
        return jax.tree.map(self._padded, Rows(x, laws, labels, is_first, codes))

    def lanes(self, order: np.ndarray, chain: np.ndarray, draw: np.ndarray) -> Lanes:
        """These draws, `LANES` of them, with their rows in this order."""
        labels = self.fit.samples["labels"][chain, draw].astype(np.int32)
        counts = labels.max(1) + 1
        cells: tuple[np.ndarray, ...] = ()
        if self.proposals is None:
            sums = host.cluster_statistics(self.family, self.units.x.T, labels)
        else:
            tables = np.concatenate(list(map(self._table, chain, draw)))
            apart = (labels + (counts.cumsum() - counts)[:, None]).reshape(1, -1)
            sums = host.cluster_statistics(self.family, tables.T, apart)
            cells = self.proposals.placed(self._cells(chain, draw))
        stats = np.zeros((self.capacity, self.width, LANES))
        stats.transpose(2, 0, 1)[np.arange(self.capacity) < counts[:, None]] = sums.T
        owners = np.full((self.capacity, LANES), FREE, np.int32)
        labels, *own = (self._padded(a[order]) for a in (labels.T, *cells))
        prior = self._log_opening(chain, draw), self._franchise(order, chain, draw)
        fields: list[Any] = [labels, stats, owners, *prior, *own]
        return Lanes(*fields)

    def visit(
        self, mode: int, rows: Rows, lanes: Lanes, span: range, words: np.ndarray, effort: int = 1
    ) -> tuple[Lanes, Weighed]:
        """One pass over the rows in `span`, and what it found for them.

        `effort` multiplies the candidates for latent cells.
        """
        stopping.check()
        plan = np.array([self.n, span.start, span.stop, mode, effort * _CANDIDATES[mode]], np.int32)
        lanes, found = conditionals.visit_rows(self.family, self.sigma, rows, lanes, words, plan)
        if found.overflow.any():
            raise Overflow
        own = slice(span.start, span.stop)
        return lanes, Weighed(found.log_density[own], found.log_chance[own], found.overflow)

    def _log_opening(self, chain: np.ndarray, draw: np.ndarray) -> np.ndarray:
        process = self.fit.process  # where its factors are not known, the draws stand in
        if getattr(process, "concentration", 1) is None or self.fit.stratification is not None:
            alpha = self.fit.samples["concentration"][chain, draw * self.fit.stride]
            counts = np.arange(self.capacity + 1)[:, None]
            return np.log(Seating(alpha.astype(float), self.sigma).opening(counts))
        return np.tile(np.append(0, np.diff(self.log_factors))[:, None], LANES)

    def _franchise(self, order: np.ndarray, chain: np.ndarray, draw: np.ndarray) -> Any:
        if (strata := self.fit.stratification) is None:
            return None
        samples, codes = self.fit.samples, strata.codes[order]
        labels, opens = (samples[name][chain, draw].T[order] for name in ("labels", OPENS_TABLE))
        gamma, alpha = (
            samples[name][chain, draw * self.fit.stride]
            for name in ("concentration", "stratum_concentration")
        )
        rng = self.generator("tables", int(chain[0]), int(draw[0]))
        counts, tables, takes = without_each_row(
            codes, labels, opens, (gamma, alpha), self.capacity, rng
        )
        scale = alpha / (tables.sum(0) - takes + gamma)
        total = strata.sizes[codes, None] - 1 + alpha
        by_row = scale, 1 + scale * takes, np.log(scale * gamma), np.log(total)
        return Franchise(counts, tables, *map(self._padded, by_row))

    def _cells(self, chain: Any, draw: Any) -> np.ndarray:
        columns = self.fit._latent_cells[1]
        values = self.fit.samples[CELLS][chain, draw]
        return np.asarray((values - self.units.shift[columns]) / self.units.scale[columns])

    def _table(self, chain: int, draw: int) -> np.ndarray:
        x = np.array(self.units.x, np.float64)
        if self.proposals is not None:
            x[self.fit._latent_cells] = self._cells(chain, draw)
        return x

    def _padded(self, array: np.ndarray) -> np.ndarray:
        return array.take(np.arange(device.round_up(self.n, 128)), 0, mode="clip")


def spread(num_chains: int, draws: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The chain and the draw of up to `most` draws: the same evenly spaced ones of each chain."""
    chains = min(num_chains, most)
    step = -(-len(draws) // max(most // chains, 1))
    chain, draw = np.meshgrid(np.arange(chains), draws[::-step][::-1], indexing="ij")
    return chain.ravel(), draw.ravel()


def random_words(rng: np.random.Generator) -> np.ndarray:
    """The words of a stream for one pass."""
    return rng.integers(2**32, size=(2, LANES), dtype=np.uint32)
