"""Writes a folder as training goes on: its checkpoints, metrics, events and profile."""

import contextlib
import importlib.util
import itertools
import json
import logging
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax
from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.runs.folder import Folder
from autoformer_jax.storage.files import BucketError, is_remote, json_objects, reaching, write_text
from autoformer_jax.storage.lock import sole_writer
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.hosts import Hosts

_log = logging.getLogger(__name__)

_SCALARS = ("train_loss", "learning_rate", "validation_mse", "validation_score")
_OURS = ".autoformer"


def require_tensorboard() -> None:
    if importlib.util.find_spec("tensorboardX") is None:
        raise UserError(
            "--tensorboard needs tensorboardX. Install it with `pip install tensorboardX`, or"
            " with this package's tensorboard extra."
        )


class MetricsLog:
    """Adds rows to a file. Close it when done.

    Args:
        path: The file.
        keep: Picks the rows that stay of those that it has: a resumed run writes the rest again.
        tensorboard: A folder whose events are to show the same rows, the earlier ones too.
    """

    def __init__(
        self,
        path: epath.Path,
        keep: Callable[[Metrics], bool],
        tensorboard: epath.Path | None = None,
    ) -> None:
        self._path = path
        self._rows = [row for row in json_objects(path, by_line=True) if keep(row)]
        write_text(path, _lines(self._rows))
        self._events = None if tensorboard is None else _fresh_events(tensorboard)
        self._mirror(self._rows)

    def add(self, rows: list[Metrics]) -> None:
        if is_remote(self._path):
            self._rows += rows
        else:
            with self._path.open("a") as file:
                file.write(_lines(rows))
        self._mirror(rows)

    def flush(self) -> None:
        """Writes what is pending. An object in a bucket cannot grow, so it is written whole."""
        if is_remote(self._path):
            write_text(self._path, _lines(self._rows))
        if self._events:
            self._events.flush()

    def close(self) -> None:
        if self._events:
            with reaching(self._path.parent):
                self._events.close()

    def _mirror(self, rows: Iterable[Metrics]) -> None:
        if self._events is None:
            return
        for row in rows:
            member = f"/member_{row['member']}" if "member" in row else ""
            for name in row.keys() & _SCALARS:
                self._events.add_scalar(name + member, row[name], row["step"])


def _lines(rows: Iterable[Metrics]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def _fresh_events(folder: epath.Path) -> Any:
    import tensorboardX  # Not at the top: it is an extra.

    for path in folder.glob(f"events.out.tfevents.*{_OURS}"):
        path.unlink()
    return tensorboardX.SummaryWriter(str(folder), filename_suffix=_OURS)


T = TypeVar("T")

_DISPATCHES = 2  # Two are enough to show what the host does between dispatches.


def profiled(dispatches: Iterator[T], folder: epath.Path) -> Generator[T, None, None]:
    """Yields the items of ``dispatches``, and writes a profile of the first two into ``folder``."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # Tracing each Python call slows what it measures.
    with tempfile.TemporaryDirectory() as scratch:  # The folder may be in a bucket.
        jax.profiler.start_trace(scratch, profiler_options=options)
        try:
            yield from itertools.islice(dispatches, _DISPATCHES)
        finally:
            _stop_and_copy(Path(scratch), folder)
    yield from dispatches


def _stop_and_copy(scratch: Path, folder: epath.Path) -> None:
    try:
        jax.profiler.stop_trace()
        for path in scratch.rglob("*.*"):
            copy = folder / path.relative_to(scratch)
            with reaching(copy):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(path.read_bytes())
    except (OSError, BucketError, jax.errors.JaxRuntimeError) as error:
        _log.warning("The profile could not be written (%s). Training goes on.", error)
    else:
        _log.info("The profile is in %s.", folder)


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
