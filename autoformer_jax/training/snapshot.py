"""All that a run needs to go on or to be scored, on the host."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.errors import UserError
from autoformer_jax.models import Model
from autoformer_jax.models.weights import Params, buffers_of, params_of, with_params
from autoformer_jax.training.checkpoint import Checkpoint
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.state import TrainState, initial_state

T = TypeVar("T")
Arrays = Mapping[str, np.ndarray]


class Weights(NamedTuple):
    """The arrays that `with_params` takes."""

    params: Params
    buffers: Params

    def put_in(self, model: Model) -> Model:
        """Returns a copy of the model with these arrays, on the device."""
        return with_params(model, *jax.device_put(self))


def weights_to_score(state: TrainState) -> Weights:
    """Returns the averaged weights if the state has any, and otherwise its own."""
    return Weights(state.params if state.average is None else state.average, state.buffers)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A run at one step, in NumPy arrays, which belong to no device.

    Attributes:
        state: What the next step starts from.
        best: The weights at ``progress.best_step``. With them, one good checkpoint is enough.
        progress: Where the run stands.
    """

    state: TrainState
    best: Weights
    progress: Progress

    @classmethod
    def first(cls, model: Model, config: TrainConfig) -> "Snapshot":
        """Returns a run before its first step."""
        state = jax.tree.map(np.array, initial_state(model, seed=config.seed, config=config))
        return cls(state=state, best=weights_to_score(state), progress=Progress())

    @classmethod
    def of_weights(cls, model: Model, progress: Progress) -> "Snapshot":
        """Returns one that only stores a model, and from which no step can be taken."""
        weights = jax.tree.map(np.asarray, Weights(params_of(model), buffers_of(model)))
        fields: dict[str, Any] = {"step": None, "optimizer_state": None, "key": None}
        state = TrainState(**fields, **weights._asdict())
        return cls(state=state, best=Weights({}, {}), progress=progress)

    def advanced(self, state: TrainState, progress: Progress) -> "Snapshot":
        """Returns the next snapshot. One must be taken at each epoch's end, to keep the best."""
        best = weights_to_score(state) if progress.best_step == progress.step else self.best
        return Snapshot(state=state, best=best, progress=progress)

    def chosen_model(self, model: Model) -> Model:
        """Returns the model with the weights that stand for the run if it ends here."""
        current = self.progress.chosen_step == self.progress.step
        return (weights_to_score(self.state) if current else self.best).put_in(model)

    def checkpoint(self) -> Checkpoint:
        """Returns what a run stores. Flat names such as ``params.bias`` owe nothing to Flax."""
        arrays = by_name(self.state) | by_name(_best_by_name(self.best))
        metadata = dataclasses.asdict(self.progress)
        return Checkpoint(number=self.progress.step, arrays=arrays, metadata=metadata)

    def restored(self, checkpoint: Checkpoint) -> "Snapshot":
        """Returns a snapshot of the same model as this one, from what `checkpoint` gave."""
        return Snapshot(
            state=from_names(self.state, checkpoint.arrays, ("params", "buffers")),
            best=_weights_under(("best", "best_buffers"), self.best, checkpoint.arrays),
            progress=Progress(**checkpoint.metadata),
        )


def with_chosen_weights(model: Model, checkpoint: Checkpoint) -> Model:
    """Returns the model with the weights that stand for a stored run. It needs no optimiser."""
    progress, names = Progress(**checkpoint.metadata), ("best", "best_buffers")
    if progress.chosen_step == progress.step:
        averaged = any(name.startswith("average.") for name in checkpoint.arrays)
        names = "average" if averaged else "params", "buffers"
    return with_stored_weights(model, checkpoint.arrays, names)


def with_stored_weights(
    model: Model, arrays: Arrays, names: tuple[str, str] = ("params", "buffers")
) -> Model:
    """Returns the model with the weights and the buffers that are stored under these names."""
    like = Weights(params_of(model), buffers_of(model))
    return _weights_under(names, like, arrays).put_in(model)


def _best_by_name(best: Weights) -> dict[str, Params]:
    return {"best": best.params, "best_buffers": best.buffers}


def _weights_under(names: tuple[str, str], like: Weights, arrays: Arrays) -> Weights:
    found = from_names(dict(zip(names, like, strict=True)), arrays, names)
    return Weights(found[names[0]], found[names[1]])


def from_names(like: T, arrays: Arrays, whole: tuple[str, ...]) -> T:
    """Undoes `by_name`, for a tree like ``like``. Floats may have been stored in another width.

    Of the stored names that start with one of ``whole``, none may be left over.
    """
    mine = by_name(like)
    for name in sorted(mine.keys() | {name for name in arrays if name.split(".")[0] in whole}):
        stored, built = arrays.get(name), mine.get(name)
        if _form(stored, "float") != _form(built, "float"):
            raise UserError(
                f"The checkpoint is of another model: {name} is {_form(stored)} there, and"
                f" {_form(built)} by the folder's settings and the code. Restore what has changed,"
                " or use a new folder."
            )
    tree: T = jax.tree.map_with_path(
        lambda path, x: arrays[_name(path)].astype(x.dtype) if x.size else x, like
    )
    return tree


def by_name(tree: Any) -> dict[str, np.ndarray]:
    """Returns a tree's arrays by their dotted paths, but for empty ones, which orbax refuses."""
    return {_name(path): np.asarray(x) for path, x in jax.tree.leaves_with_path(tree) if x.size}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _form(x: np.ndarray | None, floats: str | None = None) -> str:
    if x is None:
        return "absent"
    floating = floats and jnp.issubdtype(x.dtype, jnp.floating)
    return f"{floats if floating else x.dtype}{list(x.shape)}"
