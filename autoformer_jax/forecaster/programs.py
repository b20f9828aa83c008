"""Runs the pretrained model through a few compiled programs, which tables of all sizes share.

Compiling takes far longer than a forecast. The model gives the same forecast however its inputs
are padded, so they are padded to standard sizes, and the programs are kept on disk.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from autoformer_jax.batch import Inputs, Outputs, Shapes
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.models.each_target import one_target_each
from autoformer_jax.models.zero_shot.model import Pretrained
from autoformer_jax.models.zero_shot.shipped import CONTEXT
from autoformer_jax.storage.compiled import MOST_CACHE_BYTES, cache_folder
from autoformer_jax.tables.panel import Indices
from autoformer_jax.training.prediction import Forecasts, joined, with_mask

# Up to so many series are taken one by one, and more in batches.
_FEW, _BATCH = 32, 16
_VALUES_AT_ONCE = 2_000_000


def pretrained_forecasts(
    model: Pretrained, data: ScaledPanel, origins: Indices
) -> Iterator[Forecasts]:
    """Yields the scaled forecasts of every window in order, with NaN for a target with no value."""
    shapes, targets = data.shapes, len(data.shapes.targets)
    batch, standard = _standard_sizes(shapes, len(origins) * targets)
    leaves, structure = jax.tree.flatten(model.for_shapes(standard))
    values = (standard.context + standard.horizon) * (standard.channels + standard.marks)
    size = max(_VALUES_AT_ONCE // (values * targets * batch), 1) * batch
    for chunk in np.split(origins, range(size, len(origins), size)):
        windows = data.host_windows(chunk)
        inputs = _padded(one_target_each(with_mask(windows.inputs), shapes), standard, batch)
        starts = range(0, len(inputs["history"]), batch)
        batches = [Inputs(**{name: x[i : i + batch] for name, x in inputs.items()}) for i in starts]
        with _keeping_programs():
            parts = [_program(structure)(leaves, each) for each in batches]
        outputs = _by_window(joined(jax.device_get(parts)), len(chunk), shapes)
        is_empty = ~inputs["observed"][: len(chunk) * targets, :, 0].any(axis=1)
        for x in (outputs.forecast, outputs.trend, *outputs.quantiles.values()):
            x.swapaxes(1, 2)[is_empty.reshape(-1, targets)] = np.nan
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


@functools.lru_cache(maxsize=32)
def _program(structure: Any) -> Any:
    def forecast(leaves: list[jax.Array], inputs: Inputs) -> Outputs:
        outputs: Outputs = jax.tree.unflatten(structure, leaves)(inputs)
        return outputs

    # This version's fusion emitters compile slowly, and make a program that is no faster.
    options = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else None
    return jax.jit(forecast, compiler_options=options)


@contextlib.contextmanager
def _keeping_programs() -> Iterator[None]:
    """Uses the command's compilation cache meanwhile, unless JAX has been given one."""
    names = "jax_compilation_cache_dir", "jax_compilation_cache_max_size"
    before = [getattr(jax.config, name) for name in names]
    if before[0]:
        yield
        return

    def use(*values: object) -> None:
        for name, value in zip(names, values, strict=True):
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    use(cache_folder(), MOST_CACHE_BYTES)
    try:
        yield
    finally:
        use(*before)
