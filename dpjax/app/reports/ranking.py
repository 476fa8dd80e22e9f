"""What the report says and shows about all parts of a run together."""

import re
from typing import Any

import numpy as np
import pandas

from dpjax.app.configs import build
from dpjax.app.reports.figures import draw_ranking
from dpjax.app.reports.sections import Section, Topic, title_of
from dpjax.app.results import Results

_MOST_SCALES = 4  #: that get words and figures
_SCORES = {"log_evidence": "log evidence", "loo": "leave-one-out log density"}
_COLUMNS = r"^(part|scale|concentration|num_groups|log_evidence.*|loo.*)$"


def ranking(results: Results, figures: bool) -> Section | None:
    """The parts side by side, each at its best concentration; None unless there are rivals."""
    records = [record for record in results.records if results.scores(record)]
    if len(records) < 2:
        return None
    section, whole, rows = Section(""), results.tables, []
    for record, label in zip(records, _labels(records), strict=True):
        scores = results.scores(record)
        assert scores is not None
        rows.append({"part": label, **whole[record["name"]].iloc[scores.best]})
        section.warnings += [f"{label}: {text}" for text in scores.doubts]
    table = pandas.DataFrame(rows).filter(regex=_COLUMNS).dropna(axis=1, how="all")
    names = [name for name in _SCORES if name in table]
    if not names:
        return section
    section.topics.append(topic := Topic(""))
    scale = table["scale"] if "scale" in table else pandas.Series("", table.index)
    table = table.loc[np.lexsort([-table[names[0]], scale])]
    for letter, own in list(table.groupby(scale))[:_MOST_SCALES]:
        for name in names:
            if len(scored := own.dropna(subset=name).sort_values(name, ascending=False)) > 1:
                where = f" on scale {letter}" * bool(letter)
                section.findings.append(_verdict(scored, name, where))
                if figures:
                    topic.figures.append(draw_ranking(scored, name, _SCORES[name] + where))
    section.findings += _cautions(records, scale.nunique())
    topic.tables["Each part at its best concentration"] = table
    return section


def _labels(records: list[dict[str, Any]]) -> list[str]:
    """The parts' titles, without the settings that all of them share."""
    words = [re.split(r",? (?=\w+[=:])|(?<=:) ", title_of(record)) for record in records]
    shared = {word for word in set(words[0]).intersection(*words) if "=" in word}
    if len(records[0]["axes"]) == 1:
        shared.add(words[0][0])
    short = [" ".join(word for word in own if word not in shared) for own in words]
    is_plain = all("=" in own for own in short) or len(records[0]["axes"]) > 1
    return short if is_plain and len(set(short)) == len(short) else list(map(title_of, records))


def _verdict(table: pandas.DataFrame, name: str, where: str) -> str:
    first, second = table.iloc[0], table.iloc[1]
    gap, error = first[name] - second[name], np.hypot(first[f"{name}_mcse"], second[f"{name}_mcse"])
    text = (
        f"The highest {_SCORES[name]}{where} is {first[name]:,.1f}, for {first['part']}. Next is "
        f"{second['part']}, lower by {gap:,.2f} ± {error:,.2f}"
    )
    if name == "loo":
        text += f"; with other such data that gap would vary by {second['loo_difference_se']:,.1f}"
        error = np.hypot(error, second["loo_difference_se"])
    return text + ", so the two are not told apart" * bool(gap < 2 * error) + "."


def _cautions(records: list[dict[str, Any]], num_scales: int) -> list[str]:
    mixtures = [own for record in records if (own := record["settings"])["kind"] == "mixture"]
    families = [build.family(own["family"]) for own in mixtures]
    found = {
        "Only parts on one scale can be compared. The scales differ in the data or their units, "
        "in the columns that are modelled, or in which cells count by probability.": num_scales > 1,
        "With standardize, the densities are of the standardised columns.": any(
            own["standardize"] for own in mixtures
        ),
        "A prior that was set from the data has seen them already, which flatters its part beside "
        "one whose prior was given in full.": any(f is None or f.unset() for f in families),
    }
    return [text for text, applies in found.items() if applies]
