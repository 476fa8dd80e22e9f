"""The hierarchical Dirichlet process under NUTS, against the exact sampler, on birth weights.

    python -m experiments.benchmark.hospitals cpp.csv

The table is `CPP` of the R package BNPmix, with the columns "weight" and "hosp".
"""

import argparse
import time

import jax
import numpy as np
import numpyro.distributions as dist
import pandas

import dpjax


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--learned", action="store_true", help="both concentrations")
    parser.add_argument("--num-chains", type=int, default=4)
    parser.add_argument("--num-samples", type=int, default=1_000, help="and as many of warm-up")
    options = parser.parse_args()
    table = pandas.read_csv(options.table)[["weight", "hosp"]].dropna()
    weight, key = table["weight"], jax.random.key(0)
    base = {"mean": [weight.median()], "kappa": 0.1, "df": 3, "scale": [[weight.var() / 4]]}
    model = {"family": dpjax.Gaussian(**base), "strata": "hosp"}
    if options.learned:
        model |= {"concentration": dist.Gamma(2, 4), "stratum_concentration": dist.Gamma(2, 0.2)}

    began, length = time.process_time(), options.num_samples
    lengths = {"num_chains": options.num_chains, "num_warmup": length, "num_samples": length}
    nuts = dpjax.models.run_nuts(key, dpjax.models.gaussian_mixture, table, **model, **lengths)
    seconds, diverged = time.process_time() - began, nuts.samples["diverging"]
    print(nuts.summary(), f"{diverged.sum()} of {diverged.size:,} steps diverged", sep="\n")
    print(f"{seconds:.0f} CPU seconds, with compilation\n")
    exact = dpjax.fit_mixture(
        key, table, **model, method="collapsed", num_chains=32, num_warmup=3_000, num_samples=6_000
    )
    print(exact.summary(), "\nTotal variation between the predictive densities:", sep="\n")

    grid, step = np.linspace(0, 6_500, 131, retstep=True)
    pooled = exact.density(grid).mean
    for name in (*exact.stratum_names, None):
        ours, theirs = (fit.density(grid, strata=name) for fit in (nuts, exact))
        gap, own = (np.abs(theirs.mean - p).sum() * step / 2 for p in (ours.mean, pooled))
        width = (ours.upper - ours.lower).sum() / (theirs.upper - theirs.lower).sum()
        print(
            f"hospital {name or 'new'}: {gap:.4f}, against {own:.4f} from a new hospital's; "
            f"the band is {width:.2f} times as wide"
        )


if __name__ == "__main__":
    main()
