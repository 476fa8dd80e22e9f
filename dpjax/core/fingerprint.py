"""A name for what tracing a function would give, found without tracing it.

It covers dpjax's files, and also the code and constants that the function reaches as they are in
memory, since those may have been patched, or the files edited after they were imported.
"""

import dataclasses
import functools
import hashlib
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

#: Their code is known by its name and their version.
_LIBRARIES = {"jax", "jaxlib", "numpy", "numpyro", "optax", "scipy", *sys.stdlib_module_names}
_LIBRARIES -= {"unittest"}  # a mock stands for anything
_PLAIN = (type(None), type(...), bool, int, str, bytes, np.bool_, np.integer, np.dtype)
#: Where decorators, descriptors and partial functions hold what they call.
_INNER = ("__wrapped__", "__func__", "fget", "func", "args", "keywords")


class Foreign(Exception):
    """It involves the user's own code, which may read anything, or numbers from the user's data."""


@dataclasses.dataclass(frozen=True)
class Leaf:
    """Stands for an array among the arguments."""

    index: int
    kind: str  #: its shape and type


class Fingerprint(NamedTuple):
    """`key` is equal between processes only for equal programs, given their leaves in `order`.

    A pytree's own order will not do: that of a NumPyro distribution differs between processes.
    """

    key: str
    order: list[int]


def of(*values: Any) -> Fingerprint:
    """That of a function and its arguments, which hold a `Leaf` for each array, or `Foreign`."""
    walk = _Walk()
    walk.argument(values)
    while walk.pending:
        walk.definition(walk.pending.pop())
    key = hashlib.sha256(_files() + "\0".join(walk.words).encode()).hexdigest()
    return Fingerprint(key, walk.order)


def release(module: str) -> tuple[str, str]:
    """A module's name, and its package's version."""
    return module, str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))


@functools.cache
def _files() -> bytes:
    paths = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"\0".join(p.read_bytes() for p in paths if p.is_file())).digest()


class _Walk:
    """Describes values in `words`. Definitions wait in `pending`, and each is described once."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.pending: list[Any] = []
        self.order: list[int] = []
        self._seen: dict[int, tuple[int, Any]] = {}

    def argument(self, value: Any) -> None:
        """A value that the program is made for. All of it must be known."""
        self.pending.append(type(value))
        self.words.append(type(value).__qualname__)
        for part in self._parts(value):
            self.argument(part)
        self.words.append(")")

    def _parts(self, value: Any) -> Iterable[Any]:
        if isinstance(value, Leaf):
            self.order.append(value.index)
            return [value.kind]
        if isinstance(value, _PLAIN):
            self.words.append(repr(value))
            return []
        if isinstance(value, (tuple, list, dict)):
            return value.items() if isinstance(value, dict) else value
        if isinstance(value, (type, types.FunctionType)):
            self.words.append(value.__qualname__)
            self.pending.append(value)
            return _captured(value)
        if type(value).__module__.startswith(("dpjax.", "numpyro.")) and hasattr(value, "__dict__"):
            return sorted(vars(value).items())
        raise Foreign(type(value))  # floats and arrays too, which would be compiled in

    def definition(self, value: Any) -> None:
        """Something that a module or a class defines. The files say the rest of what it is."""
        if isinstance(value, np.ndarray):
            self.words.append(f"{value.dtype}{value.shape}{value.tobytes().hex()}")
        elif isinstance(value, (*_PLAIN, float, complex, np.inexact)):
            self.words.append(repr(value))
        elif isinstance(value, (tuple, list, set, frozenset)):
            self.words.append(f"{len(value)} of")
            self.pending += value if isinstance(value, (tuple, list)) else sorted(value, key=repr)
        elif isinstance(value, dict):
            self.pending.append(list(value.items()))
        elif id(value) in self._seen:
            self.words.append(f"as {self._seen[id(value)][0]}")
        else:
            self._seen[id(value)] = len(self._seen), value
            self.pending += self._reached(value)

    def _reached(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.CodeType):
            yield value.co_code, value.co_names, value.co_consts
        elif isinstance(value, types.ModuleType):
            yield release(value.__name__)
        elif isinstance(value, type):
            is_own = _is_own(value.__module__)
            yield release(value.__module__), value.__qualname__, value.__bases__
            for name, member in vars(value).items():  # NumPyro keeps a switch in a class
                if (is_own and not _is_bookkeeping(name, member)) or isinstance(member, bool):
                    yield name, member
        elif isinstance(value, types.FunctionType):
            module = value.__globals__.get("__name__", "")
            if not module.startswith("namedtuple_") and _is_own(module):
                yield value.__code__, *_captured(value), *_globals(value)
            yield release(module), value.__qualname__, getattr(value, "__wrapped__", None)
        else:
            yield type(value), getattr(value, "__name__", None)
            yield [getattr(value, name, None) for name in _INNER]


def _is_own(module: str) -> bool:
    """Whether it is dpjax's, and not a library's."""
    package = module.partition(".")[0]
    if package != "dpjax" and package not in _LIBRARIES:
        raise Foreign(module)
    return package == "dpjax"


def _is_bookkeeping(name: str, member: Any) -> bool:
    """Python adds some entries to a class as it is used, and a dict there is a registry.

    The function that gives a class's annotations holds all of those.
    """
    is_added = name.startswith("__annotate") or (name.startswith("__") and not callable(member))
    return is_added or isinstance(member, dict)


def _captured(function: Any) -> Iterator[Any]:
    """A function's defaults and closure. A class has none."""
    if isinstance(function, types.FunctionType):
        yield from function.__defaults__ or ()
        yield from (function.__kwdefaults__ or {}).values()
        yield from (cell.cell_contents for cell in function.__closure__ or ())


def _globals(function: types.FunctionType) -> Iterator[Any]:
    """What its code names in its own module, and in those of dpjax's modules that it names."""
    names = list(dict.fromkeys(_names(function.__code__)))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        yield value
        if isinstance(value, types.ModuleType) and value.__name__.startswith("dpjax."):
            yield from (vars(value)[name] for name in names if name in vars(value))


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
