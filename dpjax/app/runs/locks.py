"""One run at a time in a folder, also where the file system has no locks."""

import contextlib
import errno
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import filelock

from dpjax.core.wording import option

#: Lustre without its flock option, NFS without its lock daemon, and some other network mounts.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)
_LEASE_SECONDS = 30.0
_PATIENCE_SECONDS = 40.0  #: long enough to see a dead process's lease run out


@contextlib.contextmanager
def locked(folder: Path, rank: int = 0) -> Iterator[None]:
    """Hold this process's lock on `folder`. It does not outlast a process that dies."""
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file; {option('out')} needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    # Process 0 tries the others' locks too: one left over from an earlier run may be writing.
    found = [path.name.partition("-")[2] for path in folder.glob(".l*-*") if rank == 0]
    others = {int(word) for word in found if word.isdecimal()} - {rank}
    with ThreadPoolExecutor(len(others) + 1) as pool:  # so that dead leases run out together
        probes = pool.map(lambda other: _acquired(folder, other).release(), others)
        lock = _acquired(folder, rank)
    try:
        list(probes)
        yield
    finally:
        lock.release()


def _acquired(folder: Path, rank: int) -> filelock.BaseFileLock:
    # The library's own fallback is a file that a killed process on another node leaves for good.
    lock: filelock.BaseFileLock
    lock = filelock.FileLock(folder / f".lock-{rank}", timeout=0, fallback_to_soft=False)
    try:
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            lock = _leased(folder / f".lease-{rank}")
    except filelock.Timeout as error:
        raise RuntimeError(
            f"another dpjax process is using {folder}; "
            f"wait for it, or choose another {option('out')}"
        ) from error
    return lock


def _leased(path: Path) -> filelock.BaseFileLock:
    """A file that its holder keeps touching, and that is taken over once that has ceased."""
    lease = filelock.SoftFileLease(path, lease_duration=_LEASE_SECONDS)
    try:
        lease.acquire(timeout=0.3)
    except filelock.Timeout:
        notice = f"Waiting up to {_PATIENCE_SECONDS:.0f} s to see if {path} is still held."
        print(notice, file=sys.stderr)
        lease.acquire(timeout=_PATIENCE_SECONDS)
    return lease
