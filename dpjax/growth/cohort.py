"""A long table of visits, checked."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dpjax.core import checks
from dpjax.growth.covariates import MOST_COVARIATES, Coding
from dpjax.growth.visits import Visits

if TYPE_CHECKING:
    from pandas import Series

MOST_VISITS = 20_000_000


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Measured visits in the user's units, sorted by subject and time."""

    subjects: np.ndarray  #: the sorted ids
    index: np.ndarray  #: each visit's subject
    time: np.ndarray
    value: np.ndarray
    covariates: np.ndarray  #: (visits, q)
    coding: Coding  #: how those follow from the user's columns
    names: tuple[str, str, str]  #: of the user's columns of ids, times and values
    num_missing: int  #: rows that had no measurement
    num_unmeasured: int  #: subjects that had none at all

    @property
    def covariate_names(self) -> tuple[str, ...]:
        """The names of the effects."""
        return self.coding.names

    @property
    def plain_covariates(self) -> np.ndarray:
        """`covariates`, without the columns for velocities."""
        return self.covariates[:, : len(self.coding.plain_names)]

    def on_velocities(self, columns: list[str], times: Any) -> Self:
        """With these covariates changing the velocities in segments that start at `times`."""
        for column in columns:
            own = [self.covariate_names.index(name) for name in self.coding.names_of(column)]
            changes = np.diff(self.covariates[:, own], axis=0).any(1) & (np.diff(self.index) == 0)
            if changes.any():
                raise ValueError(
                    f"velocity covariate {column!r} changes within subject "
                    f"{str(self.subjects[self.index[changes.argmax()]])!r}; it must be constant"
                )
        coding = self.coding.on_velocities(columns, self.covariates, times)
        checks.count("the number of covariates", len(coding.names), 0, MOST_COVARIATES)
        design = coding.design(self.covariates, self.time)
        return dataclasses.replace(self, covariates=design, coding=coding)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Each subject's number of visits."""
        return np.bincount(self.index)

    @property
    def ends(self) -> tuple[np.ndarray, np.ndarray]:
        """The times of each subject's first visit, and of its last."""
        after = np.cumsum(self.counts)
        return self.time[after - self.counts], self.time[after - 1]

    def named(self, subject: Any) -> str:
        """An id with its column's name. One that was read as 7.0 is 7."""
        is_float = self.subjects.dtype.kind == "f"
        return f"{self.names[0]} {str(subject).removesuffix('.0') if is_float else subject}"

    def in_order(self, values: Any) -> Any:
        """One value for each subject: by id if `values` are keyed so, and otherwise as they are."""
        import pandas

        if not hasattr(values, "keys"):
            return values
        keys = pandas.Index(list(values.keys())).astype(str)
        if self.subjects.dtype.kind != "U":  # 7, 7.0 and "7" are one id
            keys = pandas.to_numeric(keys, errors="coerce")
        absent = self.subjects[~pandas.Index(self.subjects).isin(keys)]
        if len(absent) and (isinstance(values, dict) or getattr(values.keys(), "name", None)):
            raise ValueError(
                f"values has no subject {str(absent[0])!r}; give NaN for a subject that has no "
                "value, as a Series's reindex(fit.subjects) does"
            )
        if len(absent):
            return values
        if keys[keys.isin(self.subjects)].has_duplicates:
            raise ValueError("values must have one entry for each subject, but an id repeats")
        by_id = dict(zip(keys, (value for _, value in values.items()), strict=True))
        return [by_id[subject] for subject in self.subjects.tolist()]

    def means(self, values: np.ndarray) -> np.ndarray:
        """Each subject's mean of per-visit `values`."""
        sums = np.add.reduceat(values, np.cumsum(self.counts) - self.counts)
        return (sums.T / self.counts).T


def sortable_ids(ids: "Series", needed: Any = True) -> np.ndarray:
    """The ids that are there, as numbers if they all are, and else as text."""
    if len(unnamed := np.flatnonzero(ids.isna() & needed)):
        raise ValueError(f"subject is missing at row {unnamed[0]} (rows count from 0)")
    known = ids.dropna().infer_objects()
    return np.asarray(
        known.to_numpy() if known.dtype.kind in "iuf" else known.to_numpy().astype(str)
    )


def read_cohort(visits: Visits) -> Cohort:
    """Check long-format columns, and leave out the rows whose value is missing."""
    import pandas

    subject, time, value, covariates = visits[:4]
    columns = {"subject": subject, "time": time, "value": value}
    for name, column in columns.items():
        if np.ndim(column) != 1:
            raise ValueError(f"{name} must be one column, got shape {np.shape(column)}")
    lengths = {name: len(column) for name, column in columns.items()}
    lengths |= {f"covariate {name}": len(cells) for name, cells in covariates.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns must have equal lengths, got {lengths}")
    checks.count("the number of rows", len(value), 1, MOST_VISITS)
    measured = ~np.asarray(pandas.isna(checks.as_table(value, "value")[0][:, 0]))
    if not measured.any():
        raise ValueError("every value is missing")

    def numbers(column: Any, name: str) -> np.ndarray:
        cells = checks.as_table(column, name)[0]
        if cells.dtype.kind in "mM":
            raise ValueError(f"{name} must be numbers, such as age in days; got {cells.dtype}")
        cells = cells.astype(object) if cells.dtype.kind == "U" else cells
        return checks.numeric(np.where(measured[:, None], cells, 0), (name,), name)[measured, 0]

    times, values = numbers(time, "time"), numbers(value, "value")
    coding = Coding.of(covariates, measured)
    checks.count("the number of covariates", len(coding.names), 0, MOST_COVARIATES)
    design = coding.plain(covariates, measured)
    ids = pandas.Series(
        list(subject) if isinstance(subject, (list, tuple)) else np.asarray(subject)
    )
    everyone = sortable_ids(ids, measured)
    subjects, index = np.unique(everyone[measured[ids.notna()]], return_inverse=True)
    order = np.lexsort((*design.T, values, times, index))
    return Cohort(
        subjects,
        index[order],
        times[order],
        values[order],
        design[order],
        coding,
        visits.names,
        int((~measured).sum()),
        len(np.unique(everyone)) - len(subjects),
    )
