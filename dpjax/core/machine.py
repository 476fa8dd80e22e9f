"""The machine that we run on: its cores or accelerators, its memory, and work spread over them."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from dpjax.core.device import wide

T = TypeVar("T")
R = TypeVar("R")


def num_workers() -> int:
    """How many computations can run at once: accelerators, or else the cores that we may use."""
    if jax.default_backend() != "cpu":
        return jax.local_device_count()
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def placement(index: int) -> jax.sharding.Sharding:
    """Where the `index`-th independent piece of work runs: on this process's devices in turn."""
    devices = jax.local_devices()
    return jax.sharding.make_single_device_sharding(devices[index % len(devices)])


@contextlib.contextmanager
def thread_pool() -> Iterator[Callable[..., Any]]:
    """Yield `submit(function, *args)`, whose threads keep the caller's JAX settings."""
    x64, is_forced = jax.config.jax_enable_x64, wide.value  # type: ignore[attr-defined]

    def call(function: Callable[..., Any], *args: Any) -> Any:
        with jax.enable_x64(x64), wide(is_forced):
            return function(*args)

    pool = ThreadPoolExecutor(num_workers())
    try:
        yield lambda function, *args: pool.submit(call, function, *args)
    finally:
        pool.shutdown(cancel_futures=True)


def parallel_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, on all cores. XLA and NumPy release the interpreter's lock."""
    if len(items) == 1:
        return [function(items[0])]
    with thread_pool() as submit:
        return [future.result() for future in [submit(function, item) for item in items]]


def memory_bytes() -> int:
    """The memory of the device that computations run on."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return int(limit) if limit else host_memory_bytes()


def host_memory_bytes() -> int:
    """The memory of this machine, where draws are collected."""
    import psutil

    return int(psutil.virtual_memory().total)


def device_name() -> str:
    """The device in words, such as ``1 x NVIDIA H100``."""
    if jax.default_backend() == "cpu":
        return f"CPU, {num_workers()} cores"
    return f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"


@functools.cache
def keep_freed_memory() -> None:
    """Free one large block. glibc then reuses smaller ones, instead of faulting each in anew."""
    np.empty(30_000_000, np.uint8)
