"""Allows one writer per folder, with a lock that is released when its process dies."""

import contextlib
import errno
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.storage.files import is_remote, reaching, write_text

_log = logging.getLogger(__name__)

# Where there are no locks, a writer renews a lease this often. Six missed renewals end the lease.
RENEWAL_SECONDS = 5.0
_MISSED_RENEWALS = 6


@contextlib.contextmanager
def sole_writer(folder: epath.Path) -> Iterator[Callable[[], None]]:
    """Creates and locks ``folder``, or raises a `UserError` if another run is writing to it.

    Yields a function that raises the same error if the lock has since been lost.
    """
    with reaching(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with _Lease(folder / ".lock").held() if is_remote(folder) else _locked(folder) as check:
        yield check


@contextlib.contextmanager
def _locked(folder: epath.Path) -> Iterator[Callable[[], None]]:
    """Holds the operating system's lock, or a lease on a file system that has no locks."""
    # A soft lock is a file that would outlive a killed run.
    lock = filelock.FileLock(folder / ".lock", fallback_to_soft=False)
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(folder) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        held = None
    if held is None:
        with _Lease(folder / ".lease").held() as check:
            yield check
    else:
        with held:
            yield lambda: None


def _in_use(folder: epath.Path) -> UserError:
    return UserError(
        f"Another run is writing to {folder}. Wait for it or stop it, or give another --workdir."
    )


class _Lease:
    """A lock file that its owner keeps rewriting.

    Other processes watch it for changes, so their clocks need not agree with the owner's. A
    conditional create would be shorter, but its file would outlive a preempted pod, and the same
    command could then not resume.
    """

    def __init__(self, path: epath.Path) -> None:
        self._path, self._owner, self._renewals = path, secrets.token_hex(8), 0

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._wait_for_expiry()
        self._write()
        time.sleep(RENEWAL_SECONDS / 2)  # If two runs start together, the later write wins.
        self._check()
        released = threading.Event()
        renewer = threading.Thread(target=self._renew, args=[released], daemon=True)
        renewer.start()
        try:
            yield self._check
        finally:
            released.set()
            renewer.join()
            if self._is_mine():
                with reaching(self._path):
                    self._path.unlink()

    def _wait_for_expiry(self) -> None:
        """Waits until an existing lease is released or expires, and raises if it is renewed."""
        if not (seen := self._read()):
            return
        timeout = _MISSED_RENEWALS * RENEWAL_SECONDS
        _log.info("Waiting up to %.0f s to see if another run holds %s.", timeout, self._path)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            time.sleep(RENEWAL_SECONDS / 2)
            if not (now := self._read()):
                return
            if now != seen:
                raise _in_use(self._path.parent)

    def _renew(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_SECONDS):
            try:
                if not self._is_mine():
                    return
                self._write()
            except (OSError, UserError) as error:  # The next try may work.
                _log.warning("The lock %s could not be renewed: %s", self._path, error)

    def _check(self) -> None:
        if not self._is_mine():
            raise _in_use(self._path.parent)

    def _is_mine(self) -> bool:
        return self._read().startswith(self._owner)

    def _read(self) -> str:
        with reaching(self._path):
            try:
                return self._path.read_text()
            except FileNotFoundError:
                return ""

    def _write(self) -> None:
        self._renewals += 1
        write_text(self._path, f"{self._owner} {self._renewals:012}")
