"""Fills, transforms, scales and marks series, for training and for prediction alike."""

import collections
import dataclasses
import functools
import logging
from typing import Any

import jax
import numpy as np
import pandas as pd

from autoformer_jax.batch import Needs, Shapes
from autoformer_jax.data.benchmarks import SOURCES
from autoformer_jax.data.config import DataConfig
from autoformer_jax.data.holiday_columns import calendar_with_holidays
from autoformer_jax.data.marks import Calendar, clock_of, resolution_of, step_marks
from autoformer_jax.data.peers import Peers
from autoformer_jax.data.scaling import Scaler, StaticEncoding, Transform, Values
from autoformer_jax.data.windows import ScaledPanel, ScaledRows
from autoformer_jax.errors import UserError
from autoformer_jax.ops.normalization import familiar
from autoformer_jax.tables.cells import find_columns
from autoformer_jax.tables.frequency import DAY, Frequency
from autoformer_jax.tables.panel import Indices, Panel, folded, instants_of

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Preprocessor:
    """How a model's series are made ready for it. `ScaledPanel.unscale` is the inverse.

    Attributes:
        config: The settings, with all that was chosen spelt out.
        needs: The model's.
        keys: The series that it has been fitted to.
        scaler: Their means and deviations. None: it has not been fitted.
        static: The encoding of the static columns. None: it has not been fitted.
    """

    config: DataConfig
    needs: Needs
    keys: list[str] = dataclasses.field(default_factory=list)
    scaler: Scaler | None = None
    static: StaticEncoding | None = None

    def __post_init__(self) -> None:
        if self.needs.scales_itself and self.config.transforms:
            raise UserError(
                "The model follows trends and growing seasons by itself, and needs to see where 0"
                " lies. Leave out data.transforms."
            )

    @property
    def is_robust(self) -> bool:
        """Whether ``data.robust`` applies. The benchmarks keep their protocol."""
        return self.config.robust and self.config.is_own

    @property
    def calendar_marks(self) -> int:
        """The marks that come before the future covariates, for a table with ``calendar_step``."""
        if self.needs.marks == "step":
            return 1
        if self.config.calendar and not (self.config.calendar_step or self.config.frequency):
            raise UserError("With calendar, give calendar_step: the step in training, as in 1h.")
        times = pd.DatetimeIndex(["2001-01-01"])
        return sum(part.table.shape[1] for part in self._calendar(times).lookups(clock_of(times)))

    def positions(self, keys: list[str]) -> Indices:
        """Finds series among its own, in any letter case that leaves no doubt. -1: it is new."""
        found = np.array([self._index.get(key, -1) for key in keys], np.int64)
        if not self.keys or (found >= 0).all():
            return found
        given, own = folded(keys), folded(self.keys)
        here, there = collections.Counter(given), collections.Counter(own)
        alike = {key: i for i, key in enumerate(own) if here[key] == there[key] == 1}
        return np.where(found < 0, [alike.get(key, -1) for key in given], found)

    @functools.cached_property
    def _index(self) -> dict[str, int]:
        return {key: i for i, key in enumerate(self.keys)}

    def for_series(self, panel: Panel) -> "Preprocessor":
        """Returns one that knows these series by just their keys, and says if any is new."""
        keys, positions = panel.keys, self.positions(panel.keys)
        if self.static and self.static.columns and panel.static is not None:
            self.static.warn_of_new_categories(panel.static)
        if self.keys and (new := positions < 0).any():
            _log.info(
                f"{new.sum():,} series, the first of them {keys[new.argmax()]!r}, were not in"
                " training. Each is scaled by its own history."
            )
        return dataclasses.replace(self, keys=keys, scaler=self._scaler_at(positions))

    def transform(
        self, panel: Panel, known_until: Indices, peers: Peers | None = None
    ) -> ScaledPanel:
        """Makes series ready for the model. No row depends on a later one that is not known.

        Args:
            panel: The rows. Their future covariates join the calendar as further marks.
            known_until: For each series, the row before which it is measured if it is new. So an
                unfitted preprocessor fits the result's scaler to the rows before these.
            peers: Those of the table that the panel was cut from. None: the panel's own.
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
            counted = np.where(observed & known[:, None], values, np.nan)
            is_target = np.isin(np.arange(len(columns)), targets)
            # Any change in a covariate that was constant is far from what was trained on.
            scales_itself = self.needs.scales_itself
            share = np.where(is_target, 1, 1e-6) if self.is_robust or scales_itself else None
            keep_zero = is_target & scales_itself
            measured = Scaler.fit(counted, series, keep_zero=keep_zero, constant_share=share)
            scaler = measured.overridden(scaler) if scaler else measured
        values -= scaler.mean[series]
        values /= scaler.deviation[series]
        static = self.static or StaticEncoding.fit(panel.static, config.categorical)
        fitted = dataclasses.replace(self, static=static)
        rows = fitted.scaled_rows(panel, values, observed, tuple(targets))
        if self.needs.peers:
            peers = peers or Peers.of(panel, config)
            future = scaler.deviation[series, len(columns) - len(config.known_ahead) :]
            slopes = peers.slopes_at(panel, len(targets), config.sizes.horizon) * future[:, None]
            found: dict[str, Any] = {
                "peers": peers.means_at(panel, len(targets)),
                "peer_slopes": slopes,
            }
            rows = dataclasses.replace(
                rows, **{k: x.astype(rows.values.dtype) for k, x in found.items()}
            )
        masks = {"observed": rows.observed, "channels_observed": rows.channels_observed}
        needless: dict[str, Any] = {name: None for name, mask in masks.items() if np.all(mask)}
        rows = dataclasses.replace(rows, **needless)
        if self.needs.least_history:
            starts: Any = panel.starts.astype(np.int32)
            rows = dataclasses.replace(rows, starts=starts, has_short_histories=True)
        return ScaledPanel(
            config=config,
            panel=panel,
            series=jax.device_put(rows),
            shapes=fitted.shapes_of(rows, tuple(targets)),
            scaler=scaler,
            needs=self.needs,
            static=static,
        )

    def scaled_rows(
        self, panel: Panel, scaled: Values, observed: np.ndarray, targets: tuple[int, ...]
    ) -> ScaledRows:
        """Takes a panel's scaled values, and returns all that a model takes, in NumPy arrays."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        # Before its first value, a column holds its mean.
        scaled = np.nan_to_num(scaled, copy=False).astype(dtype)
        if self.is_robust and not self.needs.scales_itself:
            others = np.setdiff1d(np.arange(scaled.shape[1]), targets)
            scaled[:, others] = familiar(scaled[:, others])
        channels, times = scaled.shape[1] - len(self.config.known_ahead), panel.frame.index
        arrays: dict[str, Any] = {
            "values": scaled[:, :channels],
            "calendar": step_marks(clock_of(times), panel.ends)
            if self.needs.marks == "step"
            else self._calendar(times).lookups(clock_of(times)),
            "covariates": scaled[:, channels:],
            "observed": observed[:, targets],
            "channels_observed": observed[:, :channels],
        }
        if self.needs.calendar:
            arrays["clock"] = calendar_with_holidays(panel, self.config)
        if self.static and self.static.columns and panel.static is not None:
            arrays |= self.static.encode(panel.static, dtype)
            arrays["starts"] = panel.starts.astype(np.int32)
        return ScaledRows(**arrays)

    def shapes_of(self, rows: ScaledRows, targets: tuple[int, ...]) -> Shapes:
        """Returns the sizes of the windows that are cut from `scaled_rows`."""
        return Shapes(
            context=self.config.sizes.context,
            horizon=self.config.sizes.horizon,
            channels=rows.values.shape[1],
            marks=rows.mark_count,
            targets=targets,
            **(self.static or StaticEncoding()).sizes,
        )

    def _scaler_at(self, positions: Indices) -> Scaler | None:
        """Returns the figures of the series at these positions, with a mean of NaN if it is -1."""
        if self.scaler is None:
            return None
        mean = np.where(positions[:, None] < 0, np.nan, self.scaler.mean[positions])
        return Scaler(mean, self.scaler.deviation[positions])

    def _calendar(self, times: pd.Index) -> Calendar:
        config, cycles = self.config, self.config.calendar or ()
        if not (config.path or config.corpus):
            step = float(np.median(np.diff(instants_of(times))))
            return Calendar(
                self.needs.marks, cycles, step, SOURCES[config.name].resolution, config.harmonics
            )
        if self.needs.marks == "indices" and config.known_ahead:
            raise UserError(
                "The learned and fixed embeddings take only the calendar, and data.future is set."
                " Set model.embedding to cycles or timeF."
            )
        step_of_marks = Frequency.parse(config.calendar_step or config.frequency or "1").resolution
        if not step_of_marks and (cycles or self.needs.marks == "indices"):
            raise UserError(
                "The table has no dates, which data.calendar and the learned and fixed embeddings"
                " need. Name its time column in data.time, or leave those settings out."
            )
        step = step_of_marks or DAY
        kind = "cycles" if self.needs.marks == "features" and not cycles else self.needs.marks
        return Calendar(kind, cycles, step, resolution_of(step), config.harmonics)
