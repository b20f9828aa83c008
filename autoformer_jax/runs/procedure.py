"""How a model is fitted. Most take steps of one optimiser. `runs.blending` has another way."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.models import Model, ModelConfig
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.results import Trained, conclude
from autoformer_jax.runs.stepping import say_finished, steps_in_folder, steps_in_memory
from autoformer_jax.runs.writer import Writer
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.callbacks import Callbacks

# Trains a run's model further. It is told how many steps that model's best weights took.
Further = Callable[[Run, int], Model]


class Procedure:
    """Fits one model by steps of training, or by solving it.

    Attributes:
        refit_share: The steps of a refit, as a share of those that the best weights took.
    """

    refit_share = 1.0

    def resolved(self, config: Config, dataset: Dataset) -> ModelConfig:
        """Returns the model's config with all that it leaves to the data spelt out."""
        config.train.epoch_length(dataset.training_windows)  # It refuses too few windows.
        return config.model

    def train(
        self, run: Run, callbacks: Callbacks, writer: Writer | None = None, *, quiet: bool = False
    ) -> Trained:
        """Takes a run to its end and scores it, in the writer's folder or else in memory.

        ``quiet`` does not say if the folder's run is finished already.
        """
        if writer is None:
            return conclude(run, steps_in_memory(run, callbacks))
        folder = cast(WorkFolder, writer.folder)
        last, first_step = steps_in_folder(run, folder, writer, callbacks)
        results = run.hosts.ask_leader(folder.read_results)
        if results.get("steps") != last.progress.step:
            return conclude(run, last, writer, resumed_from=first_step or None)
        if not quiet:
            say_finished(folder, last.progress.step)
        return Trained(last.chosen_model(run.model), results)

    def held_out_origins(self, run: Run) -> Indices:
        """Returns the windows that training leaves to choose and to calibrate on."""
        return np.asarray(run.dataset.splits.validation)

    def reweighed(
        self, run: Run, model: Model, origins: Indices, unseen: np.ndarray | None = None
    ) -> Model:
        """Returns the model with its parts weighed on these windows. One model stays as it is.

        Given the rows that are ``unseen``, only those count, beside what it chose before.
        """
        return model

    def weighed_like(self, model: Model, other: Model) -> Model:
        """Returns the model with its parts weighed as those of another of its config are."""
        return model

    def trained_further(
        self, run: Run, model: Model, results: dict[str, Any], further: Further
    ) -> Model:
        """Applies ``further`` to each part, on the run's windows. ``results`` are of its fit."""
        return further(dataclasses.replace(run, model=model), results["best_step"])

    def inspected(self, models: Sequence[Model], data: Dataset) -> tuple[Sequence[Model], Dataset]:
        """Returns the part of each model whose lags to show, and its windows."""
        return models, data
