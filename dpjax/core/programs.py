"""`jax.jit` for dpjax's own programs, which are kept on disk for later processes.

A kept program is loaded without being traced. JAX's own cache would need a global setting, would
take in the user's programs too, and saves only the last stage of the work.
"""

import contextlib
import functools
import itertools
import logging
import os
import pickle
import platform
import sys
import threading
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import serialize_executable
from jax.extend.backend import register_backend_cache

from dpjax.core import cache, fingerprint

_MOST_IN_MEMORY = 256  #: forms of one function
#: JAX's settings are all part of a program's key, but for those that have these in their names.
_IDLE_SETTINGS = ("log_", "logging", "explain", "cache", "traceback", "default_device")
_SETTINGS = sorted(n for n in jax.config.values if not any(part in n for part in _IDLE_SETTINGS))
#: With any of these on, the user wants to see JAX at work.
_DEBUGGING = ("jax_disable_jit", "jax_debug_nans", "jax_debug_infs")
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU ")

_log = logging.getLogger(__name__)
_events = threading.local()  #: `seen` has those that JAX reported during this thread's compilation

_Runner = Callable[[list[Any]], Any]  #: of the leaves of the arguments


class _Form(NamedTuple):
    """What sets one compilation of a function apart from another."""

    statics: tuple[tuple[int, Any], ...]  #: each with its position
    structure: Any  #: of the other arguments
    kinds: tuple[Hashable, ...]  #: of their leaves
    device: Any
    settings: tuple[Hashable, ...]

    def arguments(self, leaves: Iterable[Any]) -> list[Any]:
        """The function's arguments, with these leaves."""
        statics = dict(self.statics)
        return [statics.get(i, own) for i, own in enumerate(self.structure.unflatten(leaves))]


class _Slot:
    """Threads that want the same program wait for one of them to make it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.run: _Runner | None = None


class Program:
    """`function`, compiled for each form of its arguments, with these options for XLA.

    `static_argnums` is as for `jax.jit`, and `context()` is whatever else the tracing depends on.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | tuple[int, ...],
        options: Mapping[str, Any],
        context: Callable[[], Hashable],
    ) -> None:
        static = (static_argnums,) if isinstance(static_argnums, int) else static_argnums
        self._function, self._static = function, static
        self._options, self._context = dict(options), context
        self._jitted = jax.jit(function, static_argnums=static, compiler_options=self._options)
        self._nested = jax.jit(function, static_argnums=static)  # only a whole program has options
        self._slot = functools.lru_cache(_MOST_IN_MEMORY)(lambda form: _Slot())
        self._lock = threading.Lock()
        register_backend_cache(self._slot, "dpjax's programs")  # for `jax.clear_caches`

    def __call__(self, *args: Any) -> Any:
        statics = tuple((index, args[index]) for index in self._static)
        traced = [None if index in self._static else value for index, value in enumerate(args)]
        leaves, structure = jax.tree.flatten(traced)
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return self._nested(*args)
        settings, device = jax.config.values, _device_of(leaves)
        if device is None or any(settings[name] for name in _DEBUGGING):
            return self._jitted(*args)
        context = self._context(), *(settings[name] for name in _SETTINGS)
        form = _Form(statics, structure, tuple(map(_kind, leaves)), device, context)
        with self._lock:
            slot = self._slot(form)
        with slot.lock:
            run = slot.run = slot.run or self._obtained(form, leaves)
        return run(leaves)

    def _obtained(self, form: _Form, leaves: list[Any]) -> _Runner:
        """The program: loaded if it can be, and else compiled and kept."""
        if (found := self._fingerprint(form)) is None:
            return lambda leaves: self._jitted(*form.arguments(leaves))
        key, order = found
        if (program := _loaded(key, form.device)) is None:
            _events.seen = set()
            program = self._compiled(form, order, leaves)
            if _was_compiled_here():
                _keep(key, *program)
        elif jax.config.values["jax_log_compiles"]:
            _log.warning("Compiling %s is skipped: it was kept as %s", self._function.__name__, key)
        compiled, results = program
        return lambda leaves: results.unflatten(compiled(*(leaves[i] for i in order)))

    def _fingerprint(self, form: _Form) -> fingerprint.Fingerprint | None:
        """None for a program that is not to be kept."""
        if cache.folder() is None:
            return None
        around = repr((self._options, _SETTINGS, form.settings, _surroundings(form.device)))
        leaves = [fingerprint.Leaf(index, repr(kind)) for index, kind in enumerate(form.kinds)]
        try:
            found = fingerprint.of(self._function, form.arguments(leaves), around)
        except Exception:  # `Foreign`, or a pytree that cannot be taken apart
            return None
        return found if sorted(found.order) == list(range(len(leaves))) else None

    def _compiled(self, form: _Form, order: list[int], leaves: list[Any]) -> tuple[Any, Any]:
        """A program from the leaves in `order` to its result's, and that result's structure."""
        results = []

        def flat(*ordered: Any) -> list[Any]:
            result = self._function(*form.arguments(ordered[i] for i in np.argsort(order)))
            results.append(jax.tree.structure(result))
            return jax.tree.leaves(result)

        flat.__name__ = self._function.__name__
        return jax.jit(flat).lower(*(leaves[i] for i in order)).compile(self._options), results[0]


