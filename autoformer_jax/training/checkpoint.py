"""Keeps the latest and the best state of a run, through orbax."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from autoformer_jax.errors import UserError
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.state import TrainState


class _KeepSteps:
    """An orbax preservation policy that keeps the steps that it is told to.

    Orbax's own ranks stored metrics, where a tie or a NaN can displace the true best.
    """

    def __init__(self) -> None:
        self.steps: set[int | None] = set()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [not self.steps or checkpoint.step in self.steps for checkpoint in checkpoints]


class Checkpoints:
    """A folder with one subfolder for each kept step. Close it when done."""

    def __init__(self, folder: Path, *, read_only: bool = False) -> None:
        # Not at the top: importing orbax adds a handler to the root logger.
        import orbax.checkpoint as ocp

        self._policy = _KeepSteps()
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            # The next dispatch overwrites the state's buffers, so a save must end first.
            enable_async_checkpointing=False,
            # These two are all that opening can change. Orbax's own read_only logs warnings.
            cleanup_tmp_directories=not read_only,
            create=not read_only,
        )
        self._folder = folder
        self._args = ocp.args
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def close(self) -> None:
        self._manager.close()

    def save(self, state: TrainState, progress: Progress) -> None:
        """Adds a checkpoint, then deletes those that are neither the latest nor the best."""
        items = self._args.Composite(
            state=self._args.StandardSave(_by_name(state)),
            progress=self._args.JsonSave(dataclasses.asdict(progress)),
        )
        self._policy.steps = {progress.step, progress.best_step}
        self._manager.save(progress.step, args=items, force=True)

    def latest(self) -> Progress | None:
        """Where the run stood at its latest checkpoint, if it has one."""
        step = self._manager.latest_step()
        if step is None:
            return None
        return Progress(**self._read(step, "progress", self._args.JsonRestore()))

    def restore(self, step: int, like: TrainState) -> TrainState:
        """The state at ``step``, with the shapes, dtypes and devices of ``like``."""
        template = _by_name(like)
        arrays = self._read(step, "state", self._args.StandardRestore(template))
        state: TrainState = jax.tree.unflatten(
            jax.tree.structure(like), [arrays[name] for name in template]
        )
        return state

    def _read(self, step: int, item: str, how: Any) -> Any:
        try:
            return self._manager.restore(step, args=self._args.Composite(**{item: how}))[item]
        except Exception as error:  # Orbax reports damage in many ways, bare Exception among them.
            raise UserError(
                f"The checkpoint {self._folder / str(step)} cannot be read"
                f" ({type(error).__name__}). Restore it from a copy, or train in a new work folder."
            ) from error


def _by_name(state: TrainState) -> dict[str, jax.Array]:
    """Flat names such as ``params.projection.bias``: the format owes nothing to Flax's classes."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
