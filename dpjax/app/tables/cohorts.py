"""The cohort that a config names: a long or a wide table of visits, or a simulation."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas

from dpjax.app.configs.config import Column, Data
from dpjax.app.tables import cells
from dpjax.app.tables.sources import Loaded, path_of, table_of
from dpjax.app.tables.table import Table, listed
from dpjax.core.random import generator
from dpjax.core.wording import option
from dpjax.growth.simulate import simulate_growth
from dpjax.growth.visits import Visits, are_dates
from dpjax.results.comparison import MOST_CATEGORIES


def visits(data: Data, folder: Path, seed: tuple[int, ...]) -> Loaded:
    """Subject, time, value, the covariates and those on velocities, in that order.

    The identifiers are the columns to compare, by subject.
    """
    if data.simulate and data.name is None and data.path is None:
        key = jax.random.key(generator(seed, "cohort", data.simulate).integers(2**31))
        cohort = simulate_growth(key, data.simulate, knots=data.knots)
        columns = {"subject": cohort.subject, "time": cohort.time, "value": cohort.value}
        notes = ["The cohorts are simulated from the design of Chin et al."]
        return Loaded(pandas.DataFrame(columns), notes, truth=cohort.labels)
    table = table_of(data, folder)
    # The default positions count from after any row names.
    skip = sum(table.is_id(j) and table.body[j].is_unique for j in table.body.columns[:-3][:2])

    def find(role: str) -> list[int]:
        found = table.find_all([getattr(data, role)])
        return [j + skip * (role not in data.model_fields_set) for j in found]

    subject, measured = find("subject")[0], find("value")
    listed_times = _listed_times(data.time) if len(measured) > 1 else None
    timed = find("time") if listed_times is None else []
    if len(listed_times or timed) != len(measured):
        raise ValueError(
            f"{option('value')} lists {len(measured)} and {option('time')} "
            f"{len(listed_times or timed)}; a wide table needs a time, or a column of times, for "
            "each column of values"
        )
    changing = table.find_all(data.velocity_covariates) if data.velocity_covariates else []
    roles = [subject, *timed, *measured]
    others = [j for j in table.find_all(data.covariates, roles)[len(roles) :] if j not in changing]
    used = table.find_all([], [*roles, *others, *changing])

    values = table.numbers(measured, missing=True)
    gaps, ids = np.isnan(values).all(1), table.ids(subject, np.isnan(values).all(1))
    times: Any = listed_times or np.column_stack(
        [_times(table, j, np.isnan(own), data) for j, own in zip(timed, values.T, strict=True)]
    )
    birth = None if data.birth is None else table.text(table.find(data.birth), gaps)
    covariates = {str(j): _column(table, j, gaps) for j in others + changing}
    rows = pandas.DataFrame(values, table.body.index.rename("row"))
    long = Visits.of(ids, times, rows, covariates, birth)
    names = [table.name(j) for j in (subject, (timed or measured)[0], measured[0])]
    names[1:] = ["time", "value"] if len(measured) > 1 else names[1:]
    names[1] = names[1] if birth is None else long.names[1]
    found = dict(enumerate(map(np.asarray, [*long[:3], *long.covariates.values()])))
    frame = pandas.DataFrame(found, rows.index.repeat(len(measured)))
    frame = frame.set_axis([*names, *map(table.name, others + changing)], axis=1)
    table.notes.append(f"Used {len(rows):,} rows of {listed(map(table.name, used))}.")
    outcomes = dict(_outcome(table, wanted, ids) for wanted in _each(table, data.compare or []))
    return Loaded(frame, table.notes, outcomes, None, path_of(data, folder), changing=len(changing))


def _listed_times(time: Column) -> list[float] | None:
    """The times of a wide table's columns, if they are given as numbers and not as names."""
    words = [word.strip() for word in str(time).split(",")]
    if all(map(cells.is_number, words)):
        return [float(word.replace("−", "-")) for word in words]
    return None


def _times(table: Table, j: int, missing: np.ndarray, data: Data) -> np.ndarray:
    if data.birth is not None or are_dates(table.text(j, True)[~missing]):
        return table.text(j, missing)
    return table.numbers([j], missing)[:, 0]


def _column(table: Table, j: int, missing: np.ndarray | bool) -> np.ndarray:
    return table.text(j, missing) if table.is_text(j) else table.numbers([j], missing)[:, 0]


def _each(table: Table, wanted: list[Column]) -> list[Column]:
    lists = ([w] if isinstance(w, int) or w in table.names else w.split(",") for w in wanted)
    return [word for words in lists for word in words]


def _outcome(table: Table, wanted: Column, ids: np.ndarray) -> tuple[str, pandas.Series]:
    """A column's one value for each subject; for COLUMN=VALUE, whether it is that one."""
    word = None
    if isinstance(wanted, str) and wanted not in table.names and "=" in wanted:
        wanted, word = (part.strip() for part in wanted.rsplit("=", 1))
    name = table.name(j := table.find(wanted))
    by_subject = pandas.Series(_column(table, j, True)).groupby(ids)
    if (varies := by_subject.nunique() > 1).any():
        raise ValueError(
            f"{option('compare')} needs one value for each subject, but column {name!r} "
            f"changes within subject {str(varies.idxmax())!r}"
        )
    values = by_subject.first()
    if values.isna().all():
        raise ValueError(f"{option('compare')}: column {name!r} is empty")
    if word is None:
        if table.is_text(j) and values.nunique() > MOST_CATEGORIES:
            raise ValueError(
                f"{option('compare')}: column {name!r} has {values.nunique():,} categories, "
                f"above the limit of {MOST_CATEGORIES}"
            )
        return name, values
    same = values == (word if table.is_text(j) else pandas.to_numeric(word, errors="coerce"))
    if not same.any():
        raise ValueError(f"{option('compare')}: no subject has {word!r} in column {name!r}")
    return f"{name}={word}", same.astype(float).where(values.notna())
