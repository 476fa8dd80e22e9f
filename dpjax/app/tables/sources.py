"""The data that a config names: built in, in a file, or simulated."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas

from dpjax import datasets
from dpjax.app.configs.config import Column, Data
from dpjax.app.tables.cells import shown
from dpjax.app.tables.reading import read_table
from dpjax.app.tables.table import Table, listed
from dpjax.core.wording import option

#: What a model takes: numbers in every cell, or with gaps; only text; or each column as it is.
Cells = Literal["complete", "numbers", "text", "mixed"]


@dataclasses.dataclass
class Loaded:
    """Data ready for a model, with what the outputs need to know about it."""

    values: Any
    notes: list[str]
    identifiers: dict[str, Any] = dataclasses.field(default_factory=dict)
    truth: np.ndarray | None = None
    path: Path | None = None
    header: Table | None = None  #: the file's table without its rows, and ...
    used: list[int] = dataclasses.field(default_factory=list)  #: ... where the values lie in it
    changing: int = 0  #: how many of a cohort's last columns are covariates on velocities
    strata: pandas.Series | None = None  #: each row's, under the name of their column

    def by_position(self, name: str, given: dict[str, Any] | None) -> dict[int, Any]:
        """An option whose keys are columns of the file, by their positions among the values."""
        assert self.header is not None
        found = {self.header.find(column): value for column, value in (given or {}).items()}
        if unused := [self.header.name(j) for j in found if j not in self.used]:
            raise ValueError(
                f"{option(name)} names the column {unused[0]!r}, which is not used; "
                f"list it in {option('columns')}"
            )
        return {self.used.index(j): value for j, value in found.items()}

    @property
    def digest(self) -> str:
        """The SHA-256 of the values as read, so that saving a file another way changes nothing."""
        hashed = pandas.util.hash_pandas_object(self.values, index=False).to_numpy()
        if self.strata is not None:
            hashed = np.append(hashed, pandas.util.hash_pandas_object(self.strata, index=False))
        return hashlib.sha256(hashed.astype("<u8").tobytes() + b"v" * self.changing).hexdigest()


def table_of(data: Data, folder: Path, key: str = "data") -> Table:
    """The built-in or stored table that `data` names."""
    if data.simulate or (data.name is None) == (data.path is None):
        raise ValueError(f"config key {key!r} needs one of name or path")
    if data.name is not None:
        table = Table.of_frame(datasets.load(data.name), data.name)
        table.notes.append(datasets.CREDITS[data.name])
        return table
    return read_table(path_of(data, folder), data)


def path_of(data: Data, folder: Path) -> Any:
    return None if data.path is None else folder / Path(data.path).expanduser()


def rows(
    data: Data,
    folder: Path,
    cells: Cells = "complete",
    key: str = "data",
    strata: Column | None = None,
) -> Loaded:
    """The columns that a mixture or an urn uses, and any column of `strata`."""
    table = table_of(data, folder, key)
    aside = [] if strata is None else [table.find(strata)]
    if data.columns is not None:
        if not (used := [j for j in table.find_all(data.columns) if j not in aside]):
            raise ValueError(f"{option('columns')} must name a column other than the strata")
    else:
        used = table.measurements(text_too=cells == "text", or_text=cells == "mixed", aside=aside)
    words = [j for j in used if cells == "text" or (cells == "mixed" and table.is_text(j))]
    found = {j: table.text(j, missing=True) for j in words}
    if numeric := [j for j in used if j not in found]:
        found |= dict(zip(numeric, table.numbers(numeric, cells != "complete").T, strict=True))
    others = {table.name(j): shown(c).to_numpy() for j, c in table.body.drop(columns=used).items()}
    frame = pandas.DataFrame({j: found[j] for j in used}).set_axis(
        list(map(table.name, used)), axis=1
    )
    table.notes.append(f"Used {len(frame):,} rows of {listed(frame)}.")
    header = dataclasses.replace(table, body=table.body[:0])
    found_strata = _strata(table, *aside) if aside else None
    path = path_of(data, folder)
    return Loaded(frame, table.notes, others, None, path, header, used, strata=found_strata)


def _strata(table: Table, column: int) -> pandas.Series:
    """Whole numbers or text, as ids are read. Every row must have one."""
    names = table.ids(column, np.zeros(len(table.body), bool))
    strata = pandas.Series(names, name=table.name(column)).infer_objects()
    table.notes.append(f"The strata are the {strata.nunique():,} values of {strata.name}.")
    return strata
