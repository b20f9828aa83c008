"""Runs a forecaster's model on some windows, through few compiled programs that are kept on disk.

Compiling takes far longer than a forecast. So a model that declares `Model.standard_sizes` has its
inputs padded to those, and tables of all sizes share its programs.
"""

import contextlib
import dataclasses
import gc
import itertools
import logging
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.data.windows import ScaledPanel
from autoformer_jax.models import Model
from autoformer_jax.models.wrappers import EachTarget, one_target_each
from autoformer_jax.ops.precision import Work
from autoformer_jax.runs.preparation import resized
from autoformer_jax.storage.compiled import keeping_programs
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import (
    Forecasts,
    forecasts,
    forward_on,
    windows_at_once,
    with_mask,
)
from autoformer_jax.training.sharding import DeviceMesh

_log = logging.getLogger(__name__)

_VALUES_AT_ONCE = 2_000_000
# Up to so many series take less time than optimising their program, or spreading it over devices.
_FEW_SERIES = 8


def scaled_forecasts(
    model: Model, data: ScaledPanel, origins: Indices, batch_size: int, usual_count: int
) -> Iterator[Forecasts]:
    """Yields the forecasts of every window in order. A model of one target takes each alone.

    Standard sizes are those that suit the ``usual_count`` of windows in a call.
    """
    targets = len(data.shapes.targets)
    if standard := model.standard_sizes(data.shapes, usual_count * targets):
        parts = _padded_forecasts(model, data, origins, standard, usual_count * targets)
    else:
        model = _with_context(model, data.shapes.context)
        model = model if targets == len(model.shapes.targets) else EachTarget(model, targets)
        parts = forecasts(model, data, origins, batch_size, DeviceMesh.local())
    # A model of long histories compiles for many seconds, which each process would otherwise pay.
    keeping = keeping_programs() if data.needs.least_history else contextlib.nullcontext()
    with keeping, _without_collections():
        first = list(itertools.islice(parts, 1))
    for part in itertools.chain(first, parts):
        if data.needs.least_history:  # A target with no value in its context has no forecast.
            outputs, is_empty = part.outputs, data.observed_counts(part.origins) == 0
            for x in (outputs.forecast, outputs.trend, *outputs.quantiles.values()):
                x.swapaxes(1, 2)[is_empty] = np.nan
        yield part


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Pauses the garbage collector, whose visits to JAX's objects add a third to tracing."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():  # Only a thread that will turn it on again may turn it off.
            stack.callback(gc.enable)
            gc.disable()
        yield


def _with_context(model: Model, context: int) -> Model:
    """Returns the model with its weights, built for windows of this context."""
    if context == model.shapes.context:
        return model
    if not model.config.needs.any_size:
        _log.warning(
            "The model and its intervals were made for a context of %d.", model.shapes.context
        )
    shapes = dataclasses.replace(model.shapes, context=context)
    return resized(model, shapes, model.config.for_other_contexts(model.shapes))


def _padded_forecasts(
    model: Model, data: ScaledPanel, origins: Indices, standard: Shapes, series: int
) -> Iterator[Forecasts]:
    shapes, mesh, is_few = data.shapes, DeviceMesh.local(), series <= _FEW_SERIES
    mesh = DeviceMesh(mesh.devices[:1]) if is_few else mesh
    work: Work = "small and brief" if is_few else "small"
    each = windows_at_once(mesh, standard, series)
    forward, batch = forward_on(mesh, model, standard, each, work), each * len(mesh)
    values = (standard.context + standard.horizon) * (standard.channels + standard.marks)
    size = max(_VALUES_AT_ONCE // (values * len(shapes.targets) * batch), 1) * batch
    for chunk in np.split(origins, range(size, len(origins), size)):
        windows = data.host_windows(chunk)
        inputs = _padded(one_target_each(with_mask(windows.inputs), shapes), standard, batch)
        outputs = _by_window(forward(Inputs(**inputs)), len(chunk), shapes)
        yield Forecasts(origins=chunk, outputs=outputs, batch=windows)


def _padded(inputs: Inputs, shapes: Shapes, batch: int) -> dict[str, Any]:
    """Adds gaps before the history, constant covariates, later steps and whole windows."""
    count, context, marks = inputs.history_marks.shape
    windows, columns = (0, -count % batch), (0, shapes.marks - marks)
    channels = 0, shapes.channels - inputs.history.shape[2]
    earlier = shapes.context - context, 0
    later = 0, shapes.horizon - inputs.future_marks.shape[1]
    future_marks = np.pad(inputs.future_marks, [(0, 0), later, (0, 0)], mode="edge")
    extra = {}
    if inputs.calendar is not None:
        added = [windows, (earlier[0], later[1]), (0, 0)]
        clock, holidays = np.split(inputs.calendar, [-1], axis=2)
        extra["calendar"] = np.concatenate(
            [np.pad(clock, added, "edge"), np.pad(holidays, added)], 2
        )
    if inputs.peers is not None and inputs.peer_slopes is not None:
        extra["peers"] = np.pad(inputs.peers, [windows, earlier, (0, 0)], constant_values=np.nan)
        extra["peer_slopes"] = np.pad(inputs.peer_slopes, [windows, (0, 0), columns])
    return extra | {
        "history": np.pad(inputs.history, [windows, earlier, channels]),
        "history_marks": np.pad(inputs.history_marks, [windows, earlier, columns]),
        "future_marks": np.pad(future_marks, [windows, (0, 0), columns]),
        "observed": np.pad(np.asarray(inputs.observed), [windows, earlier, channels]),
    }


def _by_window(outputs: Outputs, windows: int, shapes: Shapes) -> Outputs:
    """Drops the padding, and puts each window's targets side by side again."""
    targets = len(shapes.targets)

    def by_target(x: np.ndarray) -> np.ndarray:
        return x[: windows * targets].reshape(windows, targets, -1).astype(float)

    by_step: Outputs = jax.tree.map(
        lambda x: by_target(x)[..., : shapes.horizon].swapaxes(1, 2),
        Outputs(forecast=outputs.forecast, trend=outputs.trend, quantiles=outputs.quantiles),
    )
    return dataclasses.replace(by_step, extras=jax.tree.map(by_target, outputs.extras))
