"""The numbers by which the parts of a run are compared: absolute evidence, and leave-one-out."""

import hashlib
import string
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas

from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.measures import measure
from dpjax.results.diagnostics import ConvergenceWarning
from dpjax.sweep.result import Sweep

RELATIVE = "relative_log_evidence"
_NOT_THE_MODEL = ("replicate", "seed")


class Scores(NamedTuple):
    """Of one part."""

    columns: pandas.DataFrame  #: with a row for each concentration
    best: int  #: the row with the most evidence, which alone has a leave-one-out sum
    terms: np.ndarray | None  #: of that sum
    scale: str  #: parts that agree in this have densities of the same thing
    doubts: list[str]


def compared(records: Sequence[dict[str, Any]]) -> set[str]:
    """The names of the parts that have a rival: another model of data that are not simulated."""
    fitted = [r for r in records if r["settings"]["kind"] != "urn" and r["true_labels"] is None]
    models: dict[str, set[str]] = {}
    for record in fitted:
        axes = {key: value for key, value in record["axes"].items() if key not in _NOT_THE_MODEL}
        models.setdefault(record["data_sha256"], set()).add(repr(axes))
    return {record["name"] for record in fitted if len(models[record["data_sha256"]]) > 1}


def scores_of(result: Any, rows: pandas.DataFrame) -> Scores:
    """Of a fit or a sweep with these rows of the summary. What it cannot give is NaN."""
    is_sweep, doubts = isinstance(result, Sweep), []
    fits = result.fits if is_sweep else (result,)
    names = ["log_evidence", "log_evidence_mcse", "loo", "loo_mcse"]
    values, terms = np.full((len(fits), 4), np.nan), None

    def attempt(compute: Callable[[], Any]) -> Any:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            try:
                return compute()
            except ValueError as error:
                doubts.append(f"{str(error)[0].upper()}{str(error)[1:]}.")
                return np.nan, np.nan
            finally:
                doubts.extend(str(w.message) for w in caught if w.category is ConvergenceWarning)

    if isinstance(fits[0], MixtureFit) and fits[0].stratification is None:
        evidence = (lambda: result.evidence(absolute=True)) if is_sweep else result.log_evidence
        values[:, :2] = np.transpose(attempt(evidence))
    heights = rows["log_evidence"] if "log_evidence" in rows else values[:, 0]
    best = int(np.nanargmax(heights)) if np.isfinite(heights).any() else len(fits) // 2
    values[best, 2:] = attempt(fits[best].loo)
    if np.isfinite(values[best, 2]):
        terms = fits[best].loo(pointwise=True).value
    columns = pandas.DataFrame(values, columns=names)
    if "log_evidence" in rows:
        columns.insert(0, RELATIVE, rows["log_evidence"])
    known = result.gaps() if is_sweep and not fits[0].approximate else []
    return Scores(columns, best, terms, _scale(fits[0]), [d for d in doubts if d not in known])


def between(scores: dict[str, Scores]) -> dict[str, pandas.DataFrame]:
    """For each part, the columns that depend on the others: its scale, and its gap to the best."""
    scales = list(dict.fromkeys(own.scale for own in scores.values()))
    leaders, found = {}, {}
    for own in sorted(
        (own for own in scores.values() if own.terms is not None),
        key=lambda own: own.columns["loo"].max(),
    ):
        leaders[own.scale] = own.terms
    for name, own in scores.items():
        table = found[name] = pandas.DataFrame(
            np.nan, own.columns.index, ["loo_difference", "loo_difference_se"]
        )
        if own.terms is not None:
            gaps = own.terms - leaders[own.scale]
            table.iloc[own.best] = gaps.sum(), len(gaps) ** 0.5 * gaps.std()
        if len(scales) > 1:
            turn, letter = divmod(scales.index(own.scale), 26)
            table["scale"] = string.ascii_uppercase[letter] * (turn + 1)
    return found


def _scale(fit: Any) -> str:
    if isinstance(fit, MixtureFit):
        return measure(fit.family, fit._codes)
    return hashlib.sha256(np.sort(fit.cohort.value).tobytes()).hexdigest()
