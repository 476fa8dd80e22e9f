"""One part's chains, their checkpoints, and how processes agree that it is finished."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dpjax.app.runs import folder as folders
from dpjax.app.runs.plan import Part
from dpjax.core import stopping
from dpjax.engine.run import Run
from dpjax.results import files
from dpjax.sweep.checkpoints import Checkpoints
from dpjax.sweep.result import Sweep

_POLL_SECONDS = 0.1


def wait_until(is_met: Callable[[], bool]) -> None:
    """Wait for another process, for as long as it takes."""
    while not is_met():
        stopping.check()
        time.sleep(_POLL_SECONDS)


class Resumable:
    """A part's run, with its checkpoints."""

    def __init__(self, part: Part, run: Run, out: Path) -> None:
        self.part, self.run, self.result_path = part, run, out / f"{part.name}.nc"
        self.folder = out / folders.CHECKPOINTS / part.name
        self.checkpoints = [
            Checkpoints(batch, self.folder, f"{i:05}") for i, batch in enumerate(run.batches)
        ]

    def follow_length(self) -> None:
        """Take over the number of draws that process 0 last asked for."""
        if (content := files.read_if_there(self.folder / "length.json")) is not None:
            self.run.set_length(json.loads(content))

    def saved_fits(self) -> list[Any]:
        """The fits of the draws that the checkpoints hold."""
        self.follow_length()
        for checkpoints in self.checkpoints:
            checkpoints.load()
        return self.run.fits()

    def result(self, fits: list[Any]) -> Any:
        """A fit, or a sweep of several."""
        asked = self.part.settings.model_dump(include={"loss", "num_groups"})
        fits = [fit.regroup(**asked) for fit in fits] if any(asked.values()) else fits
        return (
            fits[0]
            if len(self.run.grid) == 1
            else Sweep(np.array(self.run.grid[: len(fits)]), tuple(fits))
        )

    def conclude(self, record: dict[str, Any]) -> Any:
        """Wait for every batch; then write and return the result, or ask for more draws."""

        def is_complete(checkpoints: Checkpoints) -> bool:
            checkpoints.load()
            return checkpoints.batch.num_done >= self.run.schedule.num_sweeps

        for checkpoints in self.checkpoints:
            wait_until(lambda: is_complete(checkpoints))
        fits = self.run.fits()
        if self.run.extend(fits):
            files.write_bytes(
                self.folder / "length.json", str(self.run.schedule.num_samples).encode()
            )
            return None
        result = self.result(fits)
        write_result(result.to_datatree(), self.result_path, record)
        return result

    def await_verdict(self) -> bool:
        """Whether process 0 finished the part, as against asking for more draws."""
        asked = self.run.schedule

        def is_decided() -> bool:
            self.follow_length()
            return self.run.schedule != asked or files.exists(self.result_path)

        wait_until(is_decided)
        return files.exists(self.result_path)


def write_result(tree: Any, path: Path, record: dict[str, Any]) -> None:
    """Save a part's tree, with the record of its run."""
    tree.attrs["run"] = json.dumps(record)
    files.write_tree(tree, path, overwrite=False)
