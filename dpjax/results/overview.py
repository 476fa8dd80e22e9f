"""What any fit found, in plain words, for a notebook and for the top of a report."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dpjax.partitions.groups import count_groups
from dpjax.results.display import counted, in_notebook, in_prose, percent

if TYPE_CHECKING:
    from pandas import DataFrame

    from dpjax.results.fit import Fit

_MOST_FITS = 10
_SURE = 0.9
_CLEAR, _BLURRED = 0.9, 0.6  #: shares of the rows that are sure of their group


class Overview(NamedTuple):
    """Paragraphs, and tables by their titles."""

    findings: list[str]
    tables: dict[str, "DataFrame"]


def of_groups(fit: "Fit", noun: str = "row") -> Overview:
    """The number of groups, their sizes, and how sure their members are."""
    import pandas

    partition, certainty = fit.partition(), fit.certainty()
    sizes, n = np.bincount(partition), len(partition)
    count, subject = count_groups(sizes), f"The {counted(n, noun)}"
    if not count:
        return Overview([f"{subject} form no groups: each is alone, or with very few others."], {})
    if count == 1:
        text = f"{subject} form{'s' * (n == 1)} 1 group"
    elif count > 8:
        text = f"{subject} fall into {count:,} groups, of {sizes[count - 1]:,} to {sizes[0]:,}"
    else:
        each = in_prose([f"{size:,}" for size in sizes[:count]])
        text = f"{subject} fall into {count} groups, of {each}"
    if stray := int(sizes[count:].sum()):
        text += f", apart from {counted(stray, f'stray {noun}')}"
    if count == 1:
        parts = int(np.median([count_groups(np.bincount(own)) for own in fit.label_draws[:200]]))
        shape = f" It takes about {parts} overlapping clusters, which are not told apart."
        return Overview([f"{text}.{shape * (parts > 1)}"], {})
    sure = float(np.mean(certainty >= _SURE))
    verdict = "The groups overlap" + " a little" * (sure >= _BLURRED)
    text += (
        f". {'Membership is clear' if sure >= _CLEAR else verdict}: {percent(sure)} of the {noun}s "
        f"are in their group with probability {_SURE} or more."
    )
    table = {
        "group": range(count),
        f"{noun}s": [f"{size:,}" for size in sizes[:count]],
        "share": map(percent, sizes[:count] / n),
        "mean certainty": [f"{p:.2f}" for p in (np.bincount(partition, certainty) / sizes)[:count]],
    }
    return Overview([text], {"The groups": pandas.DataFrame(table)})


def cautions(fit: "Fit", problems: list[str]) -> list[str]:
    """`problems`, and what else a reader must know before relying on the groups."""
    found = [*fit.summary().notes[:1]] if fit.approximate else []
    agreement = fit.agreement
    if not (np.isnan(agreement.groups) or agreement.groups_hold):
        found += [str(agreement)] * all(str(agreement) not in text for text in problems)
    return found + problems


def as_html(fit: "Fit") -> str:
    """The finding, the groups and the diagnostics."""
    summary, (findings, tables) = fit.summary(), fit._overview()
    doubts = cautions(fit, fit.problems())
    notes = [note for note in summary.notes if note not in doubts]
    tables = tables | {"Diagnostics": summary.quantities}
    return in_notebook(summary.heading, findings, doubts, tables, notes)


def many_as_html(fits: Sequence["Fit"]) -> str:
    """A line for each of the first few fits. The others' groups could take long to estimate."""
    import pandas

    rows = [
        {
            "data set": index,
            "rows": len(fit.partition()),
            "groups": count_groups(np.bincount(fit.partition())),
            "mean K": fit.samples["num_clusters"].mean(),
            "R-hat": fit.convergence["num_clusters"][0],
            "ESS": fit.convergence["num_clusters"][1],
        }
        for index, fit in enumerate(fits[:_MOST_FITS])
    ]
    means = [fit.samples["num_clusters"].mean() for fit in fits]
    finding = f"The mean number of clusters K goes from {min(means):.3g} to {max(means):.3g}."
    title = f"The first {len(rows)}" if len(rows) < len(fits) else "Each fit"
    heading = f"Mixtures of {counted(len(fits), 'data set')}"
    return in_notebook(heading, [finding], tables={title: pandas.DataFrame(rows)})
