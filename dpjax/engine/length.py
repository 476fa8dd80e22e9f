"""How much to sample, and whether that was enough."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

from dpjax.core import checks
from dpjax.core.wording import option
from dpjax.results import diagnostics
from dpjax.results.fit import Fit


class Budget(Protocol):
    """How a default length adapts to the draws, where the caller sets no length and no target."""

    def begun(self, usual: "Length", max_samples: int | None) -> "Length":
        """The first stretch, in place of the `usual` length. It has the budget for this run."""

    def longer(self, done: int, fits: Sequence[Fit]) -> int | None:
        """As `Length.longer`."""


@dataclasses.dataclass(frozen=True)
class Length:
    """How much to sample. What is None is chosen from the problem."""

    num_chains: int | None = None
    num_warmup: int | None = None
    num_samples: int | None = None
    target_ess: float | None = None  #: double the draws until every scalar has this bulk ESS ...
    target_rhat: float | None = None  #: ... and at most this R-hat ...
    max_samples: int | None = None  #: ... or each chain has this many
    budget: Budget | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Self:
        """Take the options that say how much to sample out of `options`."""
        names = [own.name for own in dataclasses.fields(cls) if own.name != "budget"]
        return cls(**{name: options.pop(name, None) for name in names})

    def within(self, budget: Budget) -> Self:
        """The same length, which adapts within `budget`."""
        return dataclasses.replace(self, budget=budget)

    def without_budget(self) -> Self:
        """The same length, which only its targets can extend."""
        return dataclasses.replace(self, budget=None)

    @property
    def likely_sweeps(self) -> float:
        """Of a completed length. Where it adapts, the geometric mean of the fewest and the most."""
        assert self.num_samples and self.max_samples
        most = self.max_samples if self.target_rhat or self.budget else self.num_samples
        return (self.num_warmup or 0) + (self.num_samples * most) ** 0.5

    def completed(self, default: "Length") -> "Length":
        """Checked, with the gaps filled. A given `num_samples` turns the default targets off."""
        if default.budget and self.num_samples is self.target_ess is self.target_rhat is None:
            usual = Length(self.num_chains, self.num_warmup).completed(default.without_budget())
            most = self.max_samples
            most = most if most is None else checks.count("max_samples", most, 1, 10**9)
            return default.budget.begun(usual, most)
        if self.num_samples is not None:
            default = dataclasses.replace(default, target_ess=None, target_rhat=None)
        given = {name: value for name, value in vars(self).items() if value is not None}
        merged: dict[str, Any] = vars(default) | given | {"budget": None}
        for name, least in (("num_chains", 1), ("num_warmup", 0), ("num_samples", 1)):
            merged[name] = checks.count(name, merged[name], least, 10**8)
        for name in ("target_ess", "target_rhat"):
            merged[name] = merged[name] and checks.positive_number(name, merged[name])
        if merged["target_rhat"] and merged["target_rhat"] <= 1:
            raise ValueError(
                f"{option('target_rhat')} must be above 1, got {merged['target_rhat']}"
            )
        if merged["target_ess"] and not merged["target_rhat"]:
            merged["target_rhat"] = diagnostics.RHAT_LIMIT
        most = merged["max_samples"] or 16 * merged["num_samples"]
        merged["max_samples"] = checks.count("max_samples", most, merged["num_samples"], 10**9)
        return Length(**merged)

    def is_met_by(self, fit: Fit) -> bool:
        """Whether every scalar of `fit` meets the targets. One that never varied shows nothing."""
        if fit.approximate or not (self.target_ess or self.target_rhat):
            return True
        least, most = self.target_ess or 0, self.target_rhat or np.inf
        known = [(rhat, ess) for rhat, ess in fit.convergence.values() if not np.isnan(ess)]
        return bool(known) and not any(rhat > most or ess < least for rhat, ess in known)

    def longer(self, done: int, fits: Sequence[Fit]) -> int | None:
        """How many draws to go on to, after `done` gave these fits. None is the end."""
        if self.budget:
            return self.budget.longer(done, fits)
        assert self.max_samples
        if done >= self.max_samples or all(map(self.is_met_by, fits)):
            return None
        return min(2 * done, self.max_samples)

    def problems(self, fits: Sequence[Fit]) -> list[str]:
        """What speaks against relying on a fit or the fits of a sweep, and what to do."""
        found = []
        for fit in fits:
            own, alpha = fit.problems(), fit.process.stream_name
            if not own and not self.is_met_by(fit):
                own = [
                    f"The target ESS or R-hat is not met; {option('max_samples')} is the budget."
                ]
            found += [f"At concentration {alpha:g}: {text}" if fits[1:] else text for text in own]
        return found
