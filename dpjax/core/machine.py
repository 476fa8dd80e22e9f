"""The machine that we run on: its cores, its memory, and work spread over them."""

import contextvars
import functools
import math
import os
import shutil
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import jax
import numpy as np

from dpjax.core import cgroups, stopping
from dpjax.core.device import wide

_cpu_limit = functools.cache(cgroups.cpu_limit)
_memory_limit = functools.cache(cgroups.memory_limit)


def num_cores() -> int:
    """How many cores we may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _cpu_limit()))


def in_threads[T, R](
    function: Callable[[T], R], items: Sequence[T], num_threads: int | None = None
) -> list[R]:
    """`function` of each item, on worker threads that keep the caller's settings.

    A failure or an interrupt stops the workers at their next `stopping.check()`. An interrupt does
    not wait for that, since they may be compiling.
    """
    config: Any = jax.config
    x64, where, is_forced = config.jax_enable_x64, config.jax_default_device, wide.value

    def call(item: T) -> R:
        stopping.check()
        with jax.enable_x64(x64), jax.default_device(where), wide(is_forced):
            return function(item)

    pool = futures.ThreadPoolExecutor(num_threads or num_cores())
    try:
        with stopping.scope() as request:
            tasks = [pool.submit(contextvars.copy_context().run, call, item) for item in items]
            pending = set(tasks)
            while pending:
                stopping.check()
                done, pending = futures.wait(pending, 0.1, futures.FIRST_EXCEPTION)
                for task in done:
                    task.result()
        return [task.result() for task in tasks]
    except BaseException as error:
        request.set()
        pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False)


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` of each item, on all cores. XLA and NumPy release the interpreter's lock."""
    return [function(items[0])] if len(items) == 1 else in_threads(function, items)


def host_memory_bytes() -> int:
    """The memory that we may use on this machine, where draws are collected."""
    import psutil

    return int(min(psutil.virtual_memory().total, _memory_limit()))


@functools.cache
def has_nvidia_driver() -> bool:
    """Whether the machine seems to have a GPU, whether or not JAX can use it."""
    return shutil.which("nvidia-smi") is not None


@functools.cache
def keep_freed_memory() -> None:
    """Free one large block. glibc then reuses smaller ones, instead of faulting each in anew."""
    np.empty(30_000_000, np.uint8)
