"""Numbers, lists and tables as people read them: in a notebook, a report or a terminal."""

import html
import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame


_NOTEBOOK_ROWS = 40
_PROSE = 32  #: a column with a text of more characters is set as prose


def format_cell(value: Any) -> str:
    """A value as a table shows it."""
    if not isinstance(value, (float, np.floating)):
        return str(value)
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"


def rounded(value: float, spread: float) -> str:
    """`value` to the second digit of `spread`, so that numbers of one kind are rounded alike.

    >>> rounded(3.14159, 0.5), rounded(1e6 + 0.25, 3), rounded(-0.001, 20), rounded(2.5e-9, 1e-9)
    ('3.14', '1,000,000.2', '0', '2.5e-09')
    """
    if not (0 < spread < math.inf and math.isfinite(value)):
        return format_cell(float(value))
    places = 1 - math.floor(math.log10(spread))
    if places > 6 or abs(value) >= 1e12:
        return f"{round(float(value), places):.12g}"
    return f"{value:z,.{max(places, 0)}f}"


def with_range(middle: float, low: float, high: float, spread: float | None = None) -> str:
    """Such as "1.2 (0.8 to 1.9)", rounded by `spread`, or else by the width of the range."""
    words = [rounded(own, high - low if spread is None else spread) for own in (middle, low, high)]
    return "" if np.isnan(middle) else "{} ({} to {})".format(*words)


def percent(share: float) -> str:
    """A share, which only reads as none or all if it is.

    >>> percent(0.5), percent(0.003), percent(0.9996), percent(1)
    ('50%', '0.3%', '>99.9%', '100%')
    """
    if 0 < (gap := min(share, 1 - share)) < 0.0005:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return "" if np.isnan(share) else f"{share:.{int(0 < gap < 0.01)}%}"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def in_prose(items: Sequence[Any], most: int = 8) -> str:
    """Such as "a, b and c", or "a, b and 5 more"."""
    words = [*map(str, items[:most]), *[f"{len(items) - most:,} more"] * (len(items) > most)]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def html_table(table: "DataFrame", most: int) -> str:
    """The first `most` rows, with all text escaped."""
    rows = [list(map(format_cell, row)) for row in table.head(most).itertuples(index=False)]
    styles = [_style([row[j] for row in rows]) for j in range(table.shape[1])]

    def line(tag: str, cells: Iterable[Any]) -> str:
        each = zip(styles, map(_escaped, cells), strict=True)
        return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for style, text in each)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    cut = f"<p><small>The first {most:,} of {len(table):,} rows.</small></p>" * (len(table) > most)
    return f"<table><thead>{line('th', table.columns)}</thead><tbody>{body}</tbody></table>{cut}"


def in_notebook(
    heading: str,
    findings: Iterable[str],
    cautions: Iterable[str] = (),
    tables: Mapping[str, "DataFrame"] = {},
    notes: Iterable[str] = (),
) -> str:
    """HTML that keeps the notebook's own fonts and colours."""
    marked = 'style="border-left: 4px solid #d49a00; padding-left: 0.6em"'
    parts = [
        f"<p><b>{_escaped(heading)}</b></p>",
        *(f"<p>{_escaped(text)}</p>" for text in findings),
        *(f"<p {marked}>{_escaped(text)}</p>" for text in cautions),
        *(
            f"<p><i>{_escaped(title)}</i></p>{html_table(table, _NOTEBOOK_ROWS)}"
            for title, table in tables.items()
        ),
        *(f"<p><small>{_escaped(text)}</small></p>" for text in notes),
    ]
    # These classes keep MathJax from reading a name such as "$ spent" as mathematics.
    return '<div class="tex2jax_ignore mathjax_ignore">\n{}\n</div>'.format("\n".join(parts))


def or_plain[T](show: Callable[[T], str], result: T) -> str | None:
    """For `_repr_html_`: silent, and None on a failure, so that the notebook shows the `repr`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return show(result)
    except Exception:
        return None


def _style(cells: list[str]) -> str:
    """Words stand at the left, and long texts may take several lines."""
    if 2 * sum(cell[:1].isalpha() for cell in cells) <= len(cells):
        return ""
    wrapped = "; white-space: normal; min-width: 16em" * (max(map(len, cells)) > _PROSE)
    return f' style="text-align: left{wrapped}"'


def _escaped(text: Any) -> str:
    """JupyterLab looks for mathematics within each element, so a dollar sign gets its own."""
    return html.escape(str(text)).replace("$", "<span>$</span>")
