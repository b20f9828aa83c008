"""Holds the effect of a future covariate to one sign, whatever the model.

The model forecasts with the covariate held at its last value, and at a few levels on each side.
From the last value outwards, a forecast that has moved the wrong way is replaced by the one before
it. Each step is then interpolated between those forecasts. The levels depend on the history alone,
so any two what-ifs are in the right order.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from autoformer_jax.data.scaling import Values
from autoformer_jax.evaluation.calibration import OWN_SCORES
from autoformer_jax.forecaster.distribution import Distribution
from autoformer_jax.ops.quantiles import bracket, levels_at, normal_scores
from autoformer_jax.tables.panel import Indices, Panel

# The normal scores between which calibrated quantiles are linear.
_KNOTS = np.concatenate([-OWN_SCORES[:0:-1], OWN_SCORES])


@dataclasses.dataclass(frozen=True, eq=False)
class Move:
    """A covariate's move from one level to the next, away from its last value.

    Attributes:
        column: The covariate's.
        direction: 1 if the move must not lower the forecast, and -1 if it must not raise it.
        level: ``[windows]``, where the move ends.
        share: ``[windows, horizon]``, how much of the move each step makes, from 0 to 1.
    """

    column: int
    direction: int
    level: Values
    share: Values


def moves_of(panel: Panel, origins: Indices, steps: int, column: int, sign: int) -> Iterator[Move]:
    """Yields those that any step makes: two to each end of the history's range, and two beyond."""
    values = panel.filled[:, column]
    past = np.where(np.arange(len(values)) < panel.by_row(origins), values, np.nan)
    last, ahead = values[origins - 1], values[origins[:, None] + np.arange(steps)]
    for side in (-1, 1):
        within = np.fmax.reduceat(side * past, panel.starts) - side * last
        beyond = np.maximum(within, abs(last) / 2)
        beyond = np.where(beyond > 0, beyond, 1)  # It is at 0, and has never been further.
        distances = [0 * last, within / 2, within, within + beyond / 4, within + beyond]
        for near, far in itertools.pairwise(distances):
            made = side * (ahead - last[:, None]) - near[:, None]
            length = np.where(far > near, far - near, np.inf)[:, None]
            if (share := np.nan_to_num(made / length).clip(0, 1)).any():
                yield Move(column, side * sign, last + side * far, share)


@dataclasses.dataclass(frozen=True, eq=False)
class _Signed(Distribution):
    """One that is given by its quantiles at `_KNOTS`, along a first axis, and by its mean."""

    quantiles: Values
    means: Values

    def quantile(self, level: float) -> Values:
        below, share = bracket(_KNOTS, normal_scores(level))
        low, high = self.quantiles[below : below + 2]
        return self.bounded(high if share == 1 else low + share * (high - low))

    def mean(self) -> Values:
        return self.bounded(self.means)


def with_signs(
    base: Distribution, moves: list[tuple[Move, Distribution]], windows: slice
) -> Distribution:
    """Adds to the forecast at the last values what each move adds, if that has the right sign."""

    def summary(ahead: Distribution) -> Values:
        return np.stack([*map(ahead.quantile, levels_at(_KNOTS)), ahead.mean()])

    total = start = summary(base)
    for _, chain in itertools.groupby(moves, lambda x: (x[0].column, x[0].direction)):
        reached = start
        for move, ahead in chain:
            gain = move.direction * (move.direction * (summary(ahead) - reached)).clip(0)
            total, reached = total + move.share[windows, :, None] * gain, reached + gain
    quantiles = np.sort(total[:-1], axis=0) if base.has_bands else total[:-1]
    return _Signed(base.data, base.part, base.calibration, base.floors, quantiles, total[-1])
