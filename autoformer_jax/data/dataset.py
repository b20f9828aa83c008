"""Data made ready for a model: split, filled, scaled, marked and on the device."""

import dataclasses
import functools
import hashlib

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.line import solve_line
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.splits import Splits
from autoformer_jax.data.transforms import Transform, Values
from autoformer_jax.data.windows import Batch, Series, Shapes, cut_windows
from autoformer_jax.errors import UserError
from autoformer_jax.tables.panel import Indices, Panel


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """The rows of one series or many. A window's origin is the row at which its forecast starts.

    Attributes:
        config: The settings, with all that was chosen spelt out.
        panel: The rows in original units: the channels, then the future covariates.
        series: The scaled values and the marks, on the device.
        shapes: The sizes to build a model with.
        splits: The origins of the ``train``, ``validation`` and ``test`` windows.
        scaler: Fitted to the training rows, after the transforms.
    """

    config: DataConfig
    panel: Panel
    series: Series
    shapes: Shapes
    splits: Splits
    scaler: Scaler

    @property
    def table(self) -> pd.DataFrame:
        """The rows in original units, indexed by time. NaN: not observed."""
        return self.panel.frame

    @property
    def season(self) -> int:
        """The period of the seasonal naive forecast."""
        return self.config.season or 1

    @property
    def transform(self) -> Transform:
        return Transform(self.config.transforms)

    @property
    def target_names(self) -> list[str]:
        """The columns that are forecast, in the forecast's order."""
        return [self.table.columns[target] for target in self.shapes.targets]

    def windows(self, origins: ArrayLike) -> Batch:
        """The windows at these origins. Under jit, use `cut_windows`."""
        return cut_windows(self.series, jnp.asarray(self.checked(origins), jnp.int32), self.shapes)

    def checked(self, origins: ArrayLike) -> Indices:
        """Refuses an origin whose window does not lie within one series."""
        rows, panel = np.asarray(origins, np.int64), self.panel
        series = panel.series_of(rows).clip(0, len(panel.starts) - 1)
        first = panel.starts[series] + self.shapes.context
        last = panel.ends[series] - self.shapes.horizon
        for i in np.flatnonzero((rows < first) | (rows > last))[:1]:
            raise UserError(f"No whole window has origin {rows[i]}. Keep to {first[i]}..{last[i]}.")
        return rows

    def unscale(self, forecast: ArrayLike, origins: ArrayLike) -> Values:
        """A model's ``[windows, horizon, targets]`` forecasts, in original units."""
        mean, deviation = self.scales(origins)
        values = np.asarray(forecast, np.float64) * deviation + mean
        return self.transform.undo(values, self._last(origins))

    def scale(self, forecast: Values, origins: ArrayLike) -> Values:
        """The inverse of `unscale`."""
        mean, deviation = self.scales(origins)
        return (self.transform.apply(forecast, self._last(origins)) - mean) / deviation

    def scales(self, origins: ArrayLike) -> tuple[Values, Values]:
        """The targets' mean and deviation in each window's series, as ``[windows, 1, targets]``."""
        chosen = self.panel.series_of(origins)[:, None, None], np.array(self.shapes.targets)
        return self.scaler.mean[chosen], self.scaler.deviation[chosen]

    def truth(self, origins: Indices) -> Values:
        """``[windows, horizon, targets]``: what followed. NaN: not observed, or with no past."""
        values = self._targets[origins[:, None] + np.arange(self.shapes.horizon)]
        return np.where(np.isnan(self._last(origins)), np.nan, values)

    def naive(self, origins: Indices, season: int) -> Values:
        """Repeats the last ``season`` rows. Where there are too few, the last value stands in."""
        rows = origins[:, None] + np.arange(self.shapes.horizon) % season - season
        starts = self.panel.starts[self.panel.series_of(origins)][:, None]
        values = self.filled_targets[np.where(rows < starts, origins[:, None] - 1, rows)]
        return np.where(np.isnan(values), self._last(origins), values)

    @functools.cached_property
    def filled_targets(self) -> Values:
        """``[rows, targets]`` in original units, each gap holding the last value before it."""
        return np.ascontiguousarray(self.panel.filled[:, self.shapes.targets])

    @functools.cached_property
    def line(self) -> Values:
        """The least-squares line of the training windows."""
        return solve_line(self.series, self.shapes, self.splits.train)

    def fingerprint(self) -> str:
        """A hash of the times and values, at a precision that no parser's last bit disturbs."""
        index = self.table.index
        times = index.to_numpy("M8[s]") if isinstance(index, pd.DatetimeIndex) else index.to_numpy()
        digest = hashlib.sha256(times.astype("<i8").tobytes())
        digest.update(self.table.to_numpy().astype("<f4").tobytes())
        digest.update("\n".join(self.panel.keys).encode())
        return digest.hexdigest()

    @functools.cached_property
    def _targets(self) -> Values:
        return np.ascontiguousarray(self.table.to_numpy()[:, self.shapes.targets])

    def _last(self, origins: ArrayLike) -> Values:
        return np.asarray(self.filled_targets[np.asarray(origins)[:, None] - 1])


def assemble(
    panel: Panel,
    config: DataConfig,
    *,
    targets: tuple[int, ...],
    calendar: NDArray[np.float32],
    splits: Splits,
    scaler: Scaler | None = None,
) -> Dataset:
    """Fills, transforms and scales. No row depends on a later one that is not a training row.

    Args:
        panel: The rows.
        config: With its sizes spelt out.
        targets: Their positions.
        calendar: ``[rows, marks]``. The future covariates join them as further marks.
        splits: Its training rows are those that the scaler is fitted to.
        scaler: One to use in its place, for each series whose figures are not NaN.
    """
    assert config.context
    assert config.horizon
    transform, chosen = Transform(config.transforms), np.array(targets)
    values, observed = panel.filled.copy(), panel.frame.notna().to_numpy(copy=True)
    values[:, chosen] = transform.apply(values[:, chosen], values[:1, chosen])
    if transform.differences:
        observed[1:, chosen] &= observed[:-1, chosen]
        observed[np.ix_(panel.starts, chosen)] = False
        values[np.ix_(panel.starts, chosen)] = np.nan

    training = np.arange(len(values)) < panel.by_row(splits.ends[:, 0])
    series = panel.by_row(np.arange(len(panel.starts)))
    fitted = Scaler.fit(np.where(observed & training[:, None], values, np.nan), series)
    scaler = fitted.overridden(scaler) if scaler else fitted
    values -= scaler.mean[series]
    values /= scaler.deviation[series]
    scaled = np.nan_to_num(values, copy=False).astype(np.float32)  # Before any value: the mean.

    channels, seen = values.shape[1] - len(config.future), observed[:, chosen]
    marks = np.concatenate([calendar, scaled[:, channels:]], axis=1) if config.future else calendar
    return Dataset(
        config=config,
        panel=panel,
        series=Series(
            values=jnp.asarray(scaled[:, :channels]),
            marks=jnp.asarray(marks),
            observed=None if seen.all() else jnp.asarray(seen),
        ),
        shapes=Shapes(
            context=config.context,
            horizon=config.horizon,
            channels=channels,
            marks=marks.shape[1],
            targets=targets,
        ),
        splits=splits,
        scaler=scaler,
    )
