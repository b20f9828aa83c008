"""Small inputs that several test files share."""

import contextlib
import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from etils import epath

import autoformer_jax as af
from autoformer_jax.runs.preparation import build_model
from autoformer_jax.training.checkpoint import Checkpoints

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"

TINY_MODEL = af.AutoformerConfig.paper(d_model=4, d_ff=8, encoder_layers=1, window=5, factor=1)
PLAIN_TRAINING = af.TrainConfig(
    epochs=2,
    patience=3,
    steps_per_epoch=None,
    learning_rate=0.01,
    loss="mse",
    spectrum_weight=0,
    clip_norm=None,
)
# 385 training windows make 12 steps an epoch. There are 53 for validation and 113 for the test.
TINY_RUN = af.Config(
    data=af.DataConfig(rows=600, context=28, horizon=8),
    model=TINY_MODEL,
    train=PLAIN_TRAINING,
)
# What a user gets, but narrow and short. Its tokens are patches of two steps.
DEFAULT_RUN = af.Config(
    data=TINY_RUN.data,
    model=af.AutoformerConfig(d_model=4, d_ff=8),
    train=af.TrainConfig(epochs=2, steps_per_epoch=None),
)
PRESETS = {"paper": TINY_RUN, "default": DEFAULT_RUN}
# For a test that compiles for long, the README's command takes one of the two.
PAPER_THEN_DEFAULT = ["paper", pytest.param("default", marks=pytest.mark.slow)]
# For tests of the loop that need a step of their own: this one compiles in a fifth of the time.
LINEAR_RUN = dataclasses.replace(TINY_RUN, model=af.models.DLinearConfig(window=5))
TINY_SWEEP = dataclasses.replace(
    TINY_RUN,
    sweep=af.SweepConfig(
        over={
            "model.window": [5, 8],
            "model.lags": [3, 6],
            "train.learning_rate": [0.003, 0.01],
            "train.seed": [0, 1],
        }
    ),
)


def changed(config, **sections):
    """``changed(config, train={"seed": 1})``."""
    return dataclasses.replace(
        config,
        **{
            name: dataclasses.replace(getattr(config, name), **fields)
            for name, fields in sections.items()
        },
    )


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def newest(folder):
    """The newest good checkpoint of a run or a sweep."""
    return Checkpoints(epath.Path(folder, "checkpoints")).newest()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def tiny_model(shapes, seed=0, **settings):
    return build_model(dataclasses.replace(TINY_MODEL, **settings), shapes, seed)


def shaken(model):
    """With no weight at zero. The recipe's output maps start there, which hides its network."""
    leaves, tree = jax.tree.flatten(af.training.params_of(model))
    drawn = [0.3 * noise(*leaf.shape, seed=i) for i, leaf in enumerate(leaves)]
    return af.training.with_params(model, jax.tree.unflatten(tree, drawn))


def random_inputs(shapes, batch=3):
    return af.Inputs(
        history=noise(batch, shapes.context, shapes.channels, seed=1),
        history_marks=noise(batch, shapes.context, shapes.marks, seed=2),
        future_marks=noise(batch, shapes.horizon, shapes.marks, seed=3),
    )


@jax.jit
def forward(model, inputs):
    return model(inputs)


def write_benchmark(path, values, columns=None):
    """Writes ``[rows, channels]`` hourly values in the layout of the published files."""
    times = pd.date_range("2020-01-01", periods=len(values), freq="h", name="date")
    columns = columns or [f"c{i}" for i in range(values.shape[1])]
    pd.DataFrame(values, index=times, columns=columns).to_csv(path)
    return path


@contextlib.contextmanager
def optimised():
    """Has the compiler optimise, which pays if the pretrained model takes hundreds of steps."""
    jax.config.update("jax_disable_most_optimizations", False)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", True)


@contextlib.contextmanager
def compilations(stage="backend_compile"):
    """Collects the names of the functions that go through a stage of compiling."""
    names = []

    def listen(event, duration, fun_name="", **_):
        if "compile" in event and stage in event:
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
