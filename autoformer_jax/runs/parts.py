"""The data, the model and the first state that a config stands for."""

from flax import nnx

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.line import solve_line
from autoformer_jax.data.loading import load_dataset
from autoformer_jax.data.marks import Marks
from autoformer_jax.data.splits import Origins
from autoformer_jax.data.windows import Shapes
from autoformer_jax.models import LineConfig, Model
from autoformer_jax.runs.config import Config
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.state import Params, initial_state, with_params


def dataset_of(data: DataConfig, marks: Marks) -> Dataset:
    """`load_dataset`, with arguments that can be passed by position."""
    return load_dataset(data, marks=marks)


def start_of(
    config: Config, shapes: Shapes, weights: Params | None = None
) -> tuple[Model, Snapshot]:
    """The model, and the run before its first step."""
    model = config.model.build(shapes, rngs=nnx.Rngs(config.train.seed))
    model = model if weights is None else with_params(model, weights)
    return model, Snapshot.first(initial_state(model, seed=config.train.seed))


def solved(config: Config, dataset: Dataset, origins: Origins) -> Params | None:
    """The weights of the line, which needs no steps. None for any other model."""
    if not isinstance(config.model, LineConfig):
        return None
    return {"kernel": solve_line(dataset.series, dataset.shapes, origins).astype("float32")}


def describe(dataset: Dataset) -> str:
    shapes, splits = dataset.shapes, dataset.splits
    return (
        f"{dataset.config.label}: context {shapes.context}, horizon {shapes.horizon},"
        f" channels {shapes.channels}, targets {len(shapes.targets)}. Windows:"
        f" {len(splits.train):,} training, {len(splits.validation):,} validation,"
        f" {len(splits.test):,} test."
    )
