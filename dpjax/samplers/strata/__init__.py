"""What the mixture moves need with strata; `process.strata` has the model.

The state holds each row's cluster's shared weight β. A sweep begins by counting the rows of each
stratum in each cluster and drawing the tables, and nothing in it is drawn for every such pair. So
its cost does not grow with the number of strata. The passes take rows in turn, which suits a CPU.
"""

from dpjax.samplers.strata.halves import parted_weights
from dpjax.samplers.strata.seats import reweighted, seated, unseated
from dpjax.samplers.strata.thinning import kept_moves, pooled_atoms, thinned
from dpjax.samplers.strata.urn import after_move, log_opening, offers

__all__ = [
    "after_move",
    "kept_moves",
    "log_opening",
    "offers",
    "parted_weights",
    "pooled_atoms",
    "reweighted",
    "seated",
    "thinned",
    "unseated",
]
