"""Outside variables and columns, set against groups whose members are uncertain."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from dpjax.core import checks

if TYPE_CHECKING:
    from pandas import DataFrame

MOST_CATEGORIES = 50
_REPLICATES = (100, 2_000)  #: the fewest and the most, unless there are more draws
_MOST_BINS, _STRATA, _SIGNIFICANT = 16, 4, 0.01
_MOST_CONTRASTED = 30  #: groups; the later, smaller ones are set against group 0 alone


class Comparison(NamedTuple):
    """The result of `fit.compare`: an outside variable, group by group.

    For text, both tables also have a "category" column, and its share takes the place of the mean.

    Attributes:
        means: a row for each "group", with its "mean" and the interval's "lower" and "upper" ends.
        contrasts: a row for each "group" and "other" group, with the "difference" of their means
            (group less other), its interval, and the "probability" that it is positive.

    >>> import dpjax, jax
    >>> data = dpjax.datasets.load("faithful")
    >>> fit = dpjax.fit_mixture(jax.random.key(0), data)
    >>> means, contrasts = fit.compare(data["eruptions"].shift(-1))  # the next eruption's length
    >>> bool(contrasts["lower"][0] > 0)  # it is longer after a short one, which is in group 1
    True
    """

    means: "DataFrame"
    contrasts: "DataFrame"


def compare(
    draws: np.ndarray,
    count: int,
    values: Any,
    level: float,
    corrected: bool = True,
    follow_up: np.ndarray | None = None,
) -> Comparison:
    """`values` by group, over (draw, n) labels of `count` groups. Missing values are left out.

    `follow_up` is how much was seen of each row, where that varies.
    """
    import pandas

    tails = checks.level(level)
    if np.shape(values) != draws.shape[1:]:
        raise ValueError(f"values must have shape ({draws.shape[1]},), got {np.shape(values)}")
    column = pandas.Series(np.asarray(values, object)).infer_objects()
    known, column = column.notna().to_numpy(), column.dropna().infer_objects()
    if not len(column):
        raise ValueError("every one of the values is missing")
    owns: list[dict[str, Any]]
    if column.dtype.kind in "biuf":
        numbers, owns = checks.finite("values", column), [{}]
        bins = _binned(numbers, int(np.clip(len(numbers) ** 0.5 / 2, 2, _MOST_BINS)))
        variables = np.zeros(len(numbers), int)
    else:
        names, bins = np.unique(column.astype(str).to_numpy(), return_inverse=True)
        checks.count("the number of categories in values", len(names), 1, MOST_CATEGORIES)
        numbers, owns, variables = np.ones(len(bins)), [{"category": n} for n in names], bins
    rng = np.random.default_rng(0)
    replicates = max(len(draws), int(np.clip(4e7 // len(bins), *_REPLICATES)))
    labels: Iterator[np.ndarray] = itertools.cycle(draws := draws.compress(known, 1))
    if corrected:
        strata = np.zeros_like(bins) if follow_up is None else _strata(follow_up[known], bins)
        labels = itertools.islice(
            _informed(rng, draws, count, bins, strata), replicates // 10, None
        )
    found = [_means(rng, next(labels), count, numbers, variables) for _ in range(replicates)]
    pairs = [(a, b) for a in range(count) for b in range(a if a < _MOST_CONTRASTED else 1)]
    means, contrasts = [], []
    for own, (plain, noisy) in zip(owns, np.stack(found, -1), strict=True):
        for a in range(count):
            means.append(own | {"group": a} | _interval("mean", plain[a], noisy[a], tails))
        for a, b in pairs:
            gaps = noisy[a] - noisy[b]
            gap = _interval("difference", plain[a] - plain[b], gaps, tails)
            chance = (gaps > 0).sum() / max(np.isfinite(gaps).sum(), 1)
            contrasts.append(own | {"group": a, "other": b} | gap | {"probability": chance})
    return Comparison(pandas.DataFrame(means), pandas.DataFrame(contrasts))


def _informed(
    rng: np.random.Generator, draws: np.ndarray, count: int, bins: np.ndarray, strata: np.ndarray
) -> Iterator[np.ndarray]:
    """Labels that heed the variable too, if it depends on the data only through the true groups.

    Labels drawn without it put rows into groups whose values they do not share, which shrinks
    differences. Here each group has its own law on the variable's `bins` in each stratum, under
    Jeffreys's weight of prior. Laws and labels are drawn in turn, with `draws` as the proposals.
    """
    table, labels = _cross_table(strata, bins)[:, None], draws[0].astype(int)
    shape = len(table), count, table.shape[-1]
    prior = table / table.sum(-1, keepdims=True) * shape[-1] / 2
    while True:
        cells = (strata * count + labels) * shape[-1] + bins
        counts = np.bincount(cells, minlength=np.prod(shape)).reshape(shape)
        laws = rng.standard_gamma(counts + prior)
        laws /= laws.sum(-1, keepdims=True)
        other = draws[rng.integers(len(draws))]
        moves = rng.random(len(bins)) * laws.take(cells) < laws[strata, other, bins]
        yield (labels := np.where(moves, other, labels))


def _strata(follow_up: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Quarters of follow-up if the variable goes with it, and otherwise one stratum.

    Death, for one, ends the visits, so the surest members of every group are its survivors. Over
    all rows at once that would be read as a difference between the groups.
    """
    table = _cross_table(strata := _binned(follow_up, _STRATA), bins)
    expected = np.outer(table.sum(1), table.sum(0)) / len(bins)
    df, distance = np.subtract(table.shape, 1).prod(), ((table - expected) ** 2 / expected).sum()
    return strata if df and chdtrc(df, distance) < _SIGNIFICANT else np.zeros_like(bins)


