"""The Vellore cohort with three random knots, under the default prior and the paper's."""

from pathlib import Path

import dpjax
from experiments import study


def main() -> None:
    parser = study.parser("vellore", __doc__)
    parser.add_argument("data", type=Path, help="rotavirus.csv, as Chin et al. published it")
    options = parser.parse_args()
    results = study.run(options, "vellore", data={"path": str(options.data.resolve())})
    figure, axes = study.figure(2, 3, (14, 8))
    for row, record, fit in zip(axes, results.records, (results[0], results[1]), strict=True):
        print(f"\nPrior {record['axes']['prior']}: {fit.summary()}")
        dpjax.plots.trajectories(fit, row[0], most=0).set(
            title=f"prior {record['axes']['prior']}",
            xlabel="age in years",
            ylabel="height-for-age z-score",
        )
        row[0].legend(
            frameon=False,
            fontsize="small",
            ncols=3,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.15),
        )
        dpjax.plots.coclustering(fit, row[1])
        dpjax.plots.trace(fit, row[2])
    study.save(figure, options)


if __name__ == "__main__":
    main()
