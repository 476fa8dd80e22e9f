"""How often the host waits for the card in a fit's start. A second CPU device stands in for it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from dpjax.core import device, placement
from dpjax.engine.length import Length
from dpjax.engine.run import Run
from experiments.benchmark.programs import Job


@contextlib.contextmanager
def noted() -> Iterator[dict[Any, list[int]]]:
    """For each device, the bytes of every read of an array by the host, and 0 for every wait."""
    kind: Any = type(jnp.zeros(()))
    waits: dict[Any, list[int]] = defaultdict(list)

    def noting(method: Any, is_read: bool = True) -> Any:
        def call(array: Any, *arguments: Any) -> Any:
            waits[array.device].append(array.nbytes * is_read)
            return method(array, *arguments)

        return call

    def no_buffer(array: Any, flags: int) -> Any:
        raise BufferError  # as on a card, so that NumPy asks for `_value`

    with mock.patch.multiple(
        kind,
        __buffer__=no_buffer,
        _value=property(noting(kind._value.fget)),
        block_until_ready=noting(kind.block_until_ready, False),
    ):
        yield waits


@contextlib.contextmanager
def _card_beside_host() -> Iterator[list[Any]]:
    """The card is JAX's default device, as a real one is, so work that is not placed goes there."""
    card, host = jax.local_devices()
    config: Any = jax.config
    with (
        mock.patch.object(placement, "accelerators", lambda: [card]),
        mock.patch.object(device, "host_device", lambda: host),
        mock.patch.object(device, "_is_on_cpu", lambda: config.jax_default_device == host),
    ):
        yield [card, host]


def start(job: Job) -> list[list[int]]:
    """The card's waits and the CPU's, from raw data to all chains' state. Use a new process."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    # A copy from one device to the other would escape the count, so it is an error.
    jax.config.update("jax_transfer_guard_device_to_device", "disallow_explicit")
    with _card_beside_host() as devices, noted() as waits:
        run = Run(job.problem(), (1,), Length(job.chains), device="gpu")
        for batch in run.batches:
            with jax.enable_x64(True), batch.placement.entered():
                jax.block_until_ready(batch.start(None)[1].labels)
    return [waits[own] for own in devices]
