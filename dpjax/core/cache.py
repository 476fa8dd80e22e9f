"""The folder in which compiled programs are kept. Whatever goes wrong with it only costs time.

Loading a program runs its code, so nothing is read that another user could have written.
"""

import contextlib
import hashlib
import importlib.util
import os
import stat
import tempfile
from pathlib import Path

VARIABLE = "DPJAX_CACHE_DIR"
_MOST_BYTES = 2**28
_SUFFIX = ".program"
_CHECKSUM_BYTES = 32


def folder() -> Path | None:
    """The user's own folder for programs, made if need be. None if it is off, or is not private."""
    given = os.environ.get(VARIABLE, "")
    if given.lower() == "off" or not (given or importlib.util.find_spec("platformdirs")):
        return None
    with contextlib.suppress(OSError, RuntimeError):  # the latter where the user has no home
        path = (Path(given).expanduser() if given else _usual_folder()) / "programs"
        path.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(path.stat()):
            return path
    return None


def read(key: str) -> bytes | None:
    """What was written under `key`, if it is all there."""
    if (home := folder()) is None:
        return None
    path = home / (key + _SUFFIX)
    try:
        with path.open("rb") as file:
            stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content


def write(key: str, content: bytes) -> None:
    """Keep `content`. It appears whole, so any number of processes may do this at once."""
    if (home := folder()) is None:
        return
    with contextlib.suppress(OSError):
        handle, name = tempfile.mkstemp(_SUFFIX, "partial-", home)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(_checksum(key, content) + content)
            Path(name).replace(home / (key + _SUFFIX))
        finally:
            Path(name).unlink(missing_ok=True)
        _trim(home)


def _usual_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("dpjax", appauthor=False)


def _is_private(status: os.stat_result) -> bool:
    """Whether only this user can write to it. Windows keeps a user's folders so by other means."""
    if not hasattr(os, "geteuid"):
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _trim(home: Path) -> None:
    """Remove the programs that were used longest ago, until the rest are within the limit."""
    found = []
    for path in home.glob("*" + _SUFFIX):
        with contextlib.suppress(OSError):  # another process may be trimming too
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        total += size
        if total > _MOST_BYTES:
            path.unlink(missing_ok=True)
