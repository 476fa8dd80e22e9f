"""The figure of docs/sweeps.md: a density, and K and the evidence along a sweep of galaxies."""

import jax
import numpy as np

import dpjax
from experiments import study


def main() -> None:
    options = study.parser("galaxies", __doc__).parse_args()
    grid, data = np.geomspace(0.1, 10, 9), dpjax.datasets.load("galaxies")
    sweep = dpjax.sweep_mixture(jax.random.key(0), data, grid)
    figure, (axes,) = study.figure(1, 3, (13, 3.6))
    dpjax.plots.density(sweep[4], axes[0]).set_xlabel("velocity in km/s")
    dpjax.plots.clusters_by_concentration(sweep, axes[1])
    dpjax.plots.evidence(sweep, axes[2]).set_ylabel("log evidence")
    options.out.mkdir(parents=True, exist_ok=True)
    study.save(figure, options)


if __name__ == "__main__":
    main()
