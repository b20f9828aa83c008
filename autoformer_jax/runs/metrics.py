"""metrics.jsonl, and its mirror for TensorBoard."""

import importlib.util
import json
from collections.abc import Callable, Iterable
from typing import Any

from etils import epath

from autoformer_jax.errors import UserError
from autoformer_jax.messages import Metrics
from autoformer_jax.storage.files import is_remote, json_objects, reaching, write_text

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
