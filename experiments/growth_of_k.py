"""The number of clusters: simulated, exact, and approximated by α log(1 + n / α)."""

import numpy as np

import dpjax
from experiments import study


def main() -> None:
    options = study.parser("growth_of_k", __doc__).parse_args()
    table = study.run(options, "growth_of_k").table
    figure, ((counts, ratios),) = study.figure(1, 2, (11, 4), sharex=True)
    n = np.geomspace(10, 1e9, 60).round()
    for i, (alpha, rows) in enumerate(table.groupby("concentration")):
        exact, color = dpjax.expected_num_clusters(alpha, n), f"C{i}"
        counts.loglog(n, exact, color=color, label=f"α = {alpha:g}")
        counts.plot(rows["num_draws"], rows["num_clusters_mean"], "o", color=color)
        ratios.plot(n, alpha * np.log1p(n / alpha) / exact, "--", color=color)
        ratios.plot(
            rows["num_draws"],
            rows["num_clusters_mean"] / rows["exact_num_clusters"],
            "o",
            color=color,
        )
    counts.set(xlabel="draws n", ylabel="mean K", title="Exact (lines) and simulated (points)")
    ratios.set(
        xlabel="draws n",
        ylabel="ratio to the exact mean",
        title="Simulated (points) and α log(1 + n/α) (dashes)",
    )
    counts.legend(frameon=False)
    errors = (table["num_clusters_mean"] - table["exact_num_clusters"]) / table["num_clusters_mcse"]
    print(f"The largest of {len(table)} errors is {errors.abs().max():.1f} standard errors")
    study.save(figure, options)


if __name__ == "__main__":
    main()
