"""Keeping other processes from a file, also on a shared file system that has no locks."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Literal

from speechenc import forks
from speechenc.system import lock_of

Patience = Literal["none", "for the dead", "endless"]
"""How long to wait for a holder. Only under a lease does it take time to see that one is dead."""

LEASE_SECONDS = 30.0
"""A lease that has not been renewed for so long is a dead run's. All runs must agree on it."""

_POLL_SECONDS = 0.002
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, 524}
"""From Lustre without its `flock` option, NFS without `lockd`, SMB, FUSE, and Cray's DVS."""


class Taken(Exception):
    """Another process holds the lock."""


def lease_of(path: Path) -> Path:
    return path.with_suffix(".lease")


@contextmanager
def held(path: Path, patience: Patience = "endless") -> Iterator[IO[bytes]]:
    """Yield a file, open to read and to add to, which no other caller has meanwhile."""
    with forks.postponed():
        import filelock

    with ExitStack() as stack:
        file = stack.enter_context(lock_of(path).open("a+b"))
        try:
            waits = patience == "endless"
            if not filelock.lock_descriptor(
                file.fileno(), blocking=waits, poll_interval=_POLL_SECONDS
            ):
                raise Taken
            stack.callback(filelock.unlock_descriptor, file.fileno())
            is_locked_itself = lock_of(path) == path
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            stack.enter_context(_leased(lease_of(path), patience))
            is_locked_itself = False
        # A network's client shows what others wrote once a file is locked, or opened anew.
        yield file if is_locked_itself else stack.enter_context(path.open("a+b"))


@contextmanager
def _leased(marker: Path, patience: Patience) -> Iterator[None]:
    """Hold a marker file, and keep touching it. Another host cannot ask whether we are alive."""
    with forks.postponed():
        from filelock import SoftFileLease, Timeout

    lease = SoftFileLease(marker, lease_duration=LEASE_SECONDS, thread_local=False)
    timeout = {"none": 0, "for the dead": 1.2 * LEASE_SECONDS, "endless": -1}[patience]
    try:
        lease.acquire(timeout)
    except Timeout:
        raise Taken from None
    try:
        yield
    finally:
        lease.release()
