"""Point estimates of a partition against salso."""

import numpy as np

import dpjax
from experiments.benchmark.tools import (
    isolated,
    r_peer,
    timed,
    vellore,
)


def _estimate(draws: np.ndarray, loss: str) -> tuple[float, np.ndarray]:
    estimate = dpjax.estimate_partition  # imports are not timed, as salso's are not
    return timed(lambda: estimate(draws, loss=loss))


def partitions() -> None:
    """Point estimates from the Vellore label draws."""
    draws = np.loadtxt(vellore("est_grp_label.csv.gz"), int, delimiter=",").T
    for loss in ("vi", "pear", "binder"):
        seconds, found = isolated(_estimate, draws, loss)
        print(
            f"{loss}: expected loss {dpjax.expected_loss(draws, found, loss=loss):.5f} in "
            f"{seconds:.1f} s"
        )
    seconds, found = isolated(r_peer, "salso", draws)
    print(f"salso, vi: expected loss {dpjax.expected_loss(draws, found):.5f} in {seconds:.1f} s")
