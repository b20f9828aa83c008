"""Turns SIGTERM and Ctrl-C into a stop request, which training checks between dispatches."""

import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any, Self

from autoformer_jax.errors import Stopped
from autoformer_jax.training.hosts import Hosts


class StopRequests(contextlib.AbstractContextManager["StopRequests"]):
    """A context manager that records SIGTERM and Ctrl-C instead of ending the process.

    Python allows signal handlers only in the main thread, so in any other it installs none.
    """

    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._received, self._agreed = hosts, 0, 0
        self._old_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._old_handlers[number] = signal.signal(number, self._record_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def requested(self) -> bool:
        """Returns whether any process has received a signal.

        All processes must call it together, so that they all stop at the same step.
        """
        self._agreed = self._hosts.largest(self._received)
        return bool(self._agreed)

    def answer(self, saved: str) -> None:
        """Raises `Stopped` if a stop was requested. Call it only when everything is saved.

        ``saved`` is a sentence for the message that says what was saved.
        """
        if self.requested():
            cause = "Ctrl-C" if self._agreed == signal.SIGINT else "SIGTERM"
            raise Stopped(
                f"Stopped by {cause}. {saved} Run the same command to go on.", self._agreed
            )

    def _record_signal(self, number: int, frame: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = int(number)
        if number == signal.SIGINT:
            # This avoids logging, as the signal may have interrupted a write to the same stream.
            os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to leave without one.\n")
