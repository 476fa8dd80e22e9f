"""A growth fit's outside variables and outliers, as tables and in words."""

from typing import Any

import numpy as np
import pandas

from dpjax.growth.fit import GrowthFit
from dpjax.partitions.groups import count_groups
from dpjax.results.display import with_range

_MOST_TOLD = 6


def comparisons(fit: GrowthFit, outcomes: dict[str, Any]) -> dict[str, pandas.DataFrame]:
    """The means and the contrasts of variables that are given by subject, by their files' names."""
    found = {name: _compared(fit, values) for name, values in outcomes.items()}
    tables = {}
    for part, file in enumerate(("compare.csv", "contrasts.csv") if found else ()):
        table = pandas.concat([own[part].assign(variable=name) for name, own in found.items()])
        first = [name for name in ("variable", "category") if name in table]
        tables[file] = table[[*first, *table.columns.drop(first)]].replace(
            {"category": {np.nan: ""}}
        )
    return tables


def by_group(fit: GrowthFit, means: pandas.DataFrame) -> pandas.DataFrame:
    """compare.csv with variables against groups."""
    means = _of_groups(fit, means)
    cells = [with_range(*row) for row in means[["mean", "lower", "upper"]].to_numpy()]
    table = means.assign(cell=cells).pivot_table("cell", "variable", "group", "first", sort=False)
    return table.add_prefix("group ").reset_index()


def in_words(fit: GrowthFit, contrasts: pandas.DataFrame) -> list[str]:
    """For each variable of contrasts.csv, the pair of groups that differ most surely."""
    found, contrasts = [], _of_groups(fit, contrasts.assign(name=contrasts["variable"]))
    for name, own in contrasts.dropna(subset="difference").groupby("name", sort=False):
        widths = (own["upper"] - own["lower"]).clip(1e-300)
        top = own.iloc[np.argmax((own["difference"].abs() / widths).round(6))]
        if top["lower"] <= 0 <= top["upper"]:
            found.append(f"No two groups differ clearly in {name}.")
            continue
        gap = with_range(abs(top["difference"]), *sorted(top[["lower", "upper"]].abs()))
        high, low = top[["group", "other"][:: 1 if top["difference"] > 0 else -1]]
        among = f", the clearest of {len(own)} comparisons" * (len(own) > 1)
        is_share = "=" in top["variable"] and abs(top["difference"]) <= 1
        found.append(
            f"The {'share with' if is_share else 'mean of'} {top['variable']} is higher in group "
            f"{high} than in group {low} by {gap}{among}."
        )
    return found[:_MOST_TOLD]


def _of_groups(fit: GrowthFit, table: pandas.DataFrame) -> pandas.DataFrame:
    """Without stray subjects, and with any category in the variable's name."""
    table = table[table["group"] < max(count_groups(np.bincount(fit.partition())), 1)]
    if "category" not in table:
        return table
    words = table["category"].fillna("").map(lambda level: f" = {level}" * bool(level))
    return table.assign(variable=table["variable"] + words.astype(str))


def _compared(fit: GrowthFit, values: Any) -> list[pandas.DataFrame]:
    """`compare`, beside what the members have as they were drawn."""
    (means, contrasts), plain = fit.compare(values), fit.compare(values, corrected=False)
    return [
        means.assign(uncorrected=plain.means["mean"]),
        contrasts.assign(uncorrected=plain.contrasts["difference"]),
    ]
