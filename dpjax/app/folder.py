"""The output folder: who may write to it, and whether its run may be continued."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from dpjax.results import files

MANIFEST = "run.json"
CHECKPOINTS = "checkpoints"
_OUTPUTS = (
    "summary.csv",
    "report.html",
    "clusters.csv",
    "groups.csv",
    "fit.nc",
    "results.nc",
)


@contextlib.contextmanager
def locked(folder: Path, rank: int = 0) -> Iterator[None]:
    """Hold this process's lock on `folder`. The system frees it if the process dies."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; --out needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    own = folder / f".lock-{rank}"
    lock = filelock.FileLock(own, timeout=0)
    try:
        lock.acquire()
        for other in folder.glob(".lock-*") if rank == 0 else ():
            if other != own:  # a process left over from an earlier run may still be writing
                with filelock.FileLock(other, timeout=0):
                    pass
    except filelock.Timeout as error:
        lock.release()
        raise RuntimeError(
            f"another dpjax process is using {folder}; wait for it, or choose another --out"
        ) from error
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def claimed(out: Path, manifest: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Lock and check the folder: process 0 first, and then the others."""
    with contextlib.ExitStack() as stack:
        succeeded = False
        try:
            if jax.process_index() == 0:
                stack.enter_context(locked(out))
                claim(out, manifest, overwrite)
            succeeded = True
        finally:
            if jax.process_count() > 1:
                from jax.experimental.multihost_utils import broadcast_one_to_all

                succeeded = bool(broadcast_one_to_all(np.int32(succeeded)))
        if jax.process_index() > 0:
            if not succeeded:
                raise RuntimeError(f"process 0 could not use {out}; see its message")
            if not (out / MANIFEST).exists():
                raise RuntimeError(f"{out} must be on a file system that all processes share")
            stack.enter_context(locked(out, jax.process_index()))
            check_same_run(out, manifest)
        yield


def refuse_as_input(path: Path, folder: Path) -> None:
    """Refuse a data file that a run in `folder` would replace."""
    if any(path.samefile(output) for output in _outputs(folder)):
        raise ValueError(f"the results would replace the data file {path}; choose another --out")


def _outputs(folder: Path) -> list[Path]:
    named = [folder / name for name in _OUTPUTS]
    return [*filter(Path.exists, named), *folder.glob("results-[0-9][0-9][0-9][0-9]*.nc")]


def read_manifest(folder: Path) -> dict[str, Any]:
    """What the run in `folder` is."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        version = manifest["format_version"]
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{folder} holds no dpjax run: it has no {MANIFEST}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / MANIFEST} is not the record of a dpjax run") from error
    files.check_version(version, folder)
    return dict(manifest)


def claim(folder: Path, manifest: dict[str, Any], overwrite: bool) -> None:
    """Start the run of `manifest` in `folder`, or check that it is the run already there."""
    outputs = _outputs(folder)
    if overwrite:
        # The manifest is replaced last, so that old results never pass for new ones.
        for path in outputs:
            path.unlink()
        for name in ("fit", "results*"):
            for path in (folder / CHECKPOINTS).glob(name):
                shutil.rmtree(path)
    elif (folder / MANIFEST).exists():
        check_same_run(folder, manifest)
        for path in folder.rglob(f".*{files.PARTIAL}"):
            path.unlink()
        return
    elif outputs:
        raise FileExistsError(
            f"{outputs[0]} exists. Choose another --out, or pass --overwrite to replace it"
        )
    files.write_bytes(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def check_same_run(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuse to continue a run whose draws would differ from those of `manifest`."""
    if difference := _difference(folder, read_manifest(folder), json.loads(json.dumps(manifest))):
        raise ValueError(
            f"{folder} holds a run with {difference}. "
            "Choose another --out, or pass --overwrite to replace it"
        )


def _difference(folder: Path, old: dict[str, Any], new: dict[str, Any]) -> str | None:
    if len(old["parts"]) != len(new["parts"]):
        return "a different config: the grid has changed"
    for before, after in zip(old["parts"], new["parts"], strict=True):
        if changed := [
            key for key, value in after["settings"].items() if before["settings"].get(key) != value
        ]:
            return f"a different config: {', '.join(changed)} changed"
        if before["data_sha256"] != after["data_sha256"]:
            return "different data: the data file has changed"
    # Batches are laid out by the version and, on accelerators, by the devices.
    if any((folder / CHECKPOINTS).glob("*/*.npz")) and old["layout"] != new["layout"]:
        return f"checkpoints from {old['layout']}, which {new['layout']} cannot continue"
    return None
