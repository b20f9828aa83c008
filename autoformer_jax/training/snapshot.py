"""All that a run needs to go on or to be scored, on the host."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import numpy as np

from autoformer_jax.errors import UserError
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.state import Params, TrainState

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A run at one step, in NumPy arrays, which belong to no device.

    Attributes:
        state: What the next step starts from.
        best: The weights at ``progress.best_step``. With them, one good checkpoint is enough.
        progress: Where the run stands.
    """

    state: TrainState
    best: Params
    progress: Progress

    @classmethod
    def first(cls, state: TrainState) -> "Snapshot":
        """Before the first step."""
        state = jax.tree.map(np.array, state)
        return cls(state=state, best=state.params, progress=Progress())

    def advanced(self, state: TrainState, progress: Progress) -> "Snapshot":
        """The next snapshot. One must be taken at each epoch's end, or the best is missed."""
        best = state.params if progress.best_step == progress.step else self.best
        return Snapshot(state=state, best=best, progress=progress)

    @property
    def chosen(self) -> Params:
        """The weights that stand for the run if it ends here."""
        return self.state.params if self.progress.chosen_step == self.progress.step else self.best

    def arrays(self) -> dict[str, np.ndarray]:
        """By flat names such as ``params.projection.bias``, which owe nothing to Flax's classes."""
        return by_name(self.state) | by_name({"best": self.best})

    def checkpoint(self) -> Checkpoint:
        """What a run stores."""
        facts = dataclasses.asdict(self.progress)
        return Checkpoint(number=self.progress.step, arrays=self.arrays(), facts=facts)

    def resumed(self, checkpoint: Checkpoint) -> "Snapshot":
        """A snapshot of the same model as this one, from what `checkpoint` gave."""
        return self.restored(checkpoint.arrays, Progress(**checkpoint.facts))

    def restored(self, arrays: Mapping[str, np.ndarray], progress: Progress) -> "Snapshot":
        """A snapshot of the same model as this one, from what `arrays` gave."""
        best = {name: array for name, array in arrays.items() if name.startswith("best.")}
        state = {name: array for name, array in arrays.items() if name not in best}
        return Snapshot(
            state=from_names(self.state, state),
            best=from_names({"best": self.best}, best)["best"],
            progress=progress,
        )


def from_names(like: T, arrays: Mapping[str, np.ndarray]) -> T:
    """The inverse of `by_name`, for a tree of the same structure, shapes and dtypes as ``like``."""
    mine = by_name(like)
    for name in sorted(mine.keys() | arrays.keys()):
        if (stored := _form(arrays.get(name))) != (built := _form(mine.get(name))):
            raise UserError(
                f"The checkpoint is of another model: {name} is {stored} there, and {built} by the"
                " folder's settings. Restore the folder from a copy, or use a new one."
            )
    tree: T = jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in mine])
    return tree


def by_name(tree: Any) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _form(x: np.ndarray | None) -> str:
    return "absent" if x is None else f"{x.dtype}{list(x.shape)}"
