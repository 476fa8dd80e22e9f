"""Plots of where a mixture's groups lie, and how they differ."""

from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from dpjax.families.regression import LinearRegression
from dpjax.mixture import profiles
from dpjax.mixture.fit import MixtureFit
from dpjax.mixture.profiles import Profile, column_name, level_names
from dpjax.partitions.groups import count_groups
from dpjax.plots import style
from dpjax.plots.projection import discriminants

_MOST_ROWS, _OF_EACH_GROUP = 5_000, 30
_MOST_CELLS = 10**7
_HALO = [patheffects.withStroke(linewidth=3, foreground="white")]
_MOST_IN_LEGEND, _MOST_NUMBERED, _MOST_BOXES, _MOST_LEVELS = 12, 60, 20, 8


def clusters(
    fit: MixtureFit,
    ax: Axes | None = None,
    *,
    columns: tuple[Any, Any] | None = None,
    loss: str | None = None,
) -> Axes:
    """The rows as points, coloured by group, with a legend. Stray rows are grey crosses.

    A table of two columns is drawn as it is, and a regression as its response against the most
    relevant covariate. A wider table is projected on the plane that best separates the groups
    (Fisher's discriminants), and each axis names the columns that go most with it. That plane is
    chosen for these groups, so it shows them at their best; `fit.certainty()` says how sure they
    are. Of a long table, about 5,000 rows are drawn, with some from every group.

    Args:
        fit: a mixture of two or more columns.
        ax: where to draw; by default a new figure.
        columns: two columns to draw as they are, by name or position. Where both are Gaussian,
            an ellipse holds 95% of each group.
        loss: draw the groups of ``fit.partition(loss=loss)``.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> dpjax.plots.clusters(fit).get_xlabel()
    'eruptions'
    >>> plt.close()
    """
    if (d := fit.data.shape[1]) < 2:
        raise ValueError("a plot of clusters needs two columns; use density for one")
    partition = fit.partition(loss=loss)
    sizes, rows = np.bincount(partition), _shown_rows(partition, min(_MOST_ROWS, _MOST_CELLS // d))
    count, labels = count_groups(sizes), partition[rows]
    if columns is None and isinstance(fit.family, LinearRegression):
        columns = next(j for j in profiles.by_relevance(fit) if j < d - 1), d - 1
    if columns is None and d > 2:
        ax, points = _projected(fit, ax, rows, labels, count or len(sizes))
    else:
        if len(pair := [style.position(fit, own) for own in columns or (0, 1)]) != 2:
            raise ValueError(f"columns must name two columns, got {columns!r:.60}")
        ax, points = _as_they_are(fit, ax, rows, pair)
        if not isinstance(fit.family, LinearRegression):
            _draw_ellipses(fit, ax, pair, count, loss)
        elif pair == [0, 1] and d == 2:
            _draw_lines(fit, ax, count, loss)
    _scatter(ax, points, labels, sizes)
    return ax


def differences(
    fit: MixtureFit, ax: Axes | None = None, *, column: int | str | None = None
) -> Axes:
    """One column, group by group, for up to 20 groups.

    Numbers get box plots: the median, the quartiles, and whiskers to 5% and 95%. The grey line is
    the median of all rows. Categories and ordinal levels get bars of their shares.

    Args:
        fit: a mixture.
        ax: where to draw; by default a new figure.
        column: a name or a position; by default the one that `fit.relevance()` puts first.

    Returns:
        The axes.

    >>> import dpjax, jax, matplotlib.pyplot as plt
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> dpjax.plots.differences(fit, column="waiting").get_title()
    'waiting'
    >>> plt.close()
    """
    first = next(iter(profiles.by_relevance(fit)), 0) if column is None else column
    profile = Profile.of(fit, style.position(fit, first))
    groups = profile.groups[:_MOST_BOXES]
    ax = style.axes(ax, "group", "share of the group" * bool(profile.levels))
    ax.set_title(style.short(profile.name, 40), parse_math=False, fontsize="medium")
    (_draw_shares if profile.levels else _draw_boxes)(ax, profile, groups)
    ticks = range(0, len(groups), 1 + (len(groups) > 12))
    ax.set_xticks(ticks, list(map(str, ticks)))
    ax.set_xlim(-0.6, max(len(groups), 1) - 0.4)
    return ax


def _draw_boxes(ax: Axes, profile: Profile, groups: list[np.ndarray]) -> None:
    ax.axhline(*profiles.quantiles(profile.whole, [0.5]), color=style.FAINT, linewidth=1, zorder=0)
    for g, own in enumerate(groups):
        low, first, median, third, high = profiles.quantiles(own, (0.05, 0.25, 0.5, 0.75, 0.95))
        ax.plot([g, g], [low, high], color=style.colour(g), linewidth=1.2)
        ax.fill_between([g - 0.3, g + 0.3], first, third, color=style.colour(g))
        ax.plot([g - 0.3, g + 0.3], [median] * 2, color="black", solid_capstyle="butt")


def _draw_shares(ax: Axes, profile: Profile, groups: list[np.ndarray]) -> None:
    """Levels are in shades of grey and blue, since colours stand for groups. Rare ones are one."""
    levels = profile.levels
    table = np.reshape([profiles.shares(own, len(levels)) for own in groups], (-1, len(levels))).T
    if len(levels) > _MOST_LEVELS:
        common = np.argsort(-profiles.shares(profile.whole, len(levels)))[: _MOST_LEVELS - 1]
        levels, table = [levels[k] for k in sorted(common)] + ["others"], table[sorted(common)]
        table = np.vstack([table, 1 - table.sum(0)])
    colours, bottoms = style.shades(len(levels)), table.cumsum(0) - table
    for own, bottom, colour in zip(table, bottoms, colours, strict=True):
        ax.bar(range(len(groups)), own, 0.7, bottom, color=colour, edgecolor="white", linewidth=0.5)
    ax.set_ylim(0, 1)
    ax.set_yticks([0, 0.5, 1], ["0", "50%", "100%"])
    style.legend(ax, [Patch(color=colour) for colour in colours], levels, most_columns=4)


def _shown_rows(partition: np.ndarray, most: int) -> np.ndarray:
    """A sample in random order, so that no group hides another, with the first few of each."""
    rows = np.random.default_rng(0).permutation(len(partition))
    order = np.argsort(partition[rows], kind="stable")
    ordered = partition[rows][order]
    early = order[np.arange(len(rows)) - ordered.searchsorted(ordered) < _OF_EACH_GROUP]
    return rows[np.union1d(np.arange(min(most, len(rows))), early[:most])]


def _as_they_are(
    fit: MixtureFit, ax: Axes | None, rows: np.ndarray, pair: list[int]
) -> tuple[Axes, np.ndarray]:
    ax = style.axes(ax, *(column_name(fit, j) for j in pair))
    points = fit._codes[rows][:, pair].T
    for axis, j, own in zip((ax.xaxis, ax.yaxis), pair, points, strict=True):
        if levels := level_names(fit, j):  # spread out, or the rows would hide each other
            own += np.random.default_rng(j).uniform(-0.2, 0.2, len(own))
            style.name_levels(axis, levels)
    return ax, points


def _projected(
    fit: MixtureFit, ax: Axes | None, rows: np.ndarray, labels: np.ndarray, count: int
) -> tuple[Axes, np.ndarray]:
    names, traits = _traits(profiles.leading(fit), rows)
    points = discriminants(
        traits if fit._positions is None else fit._positions[rows], labels, count
    )
    titles = []
    for k, axis in enumerate(points.T):
        r = _correlations(axis[labels < count], traits[labels < count])
        top = [j for j in np.argsort(-abs(r))[:2] if abs(r[j]) > 0.3]
        axis *= (sign := np.sign(r[top[0]]) if top else 1)
        words = ", ".join(f"{'+' if sign * r[j] > 0 else '−'} {names[j]}" for j in top)
        kind = f"discriminant {k + 1}" if k < count - 1 else f"principal component {k + 2 - count}"
        titles.append(f"{kind}\n{words}".strip())
    if 2 * len(np.unique(points, axis=0)) < len(points):  # as where all columns are categories
        points += np.random.default_rng(0).uniform(-0.15, 0.15, points.shape)
    return style.axes(ax, *titles), points.T


def _traits(columns: list[Profile], rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The columns as numbers, with an indicator for each level. A gap is at the mean."""
    names, parts = [], [np.zeros((len(rows), 0))]
    for own in columns:
        values = own.values[rows, None]
        codes = range(len(own.levels) == 2, len(own.levels))
        part = values == np.array(codes) if own.levels else values
        mean = np.where(np.isnan(values), 0, part).sum(0) / max(np.isfinite(values).sum(), 1)
        parts.append(np.where(np.isnan(values), mean, part))
        name = style.short(own.name, 22)
        names += [f"{name} = {style.short(own.levels[k], 12)}" for k in codes] or [name]
    return names, np.hstack(parts)


@np.errstate(all="ignore")
def _correlations(axis: np.ndarray, traits: np.ndarray) -> np.ndarray:
    products = (axis - axis.mean()) @ (traits - traits.mean(0)) / len(axis)
    return np.nan_to_num(products / axis.std() / traits.std(0), posinf=0, neginf=0)


def _scatter(ax: Axes, points: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> None:
    """Stray rows that are far out stand at the edge, so that they do not crush the groups."""
    count, seen = count_groups(sizes), np.isfinite(points).all(0)
    points, labels = points[:, seen], labels[seen]
    stray, size = labels >= count, float(np.clip(5_000 / max(len(labels), 1), 4, 16))
    x, y = points[:, ~stray]
    ax.scatter(x, y, c=style.colour(labels[~stray]), s=size, linewidths=0, alpha=0.8)
    shown = range(min(count, _MOST_IN_LEGEND) * (count <= len(style.PALETTE)))
    keys: list[Any] = [
        Line2D([], [], color=style.colour(g), marker="o", linestyle="") for g in shown
    ]
    names = [f"group {g} ({sizes[g]:,})" for g in shown]
    if stray.any():
        inner = points[:, ~stray] if (~stray).sum() > 1 else points
        low, high = inner.min(1, keepdims=True), inner.max(1, keepdims=True)
        reach = np.where(high > low, (high - low) / 3, np.inf)
        near = points[:, stray].clip(low - reach, high + reach)
        keys.append(ax.scatter(near[0], near[1], color="grey", marker="x", s=16, linewidths=0.8))
        edge = ", far ones at the edge" * bool((near != points[:, stray]).any())
        names.append(f"stray ({sizes[count:].sum():,}){edge}")
    for g in np.intersect1d(labels, range(min(count, _MOST_NUMBERED) * (count > 4))):
        x, y = np.median(points[:, labels == g], 1)
        ax.text(x, y, str(g), ha="center", va="center", weight="bold", path_effects=_HALO)
    style.legend(ax, keys, names)


def _draw_lines(fit: MixtureFit, ax: Axes, count: int, loss: str | None) -> None:
    """Each group's regression line, over the range of its members."""
    partition = fit.partition(loss=loss)
    for group, draws in enumerate(fit.group_draws(loss=loss)[:count]):
        x = np.quantile(fit.data[partition == group, 0], [0, 1])
        y = draws["intercept"].mean() + draws["slopes"].mean() * x
        ax.plot(x, y, color=style.colour(group), path_effects=_HALO)


def _draw_ellipses(
    fit: MixtureFit, ax: Axes, pair: list[int], count: int, loss: str | None
) -> None:
    """Where both columns are Gaussian. Bounds bend the ellipses."""
    normal = list(fit.family.subscripts("mean", range(fit.data.shape[1])))
    if len(set(pair) & set(normal)) < 2 or any(map(fit.family.levels_of, pair)):
        return
    angle, own = np.linspace(0, 2 * np.pi, 100), [normal.index(j) for j in pair]
    circle = np.sqrt(-2 * np.log(0.05)) * np.stack([np.cos(angle), np.sin(angle)])
    for group, draws in enumerate(fit.group_draws(loss=loss)[:count]):
        if "mean" not in draws or np.median(draws["size"]) < 3:
            continue
        if "covariance" in draws:
            covariance = draws["covariance"].mean(0)[np.ix_(own, own)]
        else:
            covariance = np.diag(draws["variance"].mean(0)[own])
        line = np.zeros((len(angle), fit.data.shape[1]))
        line[:, pair] = draws["mean"].mean(0)[own] + (np.linalg.cholesky(covariance) @ circle).T
        ax.plot(*fit.family.from_line(line)[:, pair].T, color=style.colour(group), linewidth=1)
