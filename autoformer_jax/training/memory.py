"""Refuses a run that could not fit in memory, before it takes any."""

from typing import Any

import jax
from flax import nnx

from autoformer_jax.batch import Shapes
from autoformer_jax.models import ModelConfig
from autoformer_jax.storage.memory import require_memory
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.sharding import DeviceMesh

_SMALLER_STEP = (
    "Lower train.batch_size, raise train.microbatches, set train.remat, or shorten data.context."
)
# Counting a model's weights takes a trace, which one with no matrix of this size is spared.
_LARGE_MATRIX = 2**22


def require_room_to_train(
    model: ModelConfig, train: TrainConfig, shapes: Shapes, mesh: DeviceMesh
) -> None:
    """Checks the batch of windows, and the weights with their copies."""
    limit, steps = mesh.bytes_per_device(), shapes.context + shapes.horizon
    sharing = len(mesh) if limit else mesh.processes
    values = train.batch_size * steps * (shapes.channels + shapes.marks + len(shapes.targets))
    what = f"A batch of {train.batch_size:,} windows of {steps:,} steps"
    require_memory(what, 8 * values / sharing, "Lower train.batch_size or data.context.", limit)
    width = getattr(model, "d_model", 1)
    if (
        max(width * max(width, getattr(model, "d_ff", 1)), shapes.context * shapes.horizon)
        < _LARGE_MATRIX
    ):
        return
    abstract = nnx.eval_shape(lambda: model.build(shapes, rngs=nnx.Rngs(0)))
    count = sum(leaf.size for leaf in jax.tree.leaves(nnx.state(abstract, nnx.Param)))
    what, remedy = f"Training {count:,} weights", "Lower model.d_model, model.d_ff or the layers."
    # A device holds the weights, their gradient and Adam's two moments. The host holds the model,
    # its best weights, and two snapshots.
    require_memory(what, 4 * 4 * count, remedy, limit)
    require_memory(
        what, 4 * (8 + (0 if limit else 4 * len(mesh) // mesh.processes)) * count, remedy
    )


def require_room_for_step(compiled: Any, mesh: DeviceMesh) -> None:
    """Checks the working memory that the compiler has planned for a step."""
    if analysis := compiled.memory_analysis():
        limit = mesh.bytes_per_device()
        copies = 1 if limit else len(mesh) // mesh.processes
        require_memory(
            "A training step", copies * analysis.temp_size_in_bytes, _SMALLER_STEP, limit
        )
