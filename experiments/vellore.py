"""The Vellore cohort with three random knots, under the default prior and the paper's."""

import time
from pathlib import Path

import jax
import numpy as np

import dpjax
from experiments import study


def fitted(data: Path, prior: str, path: Path, overwrite: bool) -> dpjax.GrowthFit:
    """The fit with the default lengths, which is read from `path` if it is there."""
    if overwrite or not path.exists():
        columns, start = np.loadtxt(data, delimiter=",").T, time.process_time()
        fit = dpjax.fit_growth(jax.random.key(0), *columns, num_knots=3, prior=prior)
        print(f"\nPrior {prior}: {time.process_time() - start:.0f} CPU seconds", flush=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        fit.save(path, overwrite=overwrite)
    return dpjax.load(path)


def main() -> None:
    parser = study.parser("vellore", __doc__)
    parser.add_argument("data", type=Path, help="rotavirus.csv, as Chin et al. published it")
    options = parser.parse_args()
    figure, axes = study.figure(2, 3, (14, 8))
    for row, prior in zip(axes, ("default", "chin2019"), strict=True):
        fit = fitted(options.data, prior, options.out / f"{prior}.nc", options.overwrite)
        print(fit.summary(), fit.groups().round(2).to_string(index=False), sep="\n", flush=True)
        dpjax.plots.trajectories(fit, row[0], most=0).set(
            title=f"prior {prior}", xlabel="age in years", ylabel="height-for-age z-score"
        )
        dpjax.plots.coclustering(fit, row[1])
        dpjax.plots.trace(fit, row[2])
    study.save(figure, options)


if __name__ == "__main__":
    main()
