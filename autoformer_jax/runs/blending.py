"""How a blend is fitted: each candidate is trained by itself, and then all are stacked."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import numpy as np
from flax import nnx

from autoformer_jax.batch import Batch, Outputs
from autoformer_jax.data.dataset import Dataset
from autoformer_jax.data.loading import MOST_VALIDATION_WINDOWS, most_scored, window_cost
from autoformer_jax.data.marks import Lookup, clock_of
from autoformer_jax.data.splits import at_most
from autoformer_jax.errors import DivergenceError, UserError
from autoformer_jax.models import BlendConfig, Model
from autoformer_jax.models.blend.linear import LinearConfig
from autoformer_jax.models.blend.model import Blend, with_buffers
from autoformer_jax.ops.normalization import limited
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.procedure import (
    Further,
    Procedure,
    say_finished,
    steps_in_folder,
    steps_in_memory,
)
from autoformer_jax.runs.results import Trained, conclude
from autoformer_jax.runs.stacking import HeldOut, best_shares
from autoformer_jax.runs.writer import Writer
from autoformer_jax.storage.files import exists
from autoformer_jax.tables.frequency import DAY
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.config import Function, TrainConfig
from autoformer_jax.training.objective import observed_mean, pinball_loss
from autoformer_jax.training.prediction import forecasts
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.snapshot import Snapshot, with_chosen_weights
from autoformer_jax.training.trainer import Callback, Callbacks, Report

_log = logging.getLogger(__name__)

# With fewer training windows of all targets, training costs more time than it is worth.
_FEWEST_WINDOWS = 1000
# Fine-tuning reads each target alone, and with more than this a step would be too slow.
_MOST_TUNED_TARGETS = 64
# Fine-tuning's rate, and the most steps, passes over the windows, and rows read in all.
_TUNING_RATE, _TUNING_STEPS, _TUNING_PASSES, _TUNING_ROWS = 3e-4, 400, 4, 14_000_000
# Its batch has so many series, and twice as many if the context is within the second number.
_TUNING_BATCH, _SHORT_CONTEXT = 16, 256
# If no candidate is trained, the shares are chosen on up to so many windows.
_MOST_UNTRAINED_WINDOWS = 256
# Training windows are a sample of what may come, so their range of deviations is widened by this.
_BEYOND_TRAINING = 2.0

# A candidate of so many steps or more is judged halfway, on so many windows, at this share.
_LEAST_JUDGED_STEPS, _JUDGED_WINDOWS, _JUDGED_SHARE = 100, 64, 0.25

# Trains the candidate of that name, with one more callback. Returns its last snapshot, and the step
# that it began at.
Steps = Callable[[str, Run, Callback], tuple[Snapshot, int]]


class Blending(Procedure):
    """Gives each candidate an ordinary run, in a work folder within the blend's if that has one."""

    refit_share = 0.5

    def resolved(self, config: Config, dataset: Dataset) -> BlendConfig:
        given, panel = cast(BlendConfig, config.model), dataset.panel
        if not dataset.config.path:
            raise UserError("The blend is for a table. Give data.path, or another model.")
        clock = clock_of(panel.frame.index)
        span = (clock[panel.ends - 1] - clock[panel.starts]).sum(dtype=float)
        blend = dataclasses.replace(
            given,
            whole_context=min(given.whole_context or dataset.whole_context, dataset.shapes.context),
            step=given.step or float(f"{span / (len(clock) - len(panel.starts)) / DAY:.6g}"),
            season=dataset.season,
            future=len(dataset.config.known_ahead),
        )
        candidates = given.candidates or _default_candidates(blend, dataset, config.train)
        return dataclasses.replace(blend, candidates=candidates)

    def train(
        self, run: Run, callbacks: Callbacks, writer: Writer | None = None, *, quiet: bool = False
    ) -> Trained:
        if writer is None:
            last, details = self._stacked(
                run, lambda _, own, pruning: (steps_in_memory(own, (*callbacks, pruning)), 0)
            )
            return conclude(run, last, **details)
        folder = cast(WorkFolder, writer.folder)
        checkpoint = writer.claim(functools.partial(folder.check_fit_for, run))
        results = run.hosts.ask_leader(folder.read_results)
        if checkpoint and results.get("steps") == checkpoint.number:
            has_room = (run.config.train.max_steps or math.inf) > checkpoint.number
            if not (results["stopped_by"] == "max_steps" and has_room):
                if not quiet:
                    say_finished(folder, checkpoint.number)
                return Trained(with_chosen_weights(run.model, checkpoint), results)
        writer.write(folder.write_record, run)
        writer.write(folder.drop_results)

        def steps(name: str, own: Run, pruning: Callback) -> tuple[Snapshot, int]:
            with writer.beside(within := folder.candidate(name)) as beside:
                return steps_in_folder(own, within, beside, (*callbacks, pruning))

        last, details = self._stacked(run, steps, folder)
        writer.write(folder.gather_metrics, run.model.parts)
        if not checkpoint or checkpoint.number != last.progress.step:
            writer.write(folder.save, last)
        return conclude(run, last, writer, **details)

    def held_out_origins(self, run: Run) -> Indices:
        """If no candidate learns from the table, the later training windows are held out too."""
        dataset, origins = run.dataset, super().held_out_origins(run)
        if any(map(_learns, run.model.parts.values())):
            return origins
        rows = int(np.median(dataset.splits.ends[:, 0] - dataset.panel.starts))
        later = dataset.with_history(dataset.splits.train, min(rows // 2, dataset.shapes.context))
        most = most_scored(dataset.config, dataset.needs, _MOST_UNTRAINED_WINDOWS)
        return at_most(np.union1d(later, origins), most)

    def reweighed(
        self, run: Run, model: Model, origins: Indices, unseen: np.ndarray | None = None
    ) -> Blend:
        blend = cast(Blend, model)
        held_out = HeldOut.of(run.dataset, run.held_out.of(blend, origins), unseen)
        before = None if unseen is None else np.asarray(blend.shares[...])
        blend = with_buffers(blend, shares=best_shares(held_out, before))
        _log.info(f"Chosen with the later rows too: {blend.summary}.")
        return blend

    def weighed_like(self, model: Model, other: Model) -> Blend:
        return with_buffers(cast(Blend, model), shares=np.asarray(cast(Blend, other).shares[...]))

    def with_each_part(
        self, run: Run, model: Model, results: dict[str, Any], further: Further
    ) -> Blend:
        """Passes over the candidates that have no share, or that the fit did not train."""
        blend = cast(Blend, model)
        for name, share in blend.chosen.items():
            steps = results["candidates"][name]["best_step"]
            own = _candidate_run(run, blend, name) if share else None
            if own and (steps or not own.takes_steps):
                blend = _with_candidate(blend, name, further(own, steps), own.dataset)
        return blend

    def inspected(self, models: Sequence[Model], data: Dataset) -> tuple[Sequence[Model], Dataset]:
        """That is the first candidate that needs its whole context, as the recipe does."""
        _log.info("For the periods that the pretrained model finds, run `forecast --lags`.")
        blend = cast(Blend, models[0])
        for name, candidate in blend.parts.items():
            if not candidate.config.needs.least_history:
                _log.info(f"This is the {name}, which is {blend.chosen[name]:.0%} of the blend.")
                return [x.parts[name] for x in models], _data_for(candidate, blend, data)
        return models, data

    def _stacked(
        self, run: Run, take_steps: Steps, folder: WorkFolder | None = None
    ) -> tuple[Snapshot, dict[str, Any]]:
        """Returns the blend as its folder stores it, and what its results say of the candidates."""
        blend, reasons, first_steps = cast(Blend, run.model), [], [0]
        found: dict[str, dict[str, Any]] = {x: {"steps": 0, "best_step": 0} for x in blend.parts}
        _log.info(f"Candidates: {', '.join(found)}.")
        for name in found:
            if not (own := _candidate_run(run, blend, name)):
                continue
            _log.info(f"The {name} candidate:")
            own = _with_stored_budget(own, folder.candidate(name)) if folder else own
            try:
                last, first_step = take_steps(name, own.solved(), _pruning(run, blend, name, own))
            except DivergenceError as error:
                raise DivergenceError(f"The candidate {name!r} diverged. {error}") from error
            blend = _with_candidate(blend, name, last.chosen_model(own.model), own.dataset)
            found[name] = {"steps": last.progress.step, "best_step": last.progress.chosen_step}
            per_epoch = own.config.train.epoch_length(own.dataset.training_windows)
            reasons.append(last.progress.stop_reason(own.config.train, per_epoch) or "solved")
            if reasons[-1] == "callback" and last.progress.step == _halfway(own):
                reasons[-1] = "pruned"
            first_steps.append(first_step)

        held_out = HeldOut.of(run.dataset, run.held_out.of(blend, self.held_out_origins(run)))
        blend = with_buffers(blend, shares=best_shares(held_out))
        for name, alone in zip(found, np.eye(len(found)), strict=True):
            found[name] |= {"share": blend.chosen[name], "loss": held_out.loss(alone)}
        _log.info(f"Chosen on validation: {blend.summary}.")
        details = {
            "candidates": found,
            "loss": held_out.loss(np.asarray(blend.shares[...])),
            "stopped_by": "max_steps" if "max_steps" in reasons else (reasons or ["solved"])[-1],
            "resumed_from": max(first_steps) or None,
        }
        progress = Progress(step=max(own["steps"] for own in found.values()))
        return Snapshot.of_weights(blend, progress), details


def _default_candidates(
    blend: BlendConfig, dataset: Dataset, train: TrainConfig
) -> tuple[str, ...]:
    """Returns those of our candidates that the table has the rows for."""
    targets, panel = len(dataset.shapes.targets), dataset.panel
    whole = len(dataset.with_history(dataset.splits.train, blend.whole_context or 1)) * targets
    is_asked = dataclasses.replace(train, seed=TrainConfig.seed) != TrainConfig()
    longest = min(np.diff(panel.borders).max(), dataset.shapes.context)
    suits = {
        "pretrained": True,
        "tuned": dataset.training_windows * targets >= _FEWEST_WINDOWS
        and targets <= _MOST_TUNED_TARGETS,
        "recipe": whole >= (1 if is_asked else _FEWEST_WINDOWS),
        "linear": longest >= 2 * LinearConfig(season=blend.season).rows_for(dataset.shapes.horizon),
    }
    return tuple(name for name in suits if suits[name])


def _learns(candidate: Model) -> bool:
    """Says whether a candidate has weights to be trained or solved on the table."""
    return not candidate.config.is_trained and bool(nnx.state(candidate, nnx.Param))


def _candidate_run(run: Run, blend: Blend, name: str) -> Run | None:
    """Returns the run that trains a candidate from its present weights. None: it has no need."""
    candidate, train = blend.parts[name], run.config.train
    if not _learns(candidate):
        return None
    dataset = _data_for(candidate, blend, run.dataset)
    if not dataset.training_windows:
        _log.warning(f"The table has no window of the history that {name!r} needs to train on.")
        return None
    if candidate.config.is_fine_tuned:  # It is not validated, since the stacking does that.
        train = _for_tuning(dataset, train)
        splits = dataclasses.replace(dataset.splits, validation=())
        dataset = dataclasses.replace(dataset, splits=splits)
    else:
        train = _for_training(dataset, train, candidate.config.usual_training)
    config = Config(data=dataset.config, model=candidate.config, train=train)
    return Run(config, dataset, candidate, run.mesh, run.starting_weights, probes={})


def _halfway(run: Run) -> int | None:
    """Returns the step at which a candidate is judged, unless it has too few."""
    train = run.config.train
    steps = train.epochs * train.epoch_length(run.dataset.training_windows)
    half = steps // 2 // train.steps_per_dispatch * train.steps_per_dispatch
    return half if steps >= _LEAST_JUDGED_STEPS else None


def _pruning(run: Run, blend: Blend, name: str, own: Run) -> Callback:
    """Returns a callback that stops a candidate if a share of it harms the pretrained model."""
    origins = at_most(np.asarray(run.dataset.splits.validation), _JUDGED_WINDOWS)
    first, last = np.eye(len(blend.parts))[[0, list(blend.parts).index(name)]]
    shares = (1 - _JUDGED_SHARE) * first + _JUDGED_SHARE * last

    def judge(report: Report) -> None:
        if report.step == _halfway(own) and len(origins):
            both = with_buffers(
                _with_candidate(blend, name, report.model, own.dataset), shares=shares
            )
            parts = forecasts(both, run.dataset, origins, run.config.train.batch_size, run.mesh)
            held_out = HeldOut.of(run.dataset, parts)
            if held_out.loss(shares) > held_out.loss(first):
                _log.info("It stops here, since it adds nothing to the pretrained model.")
                report.stop()

    return judge


def _with_stored_budget(run: Run, folder: WorkFolder) -> Run:
    """Lets fine-tuning that a folder has begun keep its batch and its count of steps."""
    stored: dict[str, Any] = run.hosts.ask_leader(
        lambda: folder.read_record()["train"] if exists(folder.record) else {}
    )
    if not (stored and run.config.model.is_fine_tuned):
        return run
    budget = {name: stored[name] for name in ("batch_size", "steps_per_epoch")}
    config = dataclasses.replace(run.config, train=dataclasses.replace(run.config.train, **budget))
    return dataclasses.replace(run, config=config)


def _data_for(candidate: Model, blend: Blend, dataset: Dataset) -> Dataset:
    """Returns the blend's rows, in the windows that `Blend` will show this candidate."""
    needs, shapes, rows = candidate.config.needs, candidate.shapes, dataset.series
    rows = dataclasses.replace(rows, has_short_histories=bool(needs.least_history))
    if needs.marks == "step":
        step = np.full((1, 1), blend.config.step, np.float32)
        calendar = jax.device_put((Lookup(step, np.zeros(len(rows.values), np.uint8)),))
        rows = dataclasses.replace(rows, calendar=calendar)
    if not needs.scales_itself:
        past = np.s_[:, len(shapes.targets) :]
        values, covariates = rows.values.at[past].set(limited(rows.values[past])), rows.covariates
        rows = dataclasses.replace(
            rows, values=values, covariates=limited(covariates), centres_windows=True
        )
    usable = functools.partial(dataset.with_history, rows=needs.least_history or shapes.context)
    train, validation = map(usable, (dataset.splits.train, dataset.splits.validation))
    return dataclasses.replace(
        dataset,
        config=dataclasses.replace(dataset.config, context=shapes.context),
        shapes=shapes,
        needs=needs,
        series=rows,
        splits=dataclasses.replace(dataset.splits, train=train, validation=validation, test=()),
    )


def _for_tuning(dataset: Dataset, train: TrainConfig) -> TrainConfig:
    """Returns the settings to fine-tune a candidate, within a budget of rows."""
    shapes, windows = dataset.shapes, dataset.training_windows
    series = _TUNING_BATCH if shapes.context > _SHORT_CONTEXT else 2 * _TUNING_BATCH
    batch = max(series // len(shapes.targets), 1)
    steps = min(
        _TUNING_STEPS,
        _TUNING_ROWS // (batch * window_cost(dataset.config)) + 1,
        _TUNING_PASSES * windows // batch + 1,
        train.epochs * train.epoch_length(windows),
    )
    pace = ("max_steps", "seed", "steps_per_dispatch", "checkpoint_every")
    return TrainConfig(
        loss="pinball",
        learning_rate=_TUNING_RATE,
        batch_size=batch,
        epochs=1,
        steps_per_epoch=steps,
        **{name: getattr(train, name) for name in pace},
    )


def _for_training(dataset: Dataset, train: TrainConfig, usual: dict[str, Any]) -> TrainConfig:
    """Returns the user's settings over the candidate's ``usual`` ones, made to serve quantiles."""
    unset = {k: x for k, x in usual.items() if getattr(train, k) == getattr(TrainConfig, k)}
    train = dataclasses.replace(train, **unset)
    if train.steps_per_epoch == TrainConfig.steps_per_epoch:  # An epoch takes at most two passes.
        passes = 2 * dataset.training_windows // train.batch_size + 1
        train = dataclasses.replace(train, steps_per_epoch=min(train.steps_per_epoch or 1, passes))
    if train.select_by == "mse":
        train = dataclasses.replace(train, select_by="pinball")
    if callable(train.loss):
        train = dataclasses.replace(train, loss=_with_quantiles(train.loss))
    return train


def _with_quantiles(loss: Function) -> Function:
    """Adds the pinball loss to a user's, which may know nothing of quantiles."""

    def loss_with_quantiles(outputs: Outputs, batch: Batch) -> jax.Array:
        terms = loss(outputs, batch), pinball_loss(outputs, batch)
        return observed_mean(terms[0], batch) + observed_mean(terms[1], batch)

    return loss_with_quantiles


def _with_candidate(blend: Blend, name: str, candidate: Model, dataset: Dataset) -> Blend:
    """Returns a copy with a candidate that was trained on these windows, and reads their like."""
    blend = nnx.clone(blend)
    blend.candidates[name] = candidate
    if candidate.config.needs.scales_itself:
        return blend
    origins = at_most(np.asarray(dataset.splits.train), MOST_VALIDATION_WINDOWS)
    values = np.asarray(dataset.shapes.select_targets(dataset.series.values))
    rows = origins[:, None] + np.arange(-dataset.shapes.context, 0)
    rows = np.maximum(rows, dataset.panel.starts[dataset.panel.series_of(origins), None])
    seen = np.concatenate([column[rows].std(axis=1) for column in values.T])
    low, high = seen.min() / _BEYOND_TRAINING, seen.max() * _BEYOND_TRAINING
    ranges, number = np.array(blend.deviations[...]), list(blend.parts).index(name)
    if np.isfinite(ranges[number, 1]):  # It was trained before.
        low, high = min(low, ranges[number, 0]), max(high, ranges[number, 1])
    ranges[number] = low, high
    return with_buffers(blend, deviations=ranges)
