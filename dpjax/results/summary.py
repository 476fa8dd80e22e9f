"""A fit in brief."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING

import numpy as np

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
        return len(self.group_sizes)

    @property
    def headline(self) -> str:
        """The point estimate's groups, with K beside them."""
        sizes = ", ".join(f"{size:,}" for size in self.group_sizes[:12])
        k = self.table.loc["num_clusters"]
        return (
            f"{self.num_groups} group{'s' * (self.num_groups != 1)} in the point estimate, of "
            f"size {sizes}{', ...' * (self.num_groups > 12)}. The number of occupied clusters K, "
            f"which also counts tiny and passing ones, has mean {k['mean']:.2f}."
        )

    def __repr__(self) -> str:
        words = [textwrap.fill(text, 100) for text in (self.headline, self.heading, *self.notes)]
        table = self.table.to_string(float_format="{:.5g}".format, na_rep="-")
        return "\n".join([*words[:2], "", table, "", *words[2:]]).rstrip()
