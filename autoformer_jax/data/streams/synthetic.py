"""The generator's series as a source, and a corpus that is mixed with them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from autoformer_jax.data.config import SYNTHETIC, DataConfig
from autoformer_jax.data.generator.clock import typical_lengths
from autoformer_jax.data.generator.series import synthetic_window
from autoformer_jax.data.marks import UNDATED
from autoformer_jax.data.scaling import StaticEncoding, mean_and_deviation
from autoformer_jax.data.sources import ENDLESS
from autoformer_jax.data.streams.source import (
    Chunk,
    Contents,
    OneSeries,
    Source,
    row_dtype,
    value_columns,
)
from autoformer_jax.errors import UserError
from autoformer_jax.ops.observed import last_observed
from autoformer_jax.ops.precision import compiler_options
from autoformer_jax.tables.frequency import DAY, MILLION, Frequency

# The most rows of a series.
_ROWS = 3583


class SyntheticSeries:
    """Endless series, with as many covariates as the config names.

    Attributes:
        contents: What it holds.
    """

    def __init__(self, config: DataConfig) -> None:
        if len(config.targets) > 1 or config.static:
            raise UserError(
                "A synthetic series has one target and no static columns, and so must all that is"
                " mixed with it."
            )
        self._covariates = len(config.past), len(config.future)
        self.contents = Contents(
            summary="Series: endless, at steps from ten seconds to a year, and undated.",
            # The values' last bits differ between devices, so they are not hashed.
            fingerprint=SYNTHETIC,
            typical_lengths={
                _frequency(step): rows for step, rows in typical_lengths(_ROWS).items()
            },
            static=StaticEncoding(),
            counts=np.array([ENDLESS]),
        )

    def series(self, group: int, position: int) -> "_Drawn":
        """Returns the series at a position."""
        seed = np.uint32(position % 2**32)
        inputs = jax.device_get(_generator(*self._covariates)(seed).inputs)
        step, first = float(inputs.history_marks[0, 0]), inputs.observed[:, 0].argmax()
        channels = np.where(inputs.observed, inputs.history, np.nan)
        values = np.column_stack([channels, inputs.history_marks[:, 1:]]).astype(float)[first:]
        values[:, 1:][:, ~np.nan_to_num(values[:, 1:]).any(axis=0)] = np.nan
        days, seconds = inputs.calendar[first:_ROWS, :2].T.astype(np.int64)
        clock = days * DAY + seconds * MILLION if step else np.full(len(days), UNDATED)
        return _Drawn(values, clock, _frequency(step), f"series {position}")


@functools.cache
def _generator(past: int, future: int) -> Any:
    """Returns the function from a seed to a window whose context holds a whole series."""
    sizes: Any = {"context": _ROWS, "horizon": 1, "past": past, "future": future}
    return jax.jit(
        functools.partial(synthetic_window, **sizes), compiler_options=compiler_options()
    )


def _frequency(days: float) -> Frequency:
    return Frequency(round(days * DAY / MILLION) * MILLION, "us") if days else Frequency(1, "")


class _Drawn(NamedTuple):
    values: np.ndarray
    clock: np.ndarray
    frequency: Frequency
    name: str

    @property
    def length(self) -> int:
        return len(self.values)

    def chunk(self, first: int, stop: int, training_rows: int) -> Chunk:
        values, observed = self.values, ~np.isnan(self.values[:stop])
        rows = np.empty(stop - first, row_dtype(values.shape[1]))
        held = np.take_along_axis(values, last_observed(observed, axis=0).clip(0), axis=0)
        rows["clock"], rows["values"] = self.clock[first:stop], held[first:]
        rows["observed"] = observed[first:]
        scales = [mean_and_deviation(column) for column in values[:training_rows].T]
        return Chunk(rows.tobytes(), np.array(scales, "<f8").T.tobytes(), self.name, [])


class WithEmptyCovariates:
    """A source of targets alone, with a column of gaps for each covariate that the config names.

    Attributes:
        contents: What it holds.
    """

    def __init__(self, source: Source, config: DataConfig) -> None:
        self._source, self._config, self.contents = source, config, source.contents

    def series(self, group: int, position: int) -> OneSeries:
        """Returns the series at a position within a group."""
        own = self._source.series(group, position)
        return _Widened(own, own.length, own.frequency, self._config)


@dataclasses.dataclass(frozen=True)
class _Widened:
    series: OneSeries
    length: int
    frequency: Frequency
    config: DataConfig

    def chunk(self, first: int, stop: int, training_rows: int) -> Chunk:
        chunk = self.series.chunk(first, stop, training_rows)
        targets, columns = len(self.config.targets) or 1, len(value_columns(self.config))
        own = np.frombuffer(chunk.rows, row_dtype(targets))
        rows, scale = np.zeros(len(own), row_dtype(columns)), np.ones((2, columns))
        rows["clock"], rows["values"], scale[0] = own["clock"], np.nan, np.nan
        for field in ("values", "observed"):
            rows[field][:, :targets] = own[field]
        scale[:, :targets] = np.frombuffer(chunk.scale).reshape(2, targets)
        return chunk._replace(rows=rows.tobytes(), scale=scale.tobytes())
