"""The default fit on labelled tables, beside mclust: `python -m experiments.benchmark.tables DIR`.

Each CSV in the folder has its class in the last column, `label`, which is never an input. Times are
CPU seconds.
"""

import argparse
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas

import dpjax
from experiments.benchmark.tools import r_peer


def _dpjax(data: pandas.DataFrame, held: np.ndarray, seed: int) -> dict[str, object]:
    start = time.process_time()
    fit = dpjax.fit_mixture(jax.random.key(seed), data[~held])
    if held.any():
        return {"density": fit.log_density(data[held]).mean()}
    labels, groups = fit.partition(), fit.summary().num_groups
    return {"labels": labels, "groups": groups, "seconds": time.process_time() - start}


def _mclust(data: pandas.DataFrame, held: np.ndarray, seed: int) -> dict[str, object]:
    seconds, found = r_peer("mclust", np.column_stack([data, held]))
    if held.any():
        return {"density": found[held, 1].mean()}
    return {"labels": found[:, 0].astype(int), "groups": len(set(found[:, 0])), "seconds": seconds}


def score(path: Path, peer: str, held_out: bool, seed: int) -> dict[str, object]:
    """One table's ARI, or its mean log density on every fifth of its shuffled rows."""
    data = pandas.read_csv(path)
    truth = data.pop("label").astype(str)
    held = (np.random.default_rng(0).permutation(len(data)) % 5 == 0) & held_out
    if held_out:  # a density needs columns that are continuous under every method
        data = data.loc[:, data[~held].nunique() > 10]
    row = (_mclust if peer == "mclust" else _dpjax)(data, held, seed)
    if not held_out:
        # Cytometry tables give label 0 to the cells that their analysts did not gate.
        known = ((truth != "0") | (not path.name.startswith("cyto"))).to_numpy()
        classes, labels = pandas.factorize(truth[known])[0], np.asarray(row.pop("labels"))[known]
        row = {
            "classes": classes.max() + 1,
            "ari": dpjax.adjusted_rand_index(classes, labels),
        } | row
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="folders or files")
    parser.add_argument("--peer", choices=["dpjax", "mclust"], default="dpjax")
    parser.add_argument("--held-out", action="store_true", help="score densities, not groups")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", dpjax.ConvergenceWarning)
    rows = []
    for folder in options.paths:
        for path in sorted(folder.glob("*.csv*")) if folder.is_dir() else [folder]:
            rows.append(score(path, options.peer, options.held_out, options.seed))
            figures = "  ".join(f"{name} {value:.4g}" for name, value in rows[-1].items())
            print(f"{path.name.split('.')[0]:20}{figures}", flush=True)
    print(pandas.DataFrame(rows).mean().to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
