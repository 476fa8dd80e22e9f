"""The diagnostics of default fits, and their evidence and leave-one-out over keys.

A table is a CSV file, whose column `label` is left out, or the name of a data set that is shipped.
"""

import argparse
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas

import dpjax


def diagnosed(data: pandas.DataFrame, seed: int) -> dict[str, float]:
    """How long the default fit ran, and what its diagnostics then were."""
    start = time.process_time()
    fit = dpjax.fit_mixture(jax.random.key(seed), data)
    row = {"draws": fit.samples["num_clusters"].shape[1], "cpu": time.process_time() - start}
    for name in ("num_clusters", "log_joint"):
        row[f"r_hat[{name}]"], row[f"ess[{name}]"] = fit.convergence[name]
    return row | fit.agreement._asdict()


def compared(data: pandas.DataFrame, num_keys: int) -> dict[str, float]:
    """Each number's mean over keys, its stated error, its spread, and its CPU seconds."""
    fits, row = [dpjax.fit_mixture(jax.random.key(seed), data) for seed in range(num_keys)], {}
    for name in ("log_evidence", "loo"):
        start = time.process_time()
        values, errors = np.transpose([getattr(fit, name)() for fit in fits])
        row[name], row[f"{name}_error"] = values.mean(), np.sqrt(np.mean(errors**2))
        row[f"{name}_spread"] = values.std(ddof=1) if num_keys > 1 else np.nan
        row[f"{name}_cpu"] = (time.process_time() - start) / num_keys
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+")
    parser.add_argument("--keys", type=int, help="give evidence and leave-one-out, over this many")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", dpjax.ConvergenceWarning)
    for name in options.tables:
        data = pandas.read_csv(name) if Path(name).is_file() else dpjax.datasets.load(name)
        data = data.drop(columns="label", errors="ignore")
        row = compared(data, options.keys) if options.keys else diagnosed(data, options.seed)
        figures = "  ".join(f"{key} {value:.3f}" for key, value in row.items())
        print(f"{Path(name).name.split('.')[0]:16}{figures}", flush=True)


if __name__ == "__main__":
    main()
