"""The writing of a folder while training goes on, by the leader on behalf of all processes."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from autoformer_jax.errors import UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.runs.folder import Folder
from autoformer_jax.runs.metrics import MetricsLog, require_tensorboard
from autoformer_jax.runs.profiling import profiled
from autoformer_jax.storage.files import reaching
from autoformer_jax.storage.lock import sole_writer
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.hosts import Hosts

T = TypeVar("T")


class Writer(contextlib.ExitStack):
    """Every process makes the same calls, and a failure of the leader's raises in all.

    Args:
        folder: The folder, which `claim` holds until this context is left.
        hosts: The processes.
        tensorboard: Whether to mirror the metrics for TensorBoard.
        profile: Whether `watch` records a profile.
        on_metrics: Called with each row, once its checkpoint, if any, is saved.
    """

    def __init__(
        self,
        folder: Folder,
        hosts: Hosts,
        *,
        tensorboard: bool = False,
        profile: bool = False,
        on_metrics: Callable[[Metrics], None] | None = None,
    ) -> None:
        super().__init__()
        self.hosts = hosts
        self.folder, self._on_metrics = folder, on_metrics or (lambda row: None)
        self._tensorboard, self._profile = tensorboard, profile

    def claim(self, check_fit: Callable[[], object]) -> Checkpoint | None:
        """Locks the folder if ``check_fit`` passes, and gives all its newest good checkpoint."""

        def claim() -> Checkpoint | None:
            if self._tensorboard:
                require_tensorboard()
            with reaching(self.folder.path):
                check_fit()  # Before the lock, so that a mistake creates nothing.
                self._check_held = self.enter_context(sole_writer(self.folder.path))
                check_fit()
                return self.folder.newest_checkpoint()

        found = self.hosts.leader(claim)
        self.hosts.warn_if_local(self.folder.path)
        if (head := self.hosts.from_leader(found and [found.number, found.metadata])) is None:
            return None
        arrays = self.hosts.arrays_from_leader(found.arrays if found else {})
        return Checkpoint(number=head[0], arrays=arrays, metadata=head[1])

    def beside(self, folder: Folder) -> "Writer":
        """Returns a writer with the same options for another folder."""
        options = {"tensorboard": self._tensorboard, "profile": self._profile}
        return Writer(folder, self.hosts, on_metrics=self._on_metrics, **options)

    def write(self, action: Callable[..., object], *arguments: Any) -> None:
        """Has the leader call ``action``, if the folder is still its own."""

        def write() -> None:
            self._check_held()
            with self._disk_errors():
                action(*arguments)

        self.hosts.leader(write)

    def start_metrics(self, keep: Callable[[Metrics], bool]) -> None:
        """Opens metrics.jsonl, cut back to the rows that ``keep`` picks."""

        def start() -> None:
            events = self.folder.tensorboard if self._tensorboard else None
            self._metrics = MetricsLog(self.folder.metrics, keep, events)
            self.callback(self._metrics.close)

        self.write(start)

    def log(self, rows: list[Metrics], save: Callable[[], None] | None = None) -> None:
        """Adds rows of metrics, then calls ``save``: no checkpoint is ever ahead of the rows."""

        def log() -> None:
            with self._disk_errors():
                self._metrics.add(rows)
                if save:
                    self._check_held()
                    self._metrics.flush()
                    save()
            for row in rows:
                self._on_metrics(row)

        self.hosts.leader(log)

    def watch(self, dispatches: Iterator[T]) -> Iterator[T]:
        """Passes the items on, the first time under the profiler if that was asked for."""
        if not (self._profile and self.hosts.leads):
            return dispatches
        self._profile = False
        return self.enter_context(contextlib.closing(profiled(dispatches, self.folder.profile)))

    @contextlib.contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            with reaching(self.folder.path):
                yield
        except OSError as error:
            raise UserError(
                f"Writing in {self.folder.path} failed ({error}). Check the free space and the"
                " permissions, and run the same command again."
            ) from error
