"""How often `compare`'s intervals cover, where two growth classes overlap."""

import argparse
import itertools
import warnings

import jax
import numpy as np
import pandas

import dpjax


def replicate(seed: int, gap: float, num_subjects: int, outcomes: int) -> list[dict[str, float]]:
    """One cohort whose classes' velocities differ by `gap`, with several outcomes."""
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    slopes = [[-1, -1, -1], [-1 - gap, -1 - gap, -1]]
    cohort = dpjax.simulate_growth(
        key, num_subjects, knots="fixed", mean_slopes=slopes, weights=[2, 1]
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dpjax.ConvergenceWarning)
        fit = dpjax.fit_growth(
            key, *cohort[:3], knots="fixed", num_chains=2, num_warmup=300, num_samples=500
        )
    if not fit.partition().any():
        return []
    sign, rows = np.sign(np.diff(fit.group_velocities().mean[1::-1, :2].sum(1))[0]), []
    shape, sure = (outcomes, num_subjects), fit.certainty().mean()
    kinds = {  # the true difference, and the values
        "normal": (1.0, cohort.labels + rng.normal(size=shape)),
        "skewed": (1.0, (1 + cohort.labels) * rng.exponential(size=shape)),
        "yes or no": (0.5, rng.random(shape) < 0.15 + 0.5 * cohort.labels),
        "unrelated": (0.0, rng.normal(size=shape)),
    }
    for (kind, (truth, table)), corrected in itertools.product(kinds.items(), (False, True)):
        for values in table:
            row = fit.compare(sign * values, corrected=corrected).contrasts.iloc[0]
            covered = row["lower"] < truth < row["upper"]
            found = {"difference": row["difference"], "covered": covered, "certainty": sure}
            rows.append({"gap": gap, "kind": kind, "corrected": corrected, "seed": seed} | found)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=25)
    seeds = range(parser.parse_args().replicates)
    rows = [row for gap in (1.5, 2.0) for seed in seeds for row in replicate(seed, gap, 200, 4)]
    found = pandas.DataFrame(rows).groupby(["gap", "kind", "corrected"])
    table = found.mean().drop(columns="seed").assign(cohorts=found["seed"].nunique())
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
