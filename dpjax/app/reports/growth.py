"""The tables of a growth fit's report, under the user's column names."""

from typing import Any

import numpy as np
import pandas

from dpjax.growth.fit import GrowthFit

_FEWEST_SEEN = 5


def velocities(fit: GrowthFit) -> pandas.DataFrame:
    """`groups()` under plain headings, without the velocities that are mostly the prior's."""
    _, time, value = fit.cohort.names
    headings = {
        "start": f"from {time}",
        "end": f"to {time}",
        "velocity": f"{value} per unit of {time}",
        "lower": "95% lower",
        "upper": "95% upper",
        "observed": "members seen in it",
    }
    table, partition = fit.groups(), fit.partition()
    sure = np.bincount(partition, fit.certainty()) / np.bincount(partition)
    unseen = table["observed"] < np.minimum(_FEWEST_SEEN, table["size"] / 2)
    table.loc[unseen, ["velocity", "lower", "upper"]] = np.nan
    table["mean certainty"] = sure[table["group"]].round(2)
    return table[["group", "size", "mean certainty", "segment", *headings]].rename(columns=headings)


def _compared(fit: GrowthFit, values: Any) -> list[pandas.DataFrame]:
    """`compare`, beside what the members have as they were drawn."""
    (means, contrasts), plain = fit.compare(values), fit.compare(values, corrected=False)
    return [
        means.assign(uncorrected=plain.means["mean"]),
        contrasts.assign(uncorrected=plain.contrasts["difference"]),
    ]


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
