"""Processes that share a run: they join together, stop together and leave together.

They signal through the coordinator's key-value store. A collective would open more ports, on the
host's own address, and a file needs a folder that may not exist.
"""

import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import jax
from jax._src.distributed import global_state

from dpjax.app.processes import ending
from dpjax.core import stopping

_POLL_SECONDS = 0.2
_FAREWELL_SECONDS = 10.0  #: the longest wait for the others to write their checkpoints
_FOREVER_MILLISECONDS = 2**31 - 1
_STOPPED = "dpjax/stopped"

_meetings = itertools.count()
_connected = threading.Event()  #: by `joined`, as against by a caller of `run_experiment`
_connection = threading.Lock()


def from_first(value: bool) -> bool:
    """Process 0's `value`, once every process has come here."""
    if jax.process_count() == 1:
        return value
    key = f"dpjax/meeting-{next(_meetings)}"
    try:
        client = _client()
        if jax.process_index() == 0:
            client.key_value_set(key, str(value))
        client.wait_at_barrier(key, _FOREVER_MILLISECONDS)
        return bool(client.blocking_key_value_get(key, _FOREVER_MILLISECONDS) == "True")
    finally:
        stopping.check()  # a stop breaks the barrier, which is then no error


def leave() -> None:
    """Undo `joined`. JAX aborts all processes unless each comes here within 300 s of the first."""
    with _connection:
        if _connected.is_set():
            _connected.clear()
            jax.distributed.shutdown()


@contextlib.contextmanager
def joined(
    coordinator: str | None, num_processes: int | None, process_id: int | None, end: ending.Ending
) -> Iterator[None]:
    """Connect to the other processes. What is None comes from the scheduler, such as Slurm.

    One that is stopped, or fails, tells the others. It then waits for them, since JAX aborts them,
    with their work unsaved, as soon as process 0 is gone.
    """
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.config.update("jax_cpu_collectives_implementation", None)
    local = coordinator and coordinator.startswith(("localhost:", "127."))
    jax.distributed.initialize(
        coordinator,
        num_processes,
        process_id,
        coordinator_bind_address=coordinator if local else None,
        heartbeat_timeout_seconds=30,
    )
    _connected.set()
    ending.duties.append(_bid_farewell)
    threading.Thread(target=_listen, args=[end], daemon=True).start()
    try:
        jax.devices()  # this waits for the others, with a time limit, so it comes before any work
        yield
    except Exception as error:
        print(ending.describe(error), file=sys.stderr, flush=True)  # `_listen` may take the exit
        end.exit(1)
    leave()


def _client() -> Any:
    return global_state.client


def _listen(end: ending.Ending) -> None:
    stopped = False
    while not stopped:
        time.sleep(_POLL_SECONDS)
        with _connection:
            if not _connected.is_set():
                return
            try:
                stopped = bool(_client().key_value_dir_get(_STOPPED))
            except jax.errors.JaxRuntimeError:  # process 0 is gone
                stopped = True
    end.stop("another process of this run", 1)


def _bid_farewell() -> None:
    def tell_and_leave() -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            with _connection:
                if _connected.is_set():
                    _client().key_value_set(f"{_STOPPED}/{global_state.process_id}", "")
            leave()

    thread = threading.Thread(target=tell_and_leave, daemon=True)
    thread.start()
    thread.join(_FAREWELL_SECONDS)
