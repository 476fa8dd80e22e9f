"""The visits of subjects who were not in the fit, checked."""

from typing import Any, NamedTuple

import numpy as np

from dpjax.core import checks
from dpjax.growth.cohort import sortable_ids
from dpjax.growth.covariates import Coding


class Newcomer(NamedTuple):
    """One subject's rows in order of time, with NaN for a missing value."""

    time: np.ndarray
    value: np.ndarray
    plain: np.ndarray  #: its covariates, from `Coding.plain`

    @property
    def measured(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows that have a value."""
        seen = ~np.isnan(self.value)
        return self.time[seen], self.value[seen], self.plain[seen]

    def latest(self, coding: Coding, covariates: Any) -> np.ndarray:
        """Its last covariates; without any visit, the one row that was given."""
        return np.asarray((self.plain if len(self.time) else coding.given(covariates, 1))[-1])


def read(coding: Coding, subject: Any, time: Any, value: Any, covariates: Any) -> list[Newcomer]:
    """One for each id in sorted order, or without a `subject` just one."""
    import pandas

    time = np.atleast_1d(checks.finite("time", time))
    value = np.atleast_1d(np.asarray(value, float))
    ids = np.zeros(time.shape) if subject is None else np.asarray(subject)
    if not time.shape == value.shape == ids.shape or time.ndim != 1:
        shapes = {"time": time.shape, "value": value.shape, "subject": ids.shape}
        given = {name: shapes[name] for name in list(shapes)[: 2 + (subject is not None)]}
        raise ValueError(f"the columns must have equal lengths, got {given}")
    index = np.unique(sortable_ids(pandas.Series(ids)), return_inverse=True)[1]
    if subject is not None and not len(ids):
        raise ValueError("subject is empty")
    checks.finite("value", value[~np.isnan(value)])
    plain, order = coding.given(covariates, len(time)), np.lexsort((time, index))
    rows = np.split(order, np.cumsum(np.bincount(index))[:-1])
    return [Newcomer(time[own], value[own], plain[own]) for own in rows]


def own_times(times: Any, count: int) -> np.ndarray:
    """(subjects, m) times, from those or from m for everyone."""
    found = np.atleast_1d(checks.finite("times", times))
    if found.shape[:-1] not in ((), (count,)):
        raise ValueError(
            f"times must be a list, or a row for each of the {count} subjects; "
            f"got shape {found.shape}"
        )
    return np.broadcast_to(found, (count, found.shape[-1]))
