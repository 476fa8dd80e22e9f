"""What the studies share: their options, running a config, and saving a figure."""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import dpjax

CONFIGS = Path(__file__).resolve().parent.parent / "configs"


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser with --out and --overwrite."""
    made = argparse.ArgumentParser(prog=f"python -m experiments.{name}", description=description)
    made.add_argument("--out", type=Path, default=Path("results", name), help="the output folder")
    made.add_argument("--overwrite", action="store_true", help="replace the results that it holds")
    return made


def run(options: argparse.Namespace, config: str, subfolder: str = "", **replacements: Any) -> Any:
    """The results of `configs/<config>.toml`, which is run or continued as needed."""
    path, out = CONFIGS / f"{config}.toml", options.out / subfolder
    return dpjax.run_experiment(
        path, out, overwrite=options.overwrite, progress=True, **replacements
    )


def figure(rows: int, columns: int, size: tuple[float, float], **shared: Any) -> tuple[Figure, Any]:
    """A figure and its grid of axes."""
    made = Figure(size, dpi=90, layout="constrained")
    return made, made.subplots(rows, columns, squeeze=False, **shared)


def urn_row(axes: Any, values: Any, label: str, limits: tuple[float, float]) -> None:
    """One urn on each of `axes`."""
    for ax, urn in zip(axes, values, strict=True):
        dpjax.plots.urn_values(urn, ax, limits=limits).set(xlabel="", ylabel="")
    axes[0].set_ylabel(label)


def save(made: Figure, options: argparse.Namespace) -> None:
    """Write figure.png."""
    made.savefig(options.out / "figure.png")
    print(f"The figure is {options.out / 'figure.png'}")
