"""What the plots share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

INK, FAINT = "#1f5f99", "#c9ccd1"
#: Ten strong colours and then their pale forms, with grey last, since it marks stray rows.
PALETTE = colormaps["tab20"](np.r_[0:14:2, 16, 18, 1:14:2, 17, 19, 14, 15])
_MOST_TICKS = 20
_LEGEND_ROW = 0.18  #: in inches


def axes(ax: Axes | None, x: object = "", y: object = "") -> Axes:
    """`ax` or new axes, with labels that are plain text whatever they hold."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def log_axes(ax: Axes | None, grid: Any, y: str) -> Axes:
    """`axes` with these concentrations along a logarithmic x axis, in plain numbers."""
    ax, ratio = axes(ax, "concentration", y), max(grid) / min(grid)
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if ratio > 50 else (1, 2, 5), numticks=6))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    return ax


def colour(group: Any) -> Any:
    """The colour of a group, or of each in an array."""
    return PALETTE[np.asarray(group) % len(PALETTE)]


def shades(count: int) -> Any:
    """Colours from light to dark, for the levels of a column."""
    return colormaps["bone_r"](np.linspace(0.2, 0.8, count))


def short(text: str, most: int) -> str:
    """On one line, and without its middle if it has more than `most` characters."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most - most // 3 - 1]}…{text[-(most // 3) :]}"


def legend(ax: Axes, keys: Sequence[Any], names: Sequence[str], *, most_columns: int = 3) -> None:
    """A legend of plain text, in room that is made for it above the data."""
    if not keys:
        return
    names = [short(name, 36) for name in names]
    width, height = np.divide(ax.bbox.size, ax.figure.dpi)
    columns = int(np.clip(width // (0.065 * max(map(len, names)) + 0.3), 1, most_columns))
    columns = 2 if columns == 3 and len(keys) == 4 else columns
    low, high = ax.get_ylim()
    room = min(_LEGEND_ROW * (0.4 + -(-len(keys) // columns)) / height, 0.5)
    ax.set_ylim(low, low + (high - low) / (1 - room))
    spacing: Any = {"handlelength": 1, "handletextpad": 0.4, "columnspacing": 1, "borderpad": 0}
    box = ax.legend(
        keys, names, frameon=False, fontsize="small", ncols=columns, loc="upper center", **spacing
    )
    for text in box.get_texts():
        text.set_parse_math(False)


def name_levels(axis: Any, levels: Sequence[str]) -> None:
    """Put the names of levels at 0, 1, ..., unless there are too many."""
    if 0 < len(levels) <= _MOST_TICKS:
        axis.set_ticks(range(len(levels)), levels, parse_math=False)


def position(fit: Any, column: int | str) -> int:
    """Where a mixture's column is, from its name or its position."""
    names = fit.columns or ()
    if column not in (*names, *range(fit.data.shape[1])):
        raise ValueError(f"the fit has no column {column!r}")
    return names.index(column) if isinstance(column, str) else int(column)


def some(n: int, most: int) -> np.ndarray:
    """At most `most` of `n` indices, the same every time."""
    return np.sort(np.random.default_rng(0).permutation(n)[:most])


def draw_band(ax: Axes, x: np.ndarray, band: Any, color: Any, label: str | None = None) -> None:
    """A line with its shaded interval."""
    ax.fill_between(x, band[1], band[2], color=color, alpha=0.22, linewidth=0)
    ax.plot(x, band[0], color=color, label=label)
