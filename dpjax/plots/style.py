"""What the plots share."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

INK, FAINT = "#1f5f99", "#c9ccd1"
_PALETTE = to_rgba_array([f"C{i}" for i in range(10)])


def axes(ax: Axes | None, x: object = "", y: object = "") -> Axes:
    """`ax` or new axes, with labels that are plain text whatever they hold."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_xlabel(str(x), parse_math=False)
    ax.set_ylabel(str(y), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def colour(group: Any) -> Any:
    """The colour of a group, or of each in an array."""
    return _PALETTE[np.asarray(group) % len(_PALETTE)]


def some(n: int, most: int) -> np.ndarray:
    """At most `most` of `n` indices, the same every time."""
    return np.sort(np.random.default_rng(0).permutation(n)[:most])


def draw_band(ax: Axes, x: np.ndarray, band: Any, color: Any, label: str | None = None) -> None:
    """A line with its shaded interval."""
    ax.fill_between(x, band[1], band[2], color=color, alpha=0.22, linewidth=0)
    ax.plot(x, band[0], color=color, label=label)
