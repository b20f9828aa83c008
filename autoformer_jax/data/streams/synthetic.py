"""The generator's series as a source, and a corpus that is mixed with them."""

import dataclasses
import hashlib
from typing import NamedTuple

import numpy as np

from autoformer_jax.data.config import DataConfig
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
from autoformer_jax.tables.frequency import DAY, Frequency

_SURVEYED = 64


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
        self._covariates = {"past": len(config.past), "future": len(config.future)}
        survey = [self.series(0, position) for position in range(_SURVEYED)]
        values = np.concatenate([series.values for series in survey])
        self.contents = Contents(
            summary="Series: endless, at steps from 15 minutes to a year, and undated.",
            fingerprint=hashlib.sha256(np.nan_to_num(values).round(3).tobytes()).hexdigest(),
            typical_lengths={series.frequency: series.length for series in survey},
            static=StaticEncoding(),
            counts=np.array([ENDLESS]),
        )

    def series(self, group: int, position: int) -> "_Drawn":
        """Returns the series at a position."""
        # It is imported here because SciPy's filters take most of a second to import.
        from autoformer_jax.data.generator.series import synthetic_series

        values, days = synthetic_series(np.random.default_rng(position), **self._covariates)
        frequency = Frequency(round(days * DAY), "us") if days else Frequency(1, "")
        return _Drawn(values, frequency, f"series {position}")


class _Drawn(NamedTuple):
    values: np.ndarray
    frequency: Frequency
    name: str

    @property
    def length(self) -> int:
        return len(self.values)

    def chunk(self, first: int, stop: int, training_rows: int) -> Chunk:
        steps, columns = np.arange(stop), self.values.T
        rows, scale = np.empty(stop - first, row_dtype(len(columns))), np.ones((2, len(columns)))
        rows["clock"] = steps[first:] * self.frequency.count if self.frequency.unit else UNDATED
        for i, column in enumerate(columns):
            observed = ~np.isnan(column)
            held = column[last_observed(observed[:stop], axis=0).clip(0)]
            rows["values"][:, i], rows["observed"][:, i] = held[first:], observed[first:stop]
            scale[:, i] = mean_and_deviation(column[:training_rows])
        return Chunk(rows.tobytes(), scale.tobytes(), self.name, [])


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
