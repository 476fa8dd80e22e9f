"""Opening a saved fit or sweep."""

import os
from pathlib import Path
from typing import Any

from dpjax.results import files
from dpjax.sweep.result import FITS, Sweep


def load(path: str | os.PathLike[str]) -> Any:
    """The `MixtureFit`, `GrowthFit`, `ModelFit` or `Sweep` in a file; for urns, their tree.

    The file holds only arrays and JSON, so loading it never runs code. Files of every earlier
    release open too.

    Args:
        path: a netCDF file from `save`, or from a command's results folder.

    >>> import dpjax, jax, tempfile
    >>> fit = dpjax.fit_mixture(jax.random.key(0), dpjax.datasets.load("faithful"))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit.nc")
    ...     dpjax.load(f"{folder}/fit.nc").columns
    ('eruptions', 'waiting')
    """
    if Path(path).is_dir():
        raise IsADirectoryError(f"{path} is a folder; open it with dpjax.load_results")
    return from_tree(files.read_tree(path))


def from_tree(tree: Any) -> Any:
    """The result that a tree stands for."""
    if tree.attrs["kind"] == "model":
        from dpjax.models.fit import ModelFit  # NumPyro is slow to import

        return ModelFit.from_datatree(tree)
    if tree.attrs["kind"] not in FITS:
        return tree
    return (Sweep if tree.attrs.get("swept") else FITS[tree.attrs["kind"]]).from_datatree(tree)
