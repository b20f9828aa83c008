"""Series that a preprocessor has made ready for a model, and the way back to original units."""

import dataclasses
import functools

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from autoformer_jax.batch import Batch, Needs, Shapes
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.static import StaticEncoding
from autoformer_jax.data.transforms import Transform, Values
from autoformer_jax.data.windows import ScaledRows, cut_windows
from autoformer_jax.errors import UserError
from autoformer_jax.tables.panel import Indices, Panel


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ScaledPanel:
    """The rows of one series or many. A window's origin is the row at which its forecast starts.

    Attributes:
        config: The settings, with all that was chosen spelt out.
        panel: The rows in original units: the channels, then the future covariates.
        series: The scaled values and the marks, on the device.
        shapes: The sizes to build a model with.
        scaler: Fitted to the training rows, after the transforms.
        needs: Those of the models that it was prepared for.
        static: How the static columns were encoded.
    """

    config: DataConfig
    panel: Panel
    series: ScaledRows
    shapes: Shapes
    scaler: Scaler
    needs: Needs
    static: StaticEncoding = dataclasses.field(default_factory=StaticEncoding)

    @property
    def table(self) -> pd.DataFrame:
        """The rows in original units, indexed by time. NaN: not observed."""
        return self.panel.frame

    @property
    def season(self) -> int:
        """The period of the seasonal naive forecast."""
        return self.config.sizes.season

    @property
    def least_history(self) -> int:
        """The rows of its series that must come before an origin."""
        return 1 if self.series.has_short_histories else self.shapes.context

    def seasons(self, origins: ArrayLike) -> Indices:
        """Returns that period for the series of each window."""
        return np.full(np.shape(origins), self.season)

    @property
    def transform(self) -> Transform:
        """The logarithm and the difference that were applied to the targets, if any."""
        return Transform(self.config.transforms)

    @property
    def target_names(self) -> list[str]:
        """The columns that are forecast, in the forecast's order."""
        return [self.table.columns[target] for target in self.shapes.targets]

    def windows(self, origins: ArrayLike) -> Batch:
        """Returns the windows at these origins, on the device. Under jit, use `cut_windows`."""
        batch: Batch = jax.device_put(self.host_windows(self.checked(origins)))
        return batch

    def host_windows(self, origins: Indices) -> Batch:
        """Returns the windows in NumPy arrays, without checking the origins."""
        return cut_windows(self._host_rows, origins, self.shapes)  # type: ignore[arg-type]

    def checked(self, origins: ArrayLike) -> Indices:
        """Returns the origins as an array, and refuses one whose window leaves its series."""
        rows, panel = np.asarray(origins, np.int64), self.panel
        series = panel.series_of(rows).clip(0, len(panel.starts) - 1)
        first = panel.starts[series] + self.least_history
        last = panel.ends[series] - self.shapes.horizon
        if (outside := (rows < first) | (rows > last)).any():
            i = outside.argmax()
            raise UserError(f"No whole window has origin {rows[i]}. Keep to {first[i]}..{last[i]}.")
        return rows

    def unscale(self, forecast: ArrayLike, origins: ArrayLike) -> Values:
        """Returns a model's ``[windows, horizon, targets]`` forecasts in original units."""
        mean, deviation = self.scales(origins)
        values = np.asarray(forecast, np.float64) * deviation + mean
        return self.transform.undo(values, self._last(origins))

    def scale(self, forecast: Values, origins: ArrayLike) -> Values:
        """Returns forecasts in original units as scaled values: the inverse of `unscale`."""
        mean, deviation = self.scales(origins)
        return (self.transform.apply(forecast, self._last(origins)) - mean) / deviation

    def scales(self, origins: ArrayLike) -> tuple[Values, Values]:
        """Returns the targets' mean and deviation for each window, as ``[windows, 1, targets]``."""
        chosen = self.panel.series_of(origins)[:, None, None], np.array(self.shapes.targets)
        return self.scaler.mean[chosen], self.scaler.deviation[chosen]

    def truth(self, origins: Indices) -> Values:
        """Returns what followed each origin, in original units. NaN: not observed, or no past."""
        values = self._targets[origins[:, None] + np.arange(self.shapes.horizon)]
        return np.where(np.isnan(self._last(origins)), np.nan, values)

    def observed_counts(self, origins: Indices) -> Indices:
        """Counts the values in each window's context, as ``[windows, targets]``."""
        starts = self.panel.starts[self.panel.series_of(origins)]
        firsts = np.maximum(origins - self.shapes.context, starts)
        return np.asarray(self._observed_before[origins] - self._observed_before[firsts])

    def naive(self, origins: Indices, season: int | Indices) -> Values:
        """Returns forecasts that repeat the last ``season`` rows, or else the last value."""
        steps, targets = np.arange(self.shapes.horizon), np.array(self.shapes.targets)
        return self.panel.repeated(origins, steps, season, targets)

    @functools.cached_property
    def filled_targets(self) -> Values:
        """``[rows, targets]`` in original units, each gap holding the last value before it."""
        return np.ascontiguousarray(self.panel.filled[:, self.shapes.targets])

    @functools.cached_property
    def _observed_before(self) -> Indices:
        return np.pad((~np.isnan(self._targets)).cumsum(axis=0), [(1, 0), (0, 0)])

    @functools.cached_property
    def _host_rows(self) -> ScaledRows:
        rows: ScaledRows = jax.tree.map(np.asarray, self.series)
        return rows

    @functools.cached_property
    def _targets(self) -> Values:
        return np.ascontiguousarray(self.table.to_numpy()[:, self.shapes.targets])

    def _last(self, origins: ArrayLike) -> Values:
        return np.asarray(self.filled_targets[np.asarray(origins)[:, None] - 1])
