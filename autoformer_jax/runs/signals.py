"""Turns SIGTERM and Ctrl-C into a request that the loop answers between dispatches."""

import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any, Self

from autoformer_jax.errors import Stopped
from autoformer_jax.training.hosts import Hosts


class StopRequests(contextlib.AbstractContextManager["StopRequests"]):
    """Holds both signals back while it is entered, which Python allows in the main thread only."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts, self._received, self._agreed = hosts, 0, 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._before = {
                n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def requested(self) -> bool:
        """Whether any process has had a signal. All ask together, so all stop at one step."""
        self._agreed = self._hosts.largest(self._received)
        return bool(self._agreed)

    def answer(self, saved: str) -> None:
        """Raises `Stopped` if a stop was requested. Call it where everything is saved."""
        if self.requested():
            cause = "Ctrl-C" if self._agreed == signal.SIGINT else "SIGTERM"
            raise Stopped(
                f"Stopped by {cause}. {saved} Run the same command to go on.", self._agreed
            )

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self._received == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = int(number)
        if number == signal.SIGINT:
            # Not through logging: this may have interrupted a write to the same stream.
            os.write(2, b"\nSaving a checkpoint. Press Ctrl-C again to leave without one.\n")
