"""A fit in brief."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from dpjax.partitions.groups import count_groups
from dpjax.results.display import in_notebook

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclasses.dataclass(frozen=True)
class Summary:
    """A fit in brief. Print it, or take its parts."""

    heading: str
    group_sizes: np.ndarray  #: of the point estimate, largest first
    table: "DataFrame"  #: mean, sd, interval, Monte Carlo error, ESS and R-hat of each scalar
    notes: tuple[str, ...]

    @property
    def num_groups(self) -> int:
        """Stray rows aside."""
        return count_groups(self.group_sizes)

    @property
    def num_stray(self) -> int:
        """The rows that are in groups too small to count."""
        return int(self.group_sizes[self.num_groups :].sum())

    @property
    def headline(self) -> str:
        """The point estimate's groups, with K beside them."""
        count, stray, k = self.num_groups, self.num_stray, self.table.loc["num_clusters"]
        sizes = ", ".join(f"{size:,}" for size in self.group_sizes[: min(count, 12)])
        return (
            f"{count} group{'s' * (count != 1)}"
            + f" and {stray:,} stray row{'s' * (stray > 1)}" * bool(stray)
            + " in the point estimate"
            + f", of size {sizes}{', ...' * (count > 12)}" * bool(count)
            + ". The number of occupied clusters K, which also counts tiny and passing ones and "
            f"the parts of a group, has mean {k['mean']:.2f}."
        )

    @property
    def quantities(self) -> "DataFrame":
        """`table`, with its names as a column, and without a concentration that was given."""
        given = self.table.index.str.endswith("concentration") & (
            self.table["lower"] == self.table["upper"]
        )
        return self.table[~given].rename_axis("quantity").reset_index()

    def _repr_html_(self) -> str:
        tables = {"Diagnostics": self.quantities}
        return in_notebook(self.heading, [self.headline, *self.notes], tables=tables)

    def __repr__(self) -> str:
        words = [textwrap.fill(text, 100) for text in (self.headline, self.heading, *self.notes)]
        table = self.table.to_string(float_format="{:.5g}".format, na_rep="-")
        return "\n".join([*words[:2], "", table, "", *words[2:]]).rstrip()
