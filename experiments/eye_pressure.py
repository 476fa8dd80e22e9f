"""Posterior urns from readings of intraocular pressure, with a fixed and a hierarchical base."""

from pathlib import Path

import numpy as np

from experiments import study


def main() -> None:
    parser = study.parser("eye_pressure", __doc__)
    parser.add_argument(
        "--readings", type=Path, help="a table with one column; else 20 are simulated"
    )
    options = parser.parse_args()
    path, source = options.readings, "your readings"
    if path is None:
        path, source = options.out / "simulated_readings.csv", "20 simulated readings"
        options.out.mkdir(parents=True, exist_ok=True)
        np.savetxt(
            path, np.random.default_rng(0).normal(20, 4, 20), "%.2f", header="pressure", comments=""
        )
    observed = {"path": str(path.resolve())}
    fixed = study.run(options, "eye_pressure", "fixed", observed=observed)[0]
    hierarchical = study.run(
        options, "eye_pressure_hierarchical", "hierarchical", observed=observed
    )

    readings = fixed["observed_data"]["observed"].values
    limits = (min(readings.min() - 2, 5), max(readings.max() + 2, 31))
    figure, axes = study.figure(4, 6, (12, 7.5), sharex=True, sharey=True)
    figure.suptitle(f"Posterior urns from {source} (ticks), in mmHg")
    for row, alpha in enumerate(fixed["urns"]["concentration"].values):
        study.urn_row(
            axes[row], fixed["urns"]["values"][row].values, f"concentration {alpha:g}", limits
        )
    for row, name in enumerate(("prior", "posterior")):
        urns = hierarchical[row]["urns"]
        study.urn_row(axes[2 + row], urns["values"][0].values, f"250; base from {name}", limits)
        sd = (urns["precision"] ** -0.5).mean()
        print(f"From the {name}, the base has mean {urns['loc'].mean():.2f} and sd {sd:.2f}")
    for ax in axes.flat:
        ax.plot(readings, 0 * readings, "|", color="black")
    print(f"These are {source}, with mean {readings.mean():.2f} and sd {readings.std(ddof=1):.2f}")
    study.save(figure, options)


if __name__ == "__main__":
    main()
