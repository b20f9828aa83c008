"""Fills, transforms, scales and marks series, for training and for prediction alike."""

import collections
import dataclasses
import logging

import jax
import numpy as np

from autoformer_jax.batch import Marks, Shapes
from autoformer_jax.data.catalog import SOURCES
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.marks import calendar_marks, resolution_of
from autoformer_jax.data.scaled_panel import ScaledPanel
from autoformer_jax.data.scaling import Scaler
from autoformer_jax.data.transforms import Transform
from autoformer_jax.data.windows import ScaledRows
from autoformer_jax.errors import UserError
from autoformer_jax.tables.cells import find_columns
from autoformer_jax.tables.frequency import DAY, Frequency
from autoformer_jax.tables.panel import Indices, Panel, folded, instants_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Preprocessor:
    """How a model's series are made ready for it. `ScaledPanel.unscale` is the inverse.

    Attributes:
        config: The settings, with all that was chosen spelt out.
        marks: The kind of calendar marks.
        keys: The series that it has been fitted to.
        scaler: Their means and deviations. None: it has not been fitted.
    """

    config: DataConfig
    marks: Marks
    keys: list[str] = dataclasses.field(default_factory=list)
    scaler: Scaler | None = None

    def positions(self, keys: list[str]) -> Indices:
        """Finds series among its own, in any letter case that leaves no doubt. -1: it is new."""
        given, own = folded(keys), folded(self.keys)
        here, there = collections.Counter(given), collections.Counter(own)
        alike = {key: i for i, key in enumerate(own) if here[key] == there[key] == 1}
        exact = {key: i for i, key in enumerate(self.keys)}
        return np.array([exact.get(a, alike.get(b, -1)) for a, b in zip(keys, given, strict=True)])

    def for_series(self, keys: list[str]) -> "Preprocessor":
        """Returns one that knows these series by just these keys, and says if any is new."""
        positions = self.positions(keys)
        if (new := positions < 0).any():
            _log.info(
                f"{new.sum():,} series, the first of them {keys[new.argmax()]!r}, were not in"
                " training. Each is scaled by its own history."
            )
        return dataclasses.replace(self, keys=keys, scaler=self._scaler_at(positions))

    def transform(self, panel: Panel, known_until: Indices) -> ScaledPanel:
        """Makes series ready for the model. No row depends on a later one that is not known.

        Args:
            panel: The rows. Their future covariates join the calendar as further marks.
            known_until: For each series, the row before which it is measured if it is new. So an
                unfitted preprocessor fits the result's scaler to the rows before these.
        """
        config, columns = self.config, list(panel.frame.columns)
        named = () if config.path else find_columns("data.targets", config.targets, columns)
        count = len(config.targets) or len(columns)
        targets = np.array([columns.index(name) for name in named] or range(count))

        transform = Transform(config.transforms)
        values, observed = panel.filled.copy(), panel.frame.notna().to_numpy(copy=True)
        values[:, targets] = transform.apply(values[:, targets], values[:1, targets])
        if transform.differences:
            observed[1:, targets] &= observed[:-1, targets]
            observed[np.ix_(panel.starts, targets)] = False
            values[np.ix_(panel.starts, targets)] = np.nan

        series = panel.by_row(np.arange(len(panel.starts)))
        scaler = self._scaler_at(self.positions(panel.keys))
        if scaler is None or np.isnan(scaler.mean).any():
            known = np.arange(len(values)) < panel.by_row(known_until)
            measured = Scaler.fit(np.where(observed & known[:, None], values, np.nan), series)
            scaler = measured.overridden(scaler) if scaler else measured
        values -= scaler.mean[series]
        values /= scaler.deviation[series]
        # Before its first value, a column holds its mean.
        scaled = np.nan_to_num(values, copy=False).astype(jax.dtypes.canonicalize_dtype(float))

        channels, marks = len(columns) - len(config.future), self._calendar(panel)
        if config.future:
            marks = np.concatenate([marks, scaled[:, channels:]], axis=1)
        masks = {"observed": observed[:, targets], "channels_observed": observed[:, :channels]}
        arrays = {"values": scaled[:, :channels], "marks": marks}
        arrays |= {name: mask for name, mask in masks.items() if not mask.all()}
        return ScaledPanel(
            config=config,
            panel=panel,
            series=ScaledRows(**jax.device_put(arrays)),
            shapes=Shapes(
                context=config.sizes.context,
                horizon=config.sizes.horizon,
                channels=channels,
                marks=marks.shape[1],
                targets=tuple(targets),
            ),
            scaler=scaler,
            marks=self.marks,
        )

    def _scaler_at(self, positions: Indices) -> Scaler | None:
        """Returns the figures of the series at these positions, with a mean of NaN if it is -1."""
        if self.scaler is None:
            return None
        mean = np.where(positions[:, None] < 0, np.nan, self.scaler.mean[positions])
        return Scaler(mean, self.scaler.deviation[positions])

    def _calendar(self, panel: Panel) -> np.ndarray:
        config, times, cycles = self.config, panel.frame.index, self.config.calendar or ()
        if not config.path:
            step = float(np.median(np.diff(instants_of(times))))
            return calendar_marks(times, self.marks, cycles, step, SOURCES[config.name].resolution)
        if self.marks == "indices" and config.future:
            raise UserError(
                "The learned and fixed embeddings take only the calendar, and data.future is set."
                " Set model.embedding to cycles or timeF."
            )
        step = Frequency.parse(config.frequency or "1").length or DAY
        kind = "cycles" if self.marks == "features" and not cycles else self.marks
        return calendar_marks(times, kind, cycles, step, resolution_of(step))
