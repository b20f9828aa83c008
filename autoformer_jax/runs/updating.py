"""Takes a trained model a little further, on a table that has rows which it has not seen."""

import dataclasses
import logging
from typing import Any

import numpy as np

from autoformer_jax.data.from_table import blend_windows
from autoformer_jax.data.splits import at_most
from autoformer_jax.models import Model
from autoformer_jax.models.blend.model import Blend
from autoformer_jax.models.weights import params_of, with_params
from autoformer_jax.runs import bands, blending, choice
from autoformer_jax.runs.candidates import TRAINED
from autoformer_jax.runs.preparation import Run
from autoformer_jax.runs.stepping import trained_further
from autoformer_jax.tables.panel import Indices, instants_of

_log = logging.getLogger(__name__)

# An update takes this share of the fit's steps: more if more of the rows are new.
_LEAST_STEPS, _MOST_STEPS = 1 / 16, 1 / 4
_RATE = 1 / 3
# Series at the same times err together, so a panel counts for at most so many.
_INDEPENDENT_SERIES = 8


def rechosen(run: Run, model: Blend, fresh: Indices, unseen: np.ndarray) -> Blend:
    """Moves a blend's shares and bands towards those that suit the ``unseen`` rows.

    ``fresh`` are the origins of the windows that reach into those rows.
    """
    dataset, horizon = run.dataset, run.dataset.shapes.horizon
    origins = at_most(fresh, max(blend_windows(dataset.config) // 2, 4))
    held_out = choice.HeldOut.of(model, dataset, origins, run.mesh, unseen)
    if not held_out.counted.any():
        return model
    times = len(np.unique(instants_of(dataset.panel.frame.index)[unseen]))
    rows = min(unseen.sum() * len(dataset.shapes.targets), _INDEPENDENT_SERIES * times)
    held_out = held_out._replace(independent=min(held_out.independent, -(-rows // horizon)))
    shares = choice.best_shares(held_out, np.asarray(model.shares[...]))
    if model.hourly is not None:  # The bands are measured as they are at each hour.
        hourly = np.interp(held_out.hours, np.arange(24), model.hourly[...], period=24)
        held_out = held_out._replace(errors=bands.widened(held_out.errors, hourly))
    stretch = bands.stretch_for(held_out, shares, horizon, np.asarray(model.stretch[...]))
    model = choice.with_buffers(model, shares=shares, stretch=stretch)
    _log.info(f"Chosen with the new rows too: {blending.describe_shares(model.chosen)}.")
    return model


def trained_on(run: Run, model: Model, fresh: Indices, results: dict[str, Any]) -> Model:
    """Returns the model after a few steps, in which a third of the windows are ``fresh`` ones.

    The others are the run's training windows. ``results`` are those of its fit.
    """
    every, splits = np.asarray(run.dataset.splits.train), run.dataset.splits
    if run.is_solved:  # A short table only nudges it.
        share = min(len(every) / (5 * results["validation"]["windows"]), 1)
        old = np.asarray(params_of(model)["kernel"])
        return with_params(
            model, {"kernel": (old + share * (run.dataset.line - old)).astype(old.dtype)}
        )
    share = float(np.clip(2 * len(fresh) / len(every), _LEAST_STEPS, _MOST_STEPS))
    random, count = np.random.RandomState(len(every) % 2**31), min(len(every), 200_000)
    drawn = np.append(at_most(every, count), random.choice(fresh, count // 2))
    splits = dataclasses.replace(splits, train=np.sort(drawn))
    if not isinstance(model, Blend):
        run = dataclasses.replace(run, dataset=dataclasses.replace(run.dataset, splits=splits))
        return _stepped(run, model, share * results["best_step"], "model")
    for name in TRAINED:
        steps = share * results["candidates"].get(name, {}).get("best_step", 0)
        if (
            steps
            and model.chosen[name]
            and (own := blending.candidate_run(name, run, model, splits))
        ):
            model = blending.with_candidate(
                model, name, _stepped(own, own.model, steps, f"{name} candidate")
            )
    return model


def _stepped(run: Run, model: Model, wanted: float, name: str) -> Model:
    """Takes about so many steps at a lower rate, but no more than two passes over the windows."""
    train, windows = run.config.train, run.dataset.training_windows
    steps = max(min(round(wanted), 2 * windows // train.batch_size), 1)
    _log.info(f"Training the {name} for {steps:,} more steps.")
    train = dataclasses.replace(
        train,
        learning_rate=_RATE * train.learning_rate,
        steps_per_epoch=steps,
        seed=windows % 2**31,
    )
    dataset = dataclasses.replace(run.dataset, series=run.dataset.series.padded())
    config = dataclasses.replace(run.config, train=train)
    return trained_further(dataclasses.replace(run, config=config, dataset=dataset), model, steps)
