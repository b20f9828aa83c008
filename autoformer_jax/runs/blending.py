"""A blend's run: each candidate with weights is trained by itself, and then all are weighed."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from flax import nnx

from autoformer_jax.data.from_table import LEAST_BLEND_HISTORY, blend_windows
from autoformer_jax.data.splits import Splits, at_most, origins_between
from autoformer_jax.models import Model
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.runs import bands, choice, stepping
from autoformer_jax.runs.candidates import TRAINED, for_recipe, for_tuning
from autoformer_jax.runs.config import Config
from autoformer_jax.runs.folder import WorkFolder
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.results import Trained, conclude
from autoformer_jax.runs.writer import Writer
from autoformer_jax.training.callbacks import Callbacks
from autoformer_jax.training.progress import Progress
from autoformer_jax.training.snapshot import Snapshot, with_chosen_weights

_log = logging.getLogger(__name__)

# Trains the candidate of that name. Returns its last snapshot, and the step that it began at.
Steps = Callable[[str, Run], tuple[Snapshot, int]]


def train_in_memory(run: Run, callbacks: Callbacks) -> Trained:
    """Trains the candidates, chooses among them, and scores the choice."""
    last, details = _chosen(run, lambda _, own: (stepping.steps_in_memory(own, callbacks), 0))
    return conclude(run, last, **details)


def train_in_folder(
    run: Run, folder: WorkFolder, writer: Writer, callbacks: Callbacks, *, quiet: bool
) -> Trained:
    """Does the same in a work folder, which has one inside it for each candidate's run."""
    checkpoint = writer.claim(functools.partial(folder.check_fit_for, run))
    results = run.hosts.ask_leader(folder.read_results)
    if checkpoint and results.get("steps") == checkpoint.number:
        has_room = (run.config.train.max_steps or math.inf) > checkpoint.number
        if not (results["stopped_by"] == "max_steps" and has_room):
            if not quiet:
                stepping.say_finished(folder, checkpoint.number)
            return Trained(with_chosen_weights(run.model, checkpoint), results)
    writer.write(folder.write_record, run)
    writer.write(folder.drop_results)

    def steps(name: str, own: Run) -> tuple[Snapshot, int]:
        with writer.beside(folder.candidate(name)) as beside:
            return stepping.steps_in_folder(own, folder.candidate(name), beside, callbacks)

    last, details = _chosen(run, steps)
    writer.write(folder.gather_metrics)
    if not checkpoint or checkpoint.number != last.progress.step:
        writer.write(folder.save, last)
    return conclude(run, last, writer, **details)


def refitted(run: Run, trained: Trained) -> Model:
    """Chooses again with the test windows too, and trains what is chosen on all rows."""
    dataset, model = run.dataset, cast(Blend, trained.model)
    panel, held_out = dataset.panel, np.append(_choosing_origins(run), dataset.splits.test)
    model = chosen(model, choice.HeldOut.of(model, dataset, np.sort(held_out), run.mesh))
    _log.info(f"Chosen on the test windows too: {describe_shares(model.chosen)}.")
    origins = origins_between(panel, dataset.config, panel.starts, panel.ends, LEAST_BLEND_HISTORY)
    splits = dataclasses.replace(dataset.splits, train=origins, validation=())
    for name in TRAINED:
        steps = trained.results["candidates"].get(name, {}).get("best_step", 0) // 2
        if steps and model.chosen[name] and (own := candidate_run(name, run, model, splits)):
            _log.info(f"Refitting the {name} candidate on all rows: {steps:,} more steps.")
            model = with_candidate(model, name, stepping.trained_further(own, own.model, steps))
    return model


def chosen(model: Blend, held_out: choice.HeldOut) -> Blend:
    """Returns the model with the shares and the bands that suit those windows."""
    shares = choice.best_shares(held_out)
    stretch = bands.stretch_for(held_out, shares, model.shapes.horizon)
    model = choice.with_buffers(model, shares=shares, stretch=stretch)
    if model.hourly is None:
        return model
    return choice.with_buffers(model, hourly=bands.hourly_for(held_out, shares, stretch))


def describe_shares(shares: dict[str, float]) -> str:
    """Returns the candidates that were chosen in words, the largest share first."""
    ranked = sorted(shares.items(), key=lambda item: -item[1])
    return ", ".join(f"{share:.0%} {name}" for name, share in ranked if share)


def _chosen(run: Run, take_steps: Steps) -> tuple[Snapshot, dict[str, Any]]:
    """Returns the blend as its folder stores it, and what its results say of the candidates."""
    model = cast(Blend, run.model)
    names, reasons, first_steps = model.config.candidates, [], [0]
    candidates: dict[str, dict[str, Any]] = {name: {"steps": 0, "best_step": 0} for name in names}
    _log.info(f"Candidates: {', '.join(names)}.")
    for name in TRAINED:
        if name in names and (own := candidate_run(name, run, model, run.dataset.splits)):
            _log.info(f"The {name} candidate:")
            last, first_step = take_steps(name, own)
            model, progress = (
                with_candidate(model, name, last.chosen_model(own.model)),
                last.progress,
            )
            candidates[name] = {"steps": progress.step, "best_step": progress.chosen_step}
            per_epoch = own.config.train.epoch_length(own.dataset.training_windows)
            reasons.append(progress.stop_reason(own.config.train, per_epoch))
            first_steps.append(first_step)

    held_out = choice.HeldOut.of(model, run.dataset, _choosing_origins(run), run.mesh)
    model = chosen(model, held_out)
    for name, alone in zip(names, np.eye(len(names)), strict=True):
        candidates[name] |= {"share": model.chosen[name], "loss": held_out.loss(alone)}
    _log.info(f"Chosen on validation: {describe_shares(model.chosen)}.")
    progress = Progress(step=max(own["steps"] for own in candidates.values()))
    details = {
        "candidates": candidates,
        "loss": held_out.loss(np.asarray(model.shares[...])),
        "stopped_by": "max_steps" if "max_steps" in reasons else (reasons or ["solved"])[-1],
        "resumed_from": max(first_steps) or None,
    }
    return Snapshot.of_weights(model, progress), details


def candidate_run(name: str, run: Run, model: Blend, splits: Splits) -> Run | None:
    """Returns the run that trains a candidate from its present weights. None: it has no windows."""
    own: Model = getattr(model, name)
    if not len(splits.train):
        return None
    dataset, train = (
        for_tuning(run.dataset, splits.train, run.config.train)
        if name == "tuned"
        else for_recipe(run.dataset, splits, run.config.train, own.shapes.context)
    )
    config = Config(data=dataset.config, model=own.config, train=train)
    own_run = Run(config, dataset, own, run.mesh, run.starting_weights, probes={})
    return own_run if dataset.training_windows else None


def _choosing_origins(run: Run) -> np.ndarray:
    """Returns the validation windows, and if no candidate has weights, the later training ones."""
    dataset, origins = run.dataset, np.asarray(run.dataset.splits.validation)
    if set(TRAINED) & set(cast(Blend, run.model).config.candidates):
        return origins
    rows = int(np.median(dataset.splits.ends[:, 0] - dataset.panel.starts))
    later = dataset.with_history(dataset.splits.train, min(rows // 2, dataset.shapes.context))
    return at_most(np.union1d(later, origins), min(blend_windows(dataset.config), 256))


def with_candidate(model: Blend, name: str, candidate: Model) -> Blend:
    copy = nnx.clone(model)
    setattr(copy, name, candidate)
    return copy