def _cross_table(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    return table


def _means(
    rng: np.random.Generator,
    labels: np.ndarray,
    count: int,
    numbers: np.ndarray,
    variables: np.ndarray,
) -> np.ndarray:
    """(variable, 2, group) means: of the members, and of the populations that they come from.

    Each row has its number in one variable, and 0 in the rest. The second means are a Bayesian
    bootstrap (Rubin 1981) with one more member from anywhere, so that a group whose few members
    happen to agree is not taken to be certain.
    """
    n, extra = len(labels), rng.integers(len(labels), size=count)
    labels, numbers = np.append(labels, np.arange(count)), np.append(numbers, numbers[extra])
    cells, found = np.append(variables, variables[extra]) * count + labels, []
    for weights in (np.arange(n + count) < n, rng.standard_exponential(n + count)):
        totals = np.bincount(cells, weights * numbers, (variables.max() + 1) * count)
        found.append(totals.reshape(-1, count) / np.bincount(labels, weights).clip(1e-300))
    return np.where(np.bincount(labels) > 1, np.stack(found, 1), np.nan)


def _binned(values: np.ndarray, most: int) -> np.ndarray:
    """Each value's bin, among at most `most` of about equal count. None of them is empty."""
    if len(np.unique(values)) > most:
        values = np.searchsorted(np.quantile(values, np.arange(1, most) / most), values)
    return np.asarray(np.unique(values, return_inverse=True)[1])


def _interval(name: str, plain: np.ndarray, noisy: np.ndarray, tails: Any) -> dict[str, float]:
    there = np.isfinite(plain)
    found = (
        (plain[there].mean(), *np.quantile(noisy[there], tails)) if there.any() else [np.nan] * 3
    )
    return dict(zip((name, "lower", "upper"), found, strict=True))


def relevance(draws: np.ndarray, data: np.ndarray) -> np.ndarray:
    """For each column, the share of the groups' entropy that knowing it removes.

    Columns are cut into bins of equal count, and the bias of few rows is taken off (Miller 1955).
    """
    shares, count = np.zeros(data.shape[1]), int(draws.max()) + 1
    for j, column in enumerate(data.T):
        seen = ~np.isnan(column)
        most = int(np.clip(seen.sum() ** 0.5, 2, 64))
        bins = _binned(column[seen], most)
        cells = bins * count + draws[:, seen]
        tables = np.stack([np.bincount(own, minlength=most * count) for own in cells])
        tables = tables.reshape(len(draws), most, count)
        groups = _entropy(tables.sum(1))
        shared = groups + _entropy(tables.sum(2)) - _entropy(tables.reshape(len(draws), -1))
        shares[j] = shared / groups if groups > 1e-12 else 0
    return shares.clip(0, 1)


def _entropy(counts: np.ndarray) -> float:
    """The mean over draws of the entropy of (draw, cell) counts."""
    n = np.maximum(counts.sum(1), 1)
    plain = np.log(n) - xlogy(counts, counts).sum(1) / n
    return float((plain + ((counts > 0).sum(1) - 1).clip(0) / (2 * n)).mean())
