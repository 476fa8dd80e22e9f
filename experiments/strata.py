"""Birth weights by hospital, tumour rates by experiment, and cell types by blood sample."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas
from scipy import special

import dpjax
from experiments import study

_LOW_WEIGHT = 2_500  #: grams


def births(path: Path, key: Any, axes: Any) -> None:
    """Each hospital's density, and its chance of a low birth weight."""
    table = pandas.read_csv(path)[["hosp", "weight"]].dropna()
    fit = dpjax.fit_mixture(key, table, strata="hosp", stratum_concentration=dist.LogNormal(1, 2))
    pooled = dpjax.fit_mixture(key, table[["weight"]], method="slice")
    print(fit.summary())
    gains = fit.loo(pointwise=True).value - pooled.loo(pointwise=True).value
    error = gains.std() * len(gains) ** 0.5
    print(f"Leave-one-out gain over pooling: {gains.sum():.1f} ± {error:.1f}")

    by, grid = table.groupby("hosp")["weight"], np.arange(5, 6_000, 10)
    rows = pandas.DataFrame({"births": by.size(), "mean": by.mean()})
    rows["low"] = by.apply(lambda weights: (weights < _LOW_WEIGHT).mean())
    for name in (*fit.stratum_names, None):
        mass = 10 * np.exp(fit.log_density(grid, strata=name))
        rows.loc[name or "new", ["fitted mean", "fitted low"]] = (
            mass @ grid / mass.sum(),
            mass[grid < _LOW_WEIGHT].sum(),
        )
    print(rows.round(3).to_string())
    for name in (rows["mean"].idxmin(), rows["mean"].idxmax()):
        mean, lower, upper = fit.density(grid[::5], strata=name)
        axes[0].plot(grid[::5], mean, label=f"hospital {name}")
        axes[0].fill_between(grid[::5], lower, upper, alpha=0.2)
    axes[0].plot(grid, np.exp(fit.log_density(grid)), "k:", label="a new hospital")
    axes[0].set(xlabel="birth weight (g)", ylabel="density", xlim=(1_000, 5_500), yticks=[])
    axes[0].legend()
    axes[1].scatter(rows["low"], rows["fitted low"], rows["births"] / 4)
    axes[1].axline((0.1, 0.1), slope=1, color="grey", linewidth=0.8)
    axes[1].set(xlabel="share of births under 2,500 g", ylabel="its posterior mean")


def rats(path: Path, key: Any, ax: Any) -> None:
    """Each experiment's tumour rate, given the clusters that it shares with the others."""
    table = pandas.read_csv(path)[["y", "N"]]
    fit, (tumours, animals) = dpjax.fit_mixture(key, table, family=dpjax.Binomial()), table.T.values
    spared = animals - tumours
    one = special.betaln(1 + tumours.sum(), 1 + spared.sum())
    one += np.log(special.comb(animals, tumours)).sum()
    print(fit.summary())
    print(f"Log evidence: {fit.log_evidence().value:.1f}; for one rate {one:.1f}")
    draws = [
        ((1 + np.bincount(z, tumours)) / (2 + np.bincount(z, animals)))[z] for z in fit.label_draws
    ]
    table = table.assign(observed=tumours / animals, fitted=np.mean(draws, 0))
    print(table.iloc[[0, len(table) // 2, -2, -1]].round(3).to_string())
    print(table[["observed", "fitted"]].agg(["min", "max"]).round(3).to_string())
    ax.scatter(table["observed"], table["fitted"], animals)
    ax.axline((0.1, 0.1), slope=1, color="grey", linewidth=0.8)
    ax.set(xlabel="share of rats with a tumour", ylabel="posterior mean of the rate")


def cells(paths: list[Path], key: Any) -> None:
    """The proportions of groups beside those of the gated populations that they mostly hold."""
    table = pandas.concat([pandas.read_csv(path).assign(sample=path.name) for path in paths])
    gates, samples = table.pop("label").to_numpy(), table["sample"].to_numpy()
    fit = dpjax.fit_mixture(key, table, strata="sample")
    print(fit.summary())
    print_cells(fit, gates, samples)


def print_cells(fit: Any, gates: np.ndarray, samples: np.ndarray) -> None:
    """For each sample, its ARI and its table of proportions."""
    groups, shares = fit.partition(), fit.proportions().mean
    counts = pandas.crosstab(gates, groups)
    names = counts.idxmax()  # a group is named after its largest population
    homes = counts.idxmax(axis=1).map(names)  # and a population goes with its largest group
    for index, sample in enumerate(fit.stratum_names):
        own = samples == sample
        print(f"{sample}: ARI {dpjax.adjusted_rand_index(gates[own], groups[own]):.3f}")
        for name, held in homes.groupby(homes).groups.items():
            gated, fitted = np.isin(gates[own], held).mean(), shares[index, names == name].sum()
            print(f"  {' + '.join(held)}: gated {gated:.1%}, fitted {fitted:.1%}")


def main() -> None:
    parser = study.parser("strata", __doc__)
    parser.add_argument("--births", type=Path, help="a table with the columns hosp and weight")
    parser.add_argument("--rats", type=Path, help="a table with y tumours among N rats")
    parser.add_argument("--cells", type=Path, nargs="+", help="a table for each sample")
    options, key = parser.parse_args(), jax.random.key(0)
    if not (options.births or options.rats or options.cells):
        parser.error("give --births, --rats or --cells")
    figure, (axes,) = study.figure(1, 3, (12, 3.8))
    if options.births:
        births(options.births, key, axes)
    if options.rats:
        rats(options.rats, key, axes[2])
    if options.cells:
        cells(options.cells, key)
    if options.births or options.rats:
        options.out.mkdir(parents=True, exist_ok=True)
        study.save(figure, options)


if __name__ == "__main__":
    main()
