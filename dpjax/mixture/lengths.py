"""How long a mixture's chains run by default, given about how many products a sweep costs.

They begin with a quarter of the usual draws, and double them until the diagnostics pass. The budget
is counted in products, not on the clock, so a key always gives the same draws.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from dpjax.engine.length import Length
from dpjax.results import diagnostics
from dpjax.results.advice import FEWEST_DRAWS
from dpjax.results.fit import Fit

_TARGETS = Length(target_ess=400, target_rhat=diagnostics.RHAT_LIMIT)
_LONGEST = 16  #: times the usual draws
_MOST_DRAWS = 2**21  #: over all chains
_HOPELESS = 4  #: budgets, which R-hat says are needed
_MANY_ROWS = 2_500  #: from here on, K need not settle once the groups and the density have


def collapsed_length(num_chains: int, work: float) -> Length:
    """For the collapsed sampler."""
    samples = int(np.clip(1.2e8 / work // 100 * 100, 200, 1_000))
    usual = Length(num_chains, min(samples // 2, 200), samples)
    return usual.within(Minute(usual, sweeps=4e8 / work, clusters=9))


def slice_length(num_chains: int, work: float) -> Length:
    """For the slice sampler."""
    samples = int(np.clip(2e9 / work // 100 * 100, 100, 4_000))
    usual = Length(num_chains, max(samples // 4, 100), samples)
    return usual.within(Minute(usual, sweeps=1e10 / work, clusters=14))


@dataclasses.dataclass(frozen=True)
class Minute:
    """About a minute on two cores, or the usual length where that takes longer."""

    usual: Length
    sweeps: float  #: of the usual chains, which that pays for ...
    clusters: int  #: ... with up to this many clusters; more cost in proportion
    max_samples: int | None = None  #: the caller's own budget, in place of all that

    def begun(self, usual: Length, max_samples: int | None) -> Length:
        assert usual.num_chains and usual.num_samples and self.usual.num_chains
        sweeps = self.sweeps * min(self.usual.num_chains / usual.num_chains, 1)
        first = min(max(usual.num_samples // 4, FEWEST_DRAWS), usual.num_samples)
        length = dataclasses.replace(usual, num_samples=min(first, max_samples or first))
        return length.within(Minute(usual, sweeps, self.clusters, max_samples))

    def longer(self, done: int, fits: Sequence[Fit]) -> int | None:
        assert self.usual.num_samples
        usual, most = self.usual.num_samples, self._most(fits)
        if done < usual:  # a sweep pools its draws, and a K that has not varied yet may do so
            if len(fits) > 1:
                wanted = usual
            else:
                is_done = np.ptp(fits[0].samples["num_clusters"]) and _passes(fits[0])
                wanted = done if is_done else min(2 * done, usual)
        else:
            is_worth = 1.2 * done <= most and any(self._may_gain(fit, most / done) for fit in fits)
            wanted = 2 * done if is_worth else done
        return min(wanted, most) if min(wanted, most) > done else None

    def _most(self, fits: Sequence[Fit]) -> int:
        """The draws that the budget allows. The fits of a sweep share it."""
        chains, warmup, usual = self.usual.num_chains, self.usual.num_warmup, self.usual.num_samples
        assert chains and usual and warmup is not None
        cost = sum(max(fit.samples["num_clusters"].max() / self.clusters, 1) for fit in fits)
        most = min(self.sweeps / cost - warmup, _LONGEST * usual, _MOST_DRAWS / chains / len(fits))
        return self.max_samples or max(int(most) // 100 * 100, usual)

    def _may_gain(self, fit: Fit, room: float) -> bool:
        """Whether it fails, and might pass with `room` times as many draws."""
        rhats = [rhat for rhat, ess in fit.convergence.values() if not np.isnan(ess)]
        if not rhats or _passes(fit):
            return False
        if self.max_samples:
            return True
        if diagnostics.shortfall(max(rhats)) > _HOPELESS * room:
            return False
        return fit.samples["labels"].shape[2] < _MANY_ROWS or not fit.agreement.holds


def _passes(fit: Fit) -> bool:
    return _TARGETS.is_met_by(fit) and not fit.hides_modes
