"""Which candidates a table gets, and the windows and settings that each is trained with."""

import dataclasses

import jax
import numpy as np

from autoformer_jax.batch import Batch, Outputs
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.marks import clock_of
from autoformer_jax.data.splits import Origins, Splits
from autoformer_jax.models import AutoformerConfig, BlendConfig, ModelConfig
from autoformer_jax.models.blend.model import linear_rows
from autoformer_jax.ops.limits import limited
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.config import Function, TrainConfig
from autoformer_jax.training.objective import observed_mean, pinball_loss

TRAINED = ("tuned", "recipe")
# With fewer training windows of all targets, training costs more time than it is worth.
_FEWEST_WINDOWS = 1000
# Fine-tuning reads each target alone, and with more than this a step would be too slow.
_MOST_TUNED_TARGETS = 64
# The most steps of fine-tuning, and about how many rows they may read in all.
_TUNING_STEPS, _TUNING_ROWS = 400, 45_000_000
# A window costs as much as this many rows, apart from its own.
_ROWS_OF_OVERHEAD = 1500
# The recipe is not trained on a window in which a target is so many deviations from its mean.
_FAR = 50


def default_model(data: DataConfig) -> ModelConfig:
    """Returns the model for data that names none. Transforms are for the recipe alone."""
    return BlendConfig() if data.path and not data.transforms else AutoformerConfig()


def blend_for(config: BlendConfig, dataset: Dataset, train: TrainConfig) -> BlendConfig:
    """Returns the config with all that it leaves to the table spelt out."""
    data, panel, targets = dataset.config, dataset.panel, len(dataset.shapes.targets)
    context, clock = config.recipe_context or dataset.full_context, clock_of(panel.frame.index)
    span = (clock[panel.ends - 1] - clock[panel.starts]).sum(dtype=float)
    whole = len(dataset.with_history(dataset.splits.train, context)) * targets
    # Settings of training ask for some.
    is_asked = dataclasses.replace(train, seed=TrainConfig.seed) != TrainConfig()
    longest = min(np.diff(panel.borders).max(), dataset.shapes.context)
    suits = {
        "pretrained": True,
        "tuned": dataset.training_windows * targets >= _FEWEST_WINDOWS
        and targets <= _MOST_TUNED_TARGETS,
        "recipe": whole >= (1 if is_asked else _FEWEST_WINDOWS),
        "linear": longest >= 2 * linear_rows(dataset.season, data.sizes.horizon),
    }
    return dataclasses.replace(
        config,
        candidates=config.candidates or tuple(name for name in suits if suits[name]),
        recipe_context=context,
        step=config.step or float(f"{span / (len(clock) - len(panel.starts)) / DAY:.6g}"),
        season=dataset.season,
        future=len(data.known_ahead),
        day_mark=config.day_mark if config.recipe_context else _day_mark(dataset),
    )


def _day_mark(dataset: Dataset) -> int | None:
    """Returns the position of the first mark of the day's cycle, if there is one."""
    cycles = dataset.config.calendar or ()
    if "day" not in cycles:
        return None
    return sum(part.table.shape[1] for part in dataset.series.calendar[: cycles.index("day")])


def for_tuning(
    dataset: Dataset, origins: Origins, train: TrainConfig
) -> tuple[Dataset, TrainConfig]:
    """Returns the data and the settings to fine-tune the pretrained model on those windows.

    It is not validated as it goes, since the blend's choice does that.
    """
    shapes, covariates = (
        dataset.shapes,
        2 if dataset.config.past or dataset.config.known_ahead else 1,
    )
    batch = max((32 if shapes.context > 256 else 64) // len(shapes.targets), 1)
    rows = batch * len(shapes.targets) * (shapes.context + _ROWS_OF_OVERHEAD) * covariates
    passes = 4 * len(origins) // batch + 1
    planned = train.epochs * train.epoch_length(len(origins))
    settings = TrainConfig(
        loss="pinball",
        learning_rate=3e-4,
        batch_size=batch,
        epochs=1,
        steps_per_epoch=min(_TUNING_STEPS, _TUNING_ROWS // rows + 1, passes, planned),
        max_steps=train.max_steps,
        seed=train.seed,
        steps_per_dispatch=train.steps_per_dispatch,
        checkpoint_every=train.checkpoint_every,
    )
    splits = dataclasses.replace(dataset.splits, train=origins, validation=())
    return dataclasses.replace(dataset, splits=splits), settings


def for_recipe(
    dataset: Dataset, splits: Splits, train: TrainConfig, context: int
) -> tuple[Dataset, TrainConfig]:
    """Returns the same for the recipe, whose windows are shorter, and whole."""
    own = dataclasses.replace(
        dataset,
        config=dataclasses.replace(dataset.config, context=context, robust=True),
        shapes=dataclasses.replace(dataset.shapes, context=context),
        marks="cycles",
    )
    rows, count, panel = dataset.series, len(own.shapes.targets), dataset.panel
    values = np.asarray(rows.values)[:, :count]
    means = np.add.reduceat(values, panel.starts, dtype=float) / np.diff(panel.borders)[:, None]
    is_far = (abs(values - panel.by_row(means.astype(values.dtype))) > _FAR).any(axis=1)
    far = np.append(0, is_far.cumsum(dtype=np.int32))
    # The covariates are limited as the blend will limit them.
    channels = rows.values.at[:, count:].set(limited(rows.values[:, count:]))
    rows = dataclasses.replace(
        rows, values=channels, covariates=limited(rows.covariates), has_short_histories=False
    )

    def usable(origins: Origins) -> Indices:
        origins = own.with_history(origins, context)
        return origins.compress(far[origins + own.shapes.horizon] == far[origins - context])

    splits = dataclasses.replace(
        splits, train=usable(splits.train), validation=usable(splits.validation), test=()
    )
    if train.steps_per_epoch == TrainConfig.steps_per_epoch:  # An epoch takes at most two passes.
        passes = 2 * len(splits.train) // train.batch_size + 1
        train = dataclasses.replace(train, steps_per_epoch=min(train.steps_per_epoch or 1, passes))
    if train.select_by == "mse":
        train = dataclasses.replace(train, select_by="pinball")
    if callable(train.loss):
        train = dataclasses.replace(train, loss=_with_quantiles(train.loss))
    return dataclasses.replace(own, splits=splits, series=rows), train


def _with_quantiles(loss: Function) -> Function:
    """Adds the pinball loss to a user's, which may know nothing of quantiles."""

    def loss_with_quantiles(outputs: Outputs, batch: Batch) -> jax.Array:
        terms = loss(outputs, batch), pinball_loss(outputs, batch)
        return observed_mean(terms[0], batch) + observed_mean(terms[1], batch)

    return loss_with_quantiles
