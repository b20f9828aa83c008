"""Runs the pretrained model through a few compiled programs, which tables of all sizes share.

Compiling takes far longer than a forecast. Padding its inputs hardly moves the model's
forecast, so they are padded to standard sizes, and the programs are kept on disk.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.models.each_target import one_target_each
from autoformer_jax.models.zero_shot.model import Pretrained
from autoformer_jax.models.zero_shot.shipped import CONTEXT
from autoformer_jax.storage.compiled import keeping_programs
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import Forecasts, joined, with_mask
from autoformer_jax.training.sharding import compiler_options

# Up to so many series are taken one by one, and more in batches.
_FEW, _BATCH = 32, 16
_VALUES_AT_ONCE = 2_000_000


def pretrained_forecasts(
    model: Pretrained, data: ScaledPanel, origins: Indices
) -> Iterator[Forecasts]:
    """Yields the scaled forecasts of every window in order."""
    shapes, targets = data.shapes, len(data.shapes.targets)
    batch, standard = _standard_sizes(shapes, len(origins) * targets)
    values = (standard.context + standard.horizon) * (standard.channels + standard.marks)
    size = max(_VALUES_AT_ONCE // (values * targets * batch), 1) * batch
    for chunk in np.split(origins, range(size, len(origins), size)):
        windows = data.host_windows(chunk)
        inputs = _padded(one_target_each(with_mask(windows.inputs), shapes), standard, batch)
        starts = range(0, len(inputs["history"]), batch)
        batches = [{name: x[i : i + batch] for name, x in inputs.items()} for i in starts]
        outputs = _by_window(joined(_call(model, standard, batches)), len(chunk), shapes)
        yield Forecasts(origins=chunk, outputs=outputs, batch=windows)


def _standard_sizes(shapes: Shapes, series: int) -> tuple[int, Shapes]:
    """Returns the batch size and the shapes to run with. A few series cost little to pad."""

    def doubled(least: int, size: int) -> int:
        return least << ((size - 1) // least).bit_length()

    is_few = series <= _FEW
    return 1 if is_few else _BATCH, Shapes(
        context=doubled(CONTEXT if is_few else 256, shapes.context),
        horizon=doubled(192 if is_few else 24, shapes.horizon),
        channels=1 + shapes.channels - len(shapes.targets),
        marks=max(shapes.marks, 5) if is_few and shapes.marks > 1 else shapes.marks,
        targets=(0,),
    )


def _padded(inputs: Inputs, shapes: Shapes, batch: int) -> dict[str, Any]:
    """Adds gaps before the history, constant covariates, later steps and whole windows."""
    count, context, marks = inputs.history_marks.shape
    windows, columns = (0, -count % batch), (0, shapes.marks - marks)
    earlier = shapes.context - context, 0
    later = 0, shapes.horizon - inputs.future_marks.shape[1]
    future_marks = np.pad(inputs.future_marks, [(0, 0), later, (0, 0)], mode="edge")
    return {
        "history": np.pad(inputs.history, [windows, earlier, (0, 0)]),
        "history_marks": np.pad(inputs.history_marks, [windows, earlier, columns]),
        "future_marks": np.pad(future_marks, [windows, (0, 0), columns]),
        "observed": np.pad(np.asarray(inputs.observed), [windows, earlier, (0, 0)]),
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


def _call(model: Pretrained, shapes: Shapes, batches: list[dict[str, Any]]) -> list[Outputs]:
    """Runs the model, as if it were built for these shapes, on the fields of some `Inputs`."""
    leaves, structure = jax.tree.flatten(model.for_shapes(shapes))
    with keeping_programs():
        program = forward_program(structure)
        return list(jax.device_get([program(leaves, Inputs(**each)) for each in batches]))


@functools.lru_cache(maxsize=32)
def forward_program(structure: Any) -> Any:
    """Returns the forward pass of the model with this tree, which holds its class and config."""

    def forecast(leaves: list[jax.Array], inputs: Inputs) -> Outputs:
        outputs = jax.tree.unflatten(structure, leaves)(inputs)
        kept = ("forecast", "trend", "quantiles", "extras")
        return Outputs(**{name: getattr(outputs, name) for name in kept})

    return jax.jit(forecast, compiler_options=compiler_options())
