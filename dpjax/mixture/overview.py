"""What a mixture found: its groups, and the columns that tell them apart."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from dpjax.core.band import Band
from dpjax.core.wording import option
from dpjax.families.regression import LinearRegression
from dpjax.mixture.profiles import Profile, by_relevance, column_name, leading, quantiles, shares
from dpjax.mixture.strata import Stratification
from dpjax.results.display import in_prose, percent, with_range
from dpjax.results.overview import Overview, of_groups

if TYPE_CHECKING:
    from pandas import DataFrame

    from dpjax.mixture.fit import MixtureFit

SHARES = "Each stratum's share of each group, with 95% intervals"
MOST_GROUPS = 12  #: that stand side by side in a table
_MOST_TRAITS, _MOST_LEVELS, _MOST_WITH_RANGES = 3, 6, 6
_RELEVANT = 0.05


def overview(fit: "MixtureFit") -> Overview:
    """The groups, each with what sets it apart."""
    findings, tables = of_groups(fit)
    if not tables:
        finer = option("num_groups", 2, python="regroup(num_groups=2)")
        hint = f"The strata may still differ within this group; {finer} tries to divide it."
        findings += [hint] * (len(fit.stratum_names or ()) > 1 and fit.grouping is None)
        return Overview(findings, tables)
    (table,), profiles = tables.values(), leading(fit)
    table["what sets it apart"] = [_traits(profiles, group) for group in table["group"]]
    if isinstance(fit.family, LinearRegression):
        response = column_name(fit, fit.data.shape[1] - 1)
        findings.append(f"Each group has its own line for {response}.")
    elif len(relevance := by_relevance(fit)) > 1:
        least = max(_RELEVANT, max(relevance.values()) / 3)
        most = [own.name for own in profiles[:3] if relevance[own.position] >= least]
        idle = [column_name(fit, j) for j, score in relevance.items() if score < _RELEVANT]
        text = f"The groups differ {'most ' * (len(most) < len(relevance))}in {in_prose(most)}"
        text += f", and least in {in_prose(idle[:-3:-1])}" * bool(idle)
        findings.append(f"{text}." if most else "No column alone does much to tell them apart.")
    if (strata := fit.stratification) and len(strata.names) > 1:
        band = Band(*(part[:, : len(table)] for part in kept_proportions(fit)))
        findings.append(_of_strata(strata, band))
        tables[SHARES] = _shares(strata, band)
    return Overview(findings, tables)


def kept_proportions(fit: "MixtureFit", level: float = 0.95, loss: str | None = None) -> Band:
    """`fit.proportions()`, which takes seconds for many strata, computed once. Do not change it."""
    return fit._once(lambda: fit.proportions(level=level, loss=loss), f"shares {level}", loss)


def strata_title(strata: Stratification) -> str:
    """The name of the strata's column, if they had one."""
    return strata.column or "stratum"


def differences(fit: "MixtureFit") -> dict[str, "DataFrame"]:
    """Under its caption, a table of the columns by relevance, against the groups."""
    import pandas

    relevance, profiles = by_relevance(fit), leading(fit)
    rows = [
        (name, f"{relevance[own.position]:.2f}" * (not line), *cells)
        for own in profiles
        for line, (name, cells) in enumerate(_lines(own))
    ]
    count = len(profiles[0].groups)
    groups = [f"group {g}" for g in range(min(count, MOST_GROUPS))]
    caption = (
        f"Medians{' with quartiles' * (count <= _MOST_WITH_RANGES)}, or shares, of the known values"
        + f"; for {len(profiles)} of {len(relevance):,} columns" * (len(profiles) < len(relevance))
        + f"; for the {MOST_GROUPS} largest groups" * (count > MOST_GROUPS)
    )
    return {caption: pandas.DataFrame(rows, columns=["column", "relevance", "all rows", *groups])}


def parameters(fit: "MixtureFit") -> "DataFrame | None":
    """Parameters against groups, such as rates and slopes, that the members' values do not show."""
    plain = {"continuous", "ordinal", "categorical", "constant", "derived"}
    if set(fit.family.kinds(fit.data.shape[1])) <= plain:
        return None
    table = fit.groups()
    table = table[~table["parameter"].str.match(r"size$|(mean|(co)?variance|probabilities)[\[_]")]
    table = table[table["group"] < min(max(fit.summary().num_groups, 1), MOST_GROUPS)]
    cells = [with_range(*row) for row in table[["median", "lower", "upper"]].to_numpy()]
    table = table.assign(cell=cells).pivot_table("cell", "parameter", "group", "first", sort=False)
    return table.add_prefix("group ").reset_index()


def _of_strata(strata: Stratification, band: Band) -> str:
    """The group and the two strata whose intervals lie furthest apart."""
    gaps, title = band.lower.max(0) - band.upper.min(0), strata_title(strata)
    subject = f"The {len(band.mean):,} strata share these groups"
    if gaps.max() <= 0:
        return f"{subject}, and no two of them differ clearly in their proportions."
    g = int(np.argmax(gaps > 0) if len(gaps) == 2 else gaps.argmax())
    ends = [
        f"{_share(band, int(j), g)} in {title} {strata.names[j]}"
        for j in (band.upper[:, g].argmin(), band.lower[:, g].argmax())
    ]
    return f"{subject} in different proportions: group {g} is {ends[0]}, and {ends[1]}."


def _shares(strata: Stratification, band: Band) -> "DataFrame":
    import pandas

    groups = range(min(band.mean.shape[1], MOST_GROUPS))
    rows = [
        [name, f"{size:,}", *(_share(band, j, g, "\n" if groups[5:] else " ") for g in groups)]
        for j, (name, size) in enumerate(zip(strata.names, strata.sizes, strict=True))
    ]
    return pandas.DataFrame(
        rows, columns=[strata_title(strata), "rows", *(f"group {g}" for g in groups)]
    )


def _share(band: Band, stratum: int, group: int, gap: str = " ") -> str:
    mean, lower, upper = (percent(part[stratum, group]) for part in band)
    return f"{mean}{gap}({lower} to {upper})"


def _traits(profiles: list[Profile], group: int) -> str:
    found = sorted(filter(None, (own.trait(group) for own in profiles)), key=lambda t: -t[0])
    return "; ".join(words for _, words in found[:_MOST_TRAITS]) or "no one column"


def _lines(profile: Profile) -> Iterator[tuple[str, list[str]]]:
    """One line for numbers or for two levels; otherwise one for each level that differs most."""
    parts, levels = [profile.whole, *profile.groups[:MOST_GROUPS]], profile.levels
    if not levels:
        ranges = (quantiles(own, (0.5, 0.25, 0.75)).tolist() for own in parts)
        cells = [with_range(median, low, high, profile.spread) for median, low, high in ranges]
        if len(profile.groups) > _MOST_WITH_RANGES:
            cells = [own.partition(" ")[0] for own in cells]
        yield profile.name, [own.replace(" (", "\n(" if parts[4:] else " (") for own in cells]
        return
    table = np.stack([shares(own, len(levels)) for own in parts], 1)
    varied = np.argsort(np.fmin.reduce(table, 1) - np.fmax.reduce(table, 1), kind="stable")
    for k in [1] if len(levels) == 2 else sorted(varied[:_MOST_LEVELS]):
        yield f"{profile.name} = {levels[k]}", list(map(percent, table[k]))
