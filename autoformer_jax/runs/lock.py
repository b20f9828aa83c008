"""One writer to a folder, by a lock that dies with its process."""

import contextlib
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator

import filelock
from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.runs.files import is_remote

_log = logging.getLogger(__name__)

# A bucket has no locks. Its writer renews a lease this often, and one that misses six is dead.
RENEWAL_SECONDS = 5.0
_MISSED_RENEWALS = 6


@contextlib.contextmanager
def sole_writer(folder: epath.Path) -> Iterator[Callable[[], None]]:
    """Creates and holds ``folder``, or refuses. Yields a check that it is still held."""
    folder.mkdir(parents=True, exist_ok=True)
    if is_remote(folder):
        with _Lease(folder / ".lock").held() as check:
            yield check
        return
    try:
        held = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(folder) from None
    with held:
        yield lambda: None


def _in_use(folder: epath.Path) -> UserError:
    return UserError(
        f"Another run is writing to {folder}. Wait for it or stop it, or give another --workdir."
    )


class _Lease:
    """A file that its owner keeps rewriting. Watching it change needs no clocks that agree."""

    def __init__(self, path: epath.Path) -> None:
        self._path, self._owner, self._renewals = path, secrets.token_hex(8), 0

    @contextlib.contextmanager
    def held(self) -> Iterator[Callable[[], None]]:
        self._outwait()
        self._write()
        time.sleep(RENEWAL_SECONDS / 2)  # Of two that start together, the later write stands.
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
                self._path.unlink()

    def _outwait(self) -> None:
        if not (seen := self._read()):
            return
        patience = _MISSED_RENEWALS * RENEWAL_SECONDS
        _log.info(
            "Waiting up to %.0f s to see if the writer of %s lives.", patience, self._path.parent
        )
        deadline = time.monotonic() + patience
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
            except Exception as error:  # Each storage client has its own. The next try may work.
                _log.warning("The lock %s could not be renewed (%r).", self._path, error)

    def _check(self) -> None:
        if not self._is_mine():
            raise _in_use(self._path.parent)

    def _is_mine(self) -> bool:
        return self._read().startswith(self._owner)

    def _read(self) -> str:
        try:
            return self._path.read_text()
        except FileNotFoundError:
            return ""

    def _write(self) -> None:
        self._renewals += 1
        self._path.write_text(f"{self._owner} {self._renewals:012}")
