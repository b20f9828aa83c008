"""The loop of one run, with each batch split over the devices. It touches no file."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from autoformer_jax.data.dataset import Dataset
from autoformer_jax.models import Model
from autoformer_jax.training.config import TrainConfig
from autoformer_jax.training.evaluation import scaled_mse
from autoformer_jax.training.schedule import Report, StepSchedule
from autoformer_jax.training.sharding import AXIS, DeviceMesh
from autoformer_jax.training.snapshot import Snapshot
from autoformer_jax.training.state import Hyperparams, with_params
from autoformer_jax.training.step import PADDING, make_dispatch, make_update


class Loop:
    """Making one compiles its step. ``snapshot`` is the last one taken."""

    def __init__(
        self,
        model: Model,
        dataset: Dataset,
        config: TrainConfig,
        mesh: DeviceMesh,
        start: Snapshot,
    ) -> None:
        self.snapshot = start
        self._model, self._mesh = model, mesh
        self._dataset = dataclasses.replace(dataset, series=mesh.replicate(dataset.series))
        own_rows = functools.partial(mesh.own_rows, fill=PADDING)
        self._course = StepSchedule(config, dataset.splits.train, own_rows)
        self._state = mesh.replicate(start.state)
        hyperparams = Hyperparams.from_configs(model.config, config)
        self._hyperparams = mesh.replicate(jax.tree.map(np.float32, hyperparams))

        update = make_update(model, config, steps_per_epoch=self._course.per_epoch, axis_name=AXIS)
        dispatch = mesh.jit(
            make_dispatch(update, dataset.shapes),
            split=(False, False, True, False, False),
            donate=[0],
        )
        self.compiled = dispatch.lower(*self._arguments(0)[0]).compile()

    def run(self, stop: Callable[[], bool] = bool) -> Iterator[Report]:
        """Trains to the end, and reports after each dispatch.

        A snapshot is taken before each report whose checkpoint is due. ``stop`` is asked after
        each dispatch: if it says so, a checkpoint is due there and the loop ends.

        Raises:
            DivergenceError: In place of a report on a state that is not finite.
        """
        course, progress, stopping = self._course, self.snapshot.progress, False
        while not (stopping or progress.stop_reason(course.config, course.per_epoch)):
            arguments, count = self._arguments(progress.step)
            self._state, *outcome = self.dispatch(*arguments)
            losses, finite = self._mesh.fetch(outcome)
            report = course.report(progress, losses[:count], finite, self._validate)
            progress, stopping = report.progress, stop()
            if stopping or report.checkpoint_due:
                self.snapshot = self.snapshot.advanced(self._mesh.fetch(self._state), progress)
                report = dataclasses.replace(report, checkpoint_due=True)
            yield report

    def dispatch(self, *arguments: object) -> Any:
        """Takes several steps on the devices."""
        return self.compiled(*arguments)

    def _arguments(self, step: int) -> tuple[tuple[object, ...], int]:
        origins, count = self._course.next_origins(step)
        placed = self._mesh.join(origins), self._mesh.replicate(np.int32(count))
        return (self._state, self._dataset.series, *placed, self._hyperparams), count

    def _validate(self) -> float:
        model, dataset = with_params(self._model, self._state.params), self._dataset
        batch_size = self._course.config.batch_size
        return scaled_mse(model, dataset, dataset.splits.validation, batch_size, self._mesh)
