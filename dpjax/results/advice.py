"""What a warning says: the symptom, which results hold, and the remedy for the cause."""

from collections.abc import Mapping

import numpy as np

from dpjax.core.wording import option
from dpjax.results.agreement import Agreement
from dpjax.results.diagnostics import RHAT_LIMIT, shortfall

FEWEST_DRAWS = 200  #: in each chain, to tell anything but that there are too few
_STUCK = 16  #: how many times longer the chains would have to be, at the least
_RISING = 0.75  #: the share of the chains


def disagreement(rhats: Mapping[str, float], agreement: Agreement | None) -> str:
    """The symptom, and which results it touches. `rhats` has those that are too high."""
    if not rhats:
        return f"The chains disagree, although every R-hat is low. {agreement}"
    high = ", ".join(f"{rhat:.2f} for {name}" for name, rhat in rhats.items())
    text = f"The chains disagree: R-hat is {high}, and should be at most {RHAT_LIMIT}."
    if agreement is None:
        return text
    names = ", ".join(name for name in rhats if name != "log_joint")
    doubted = [f"the posterior of {names}"] * bool(names)
    doubted += ["small differences between models"] * ("log_joint" in rhats)
    return f"{text} {agreement} Do not rely on {', or on '.join(doubted)}."


def remedy(
    rhats: Mapping[str, float],
    trace: np.ndarray,
    agreement: Agreement | None,
    num_warmup: int,
    for_modes: str | None,
) -> str:
    """For chains that still climb, that stay in different modes, or that are only slow.

    `trace` is the (chain, draw) log joint, or K. `for_modes` is the model's own advice, if any.
    """
    draws, factor = trace.shape[1], shortfall(max(rhats.values(), default=np.inf))
    if agreement is None:
        return (
            f"Run longer, with more warm-up and {option('num_samples', 4 * draws)} or "
            f"{option('target_ess', 400)}, before you rely on these figures."
        )
    if _is_drifting(trace):
        warmup = option("num_warmup", 2 * (num_warmup + draws))
        return f"The chains were still drifting from their starts; use {warmup}."
    if for_modes and factor > _STUCK:
        stuck = "The chains stay in different modes, which a longer run seldom mends."
        return stuck if agreement.holds else f"{stuck} {for_modes}"
    longer = option("num_samples", draws * int(np.ceil(1.5 * min(factor, _STUCK))))
    need = ", if you need that" * agreement.holds
    return f"The chains move slowly. Run longer, with {longer}{need}."


def _is_drifting(trace: np.ndarray) -> bool:
    """Whether most chains' halves differ in one direction, by more than their later spread."""
    early, late = np.array_split(trace.astype(np.float64), 2, 1)
    steps = late.mean(1) - early.mean(1)
    is_shared = (np.sign(steps) == np.sign(np.median(steps))).mean() >= _RISING
    return bool(is_shared and abs(np.median(steps)) > np.median(late.std(1)))