def _kind(leaf: Any) -> Hashable:
    own = jax.typeof(leaf)
    return own.shape, own.dtype, own.weak_type, isinstance(leaf, jax.Array) and leaf.committed


def _device_of(leaves: list[Any]) -> Any:
    """Where `jit` would run. None across several devices."""
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    devices = {device for array in arrays if array.committed for device in array.devices()}
    if len(devices) > 1 or not jax.sharding.get_abstract_mesh().empty:
        return None
    config: Any = jax.config
    chosen = devices.pop() if devices else config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _loaded(key: str, device: Any) -> tuple[Any, Any] | None:
    if (content := cache.read(key)) is None:
        return None
    try:
        code, arguments, outputs, results = pickle.loads(zlib.decompress(content))
        if b"lapack_" in code:  # JAX looks LAPACK's routines up only as it lowers a call to one
            jax.jit(jnp.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
        load = serialize_executable.deserialize_and_load
        return load(code, arguments, outputs, device.client, [device]), results
    except Exception:  # whatever the fault, compiling mends it
        return None


def _note(event: str, **_: object) -> None:
    if hasattr(_events, "seen"):
        _events.seen.add(event.rpartition("/")[2])


jax.monitoring.register_event_listener(_note)


def _was_compiled_here() -> bool:
    """Not so if it came from JAX's own cache. Stored again, it would lack its machine code."""
    is_off = not jax.config.values["jax_compilation_cache_dir"]
    is_watched = "compile_requests_use_cache" in _events.seen
    return "cache_hits" not in _events.seen and (is_off or is_watched)


def _keep(key: str, compiled: Any, results: Any) -> None:
    if _is_plain(results):
        with contextlib.suppress(Exception):  # some programs, and some backends, cannot be stored
            content = pickle.dumps((*serialize_executable.serialize(compiled), results))
            cache.write(key, zlib.compress(content, 1))


def _is_plain(structure: Any) -> bool:
    """Whether it is made of containers, which mean the same in every process and hold no data."""
    kind, fixed = structure.node_data() or (tuple, None)
    is_container = issubclass(kind, (tuple, dict)) or not fixed
    return is_container and all(map(_is_plain, structure.children()))


def _surroundings(device: Any) -> tuple[Any, ...]:
    """The software and hardware that a program is compiled for."""
    libraries = [fingerprint.release(name) for name in ("jax", "jaxlib", "numpy")]
    hardware = device.platform, device.id, device.device_kind, device.client.platform_version
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return sys.version, libraries, os.environ.get("XLA_FLAGS"), hardware, _processor(), cores


@functools.cache
def _processor() -> str:
    """Its model and instruction sets. Where the system does not list them, the machine's name."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        first = [
            own for own in itertools.takewhile(str.strip, lines) if own.startswith(_CPU_FIELDS)
        ]
        if any(line.startswith(("flags", "Features")) for line in first):
            return "".join(first)
    return repr(platform.uname())
