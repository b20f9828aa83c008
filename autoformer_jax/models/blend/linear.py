"""The linear candidate: two ridge regressions within a series' own recent past. It has no weights.

The first learns what the future covariates do. For the second, the history is cut into horizons
that end at the origin, and each row is regressed on what was known when its own horizon began.
"""

import dataclasses
import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import lax

from autoformer_jax.batch import Inputs, Needs, Outputs, Shapes
from autoformer_jax.config_fields import document_inherited_fields
from autoformer_jax.layers import ForwardOptions
from autoformer_jax.models.base import Model, ModelConfig
from autoformer_jax.models.zero_shot.model import BySeries, each_series
from autoformer_jax.models.zero_shot.regression import (
    USUAL_SIZE,
    Covariates,
    knees,
    most_useful,
    standardized,
)
from autoformer_jax.models.zero_shot.scale import Scale
from autoformer_jax.ops.cycles import CYCLES_IN_DAYS
from autoformer_jax.ops.observed import is_nearly_whole
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES
from autoformer_jax.ops.ridge import ridge

# It needs so many seasons of history, so many horizons, and so many rows.
_LEAST_SEASONS, _LEAST_HORIZONS, _LEAST_ROWS = 8, 3, 200
# A row's weight falls by e over so many rows.
_SPAN = 2500
# The level may change its slope at these ages, so that its drift is not put down to a covariate.
_KNOTS = (96, 320, 1024, 2048)
# The season's harmonics, and the steps over which what was known at an origin fades by e.
_HARMONICS, _FADING = 4, (2, 10, np.inf)
# The rows in the means that stand for the level at an origin, beside that of two seasons.
_RECENT = (1, 6)
# The count of random features of the covariates, their frequencies' deviation, and the rows on
# each side over which their inputs are smoothed.
_RANDOM_FEATURES, _FREQUENCY, _NEAR = 32, 0.7, 2
# One penalty serves a whole regression, so columns that should count for less are scaled down.
_KNEE_SIZE, _CYCLIC_SIZE = 0.6, 0.2
_PENALTIES = {"effect": 2.0, "median": 10.0, "spread": 3.0}
# A step's spread is at least this share of the usual error.
_LEAST_SPREAD = 0.3
# The days that a week of opening hours may have, and the seasons in a cycle that is no week.
_OPEN_DAYS, _OTHER_CYCLE = (4, 5, 6), 3
# Values are compressed from about so many spreads on, so that spikes count for less.
_SOFTNESS = 3.0
# A logistic distribution's quantiles, in units of the mean error of a fit to the same rows.
_OFFSETS = np.log(np.divide(QUANTILES, np.subtract(1, QUANTILES)))


@document_inherited_fields
@dataclasses.dataclass(frozen=True, kw_only=True)
class LinearConfig(ModelConfig):
    """The regressions, for a table with this season and step.

    Attributes:
        season: The steps in its main period, such as a day.
        step: The days from one row to the next, or 0 without dates.
    """

    name: str = "linear"
    season: int = 1
    step: float = 0.0
    needs = Needs(marks="step", least_history=1, scales_itself=True)
    takes_steps = False

    def build(self, shapes: Shapes, *, rngs: nnx.Rngs) -> "RecentRegression":
        return RecentRegression(self, shapes)

    def rows_for(self, horizon: int) -> int:
        """Returns the rows of history that it needs to be nearly whole."""
        return max(_LEAST_SEASONS * self.season, _LEAST_HORIZONS * horizon, _LEAST_ROWS)

    @property
    def cycles(self) -> int:
        """The seasons in a longer cycle: a week's open days, if steps are shorter than a day."""
        if not 0 < self.step < 1:
            return _OTHER_CYCLE
        week = round(CYCLES_IN_DAYS["week"])
        days = week / (self.step * self.season)
        return next((count for count in _OPEN_DAYS if abs(days - count) < 0.2), week)


class RecentRegression(Model):
    """Forecasts each target by `linear_quantiles`, or as NaN if its history has too many gaps."""

    config: LinearConfig

    def __init__(self, config: LinearConfig, shapes: Shapes) -> None:
        self.config, self.shapes = config, shapes

    def forward(self, inputs: Inputs, options: ForwardOptions) -> Outputs:
        config, shapes = self.config, self.shapes
        series = BySeries.of(inputs, shapes, future=shapes.marks - 1)
        of_one = functools.partial(linear_quantiles, season=config.season, cycles=config.cycles)
        quantiles = each_series(of_one, *series)
        is_read = is_nearly_whole(series.observed[..., None], config.rows_for(shapes.horizon))
        quantiles = jnp.where(is_read[..., None], quantiles, jnp.nan)
        quantiles = quantiles.reshape(-1, len(shapes.targets), *quantiles.shape[1:]).swapaxes(1, 2)
        by_level = {level: quantiles[..., i] for i, level in enumerate(QUANTILES)}
        return Outputs(forecast=quantiles[..., MEDIAN], quantiles=by_level)


def linear_quantiles(
    x: jax.Array, observed: jax.Array, covariates: Covariates, season: int, cycles: int
) -> jax.Array:
    """Returns ``[horizon, QUANTILES]`` for one series, in its own units.

    Args:
        x: ``[history]``.
        observed: Marks its values that count.
        covariates: Its covariates, of which the future ones set the horizon.
        season: The steps in its main period, such as a day.
        cycles: How many of those make a longer one, such as a week.
    """
    chex.assert_shape([x, observed], (len(x),))
    history, rows = len(x), covariates.future.shape[1]
    scale, ahead = Scale.of(x, observed), (0, rows - history)
    spreads = scale.in_spreads(x)
    y = jnp.pad(jnp.where(observed, _SOFTNESS * jnp.arcsinh(spreads / _SOFTNESS), 0), ahead)
    known = jnp.pad(observed, ahead).astype(x.dtype)

    time = np.arange(-history, rows - history)
    lead = time % (rows - history)
    fading = np.exp(time / _SPAN).astype(x.dtype) * known
    angles = 2 * np.pi * np.arange(1, _HARMONICS + 1)[:, None] * time / season
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=1).reshape(-1, rows).astype(x.dtype)
    days = np.eye(cycles, dtype=x.dtype)[:, time // season % cycles]
    calendar = np.concatenate([waves, days, np.ones((1, rows), x.dtype)])
    decays = np.stack([np.exp(-lead / span) for span in _FADING]).astype(x.dtype)
    day, week = ((lead // steps + 1) * steps for steps in (season, season * cycles))

    def earlier(y: jax.Array, lags: np.ndarray) -> jax.Array:
        return y[..., (np.arange(rows) - lags).clip(0)]

    def in_phase(y: jax.Array) -> jax.Array:
        usual = jnp.stack([earlier(y, day + k * season) for k in range(cycles)]).mean(axis=0)
        lags = day, day + season, week, week + season * cycles
        return jnp.stack([*(earlier(y, each) for each in lags), usual])

    def at_origin(y: jax.Array, lags: tuple[int, ...]) -> jax.Array:
        means = [_trailing(y, known, count) for count in (*_RECENT, 2 * season)]
        state = [earlier(each, lead + 1) for each in means]
        state += [earlier(y, lead + 1 + lag) for lag in lags]
        return _products(jnp.stack(state), decays)

    columns, rest = [jnp.asarray(calendar)], y
    if len(covariates.future):
        future = standardized(covariates.future, observed[None])
        effect = _effect(y, fading, future, calendar, season, history)
        rest = (y - effect) * known
        columns += [effect[None], in_phase(effect), at_origin(effect, ()) / 2]
        columns += [future, earlier(future, day), _products(effect[None], waves[:2]) / 2]
    past = standardized(covariates.past, covariates.past_observed & observed[None])
    past = jnp.pad(past, [(0, 0), ahead])
    columns += [earlier(past, day), _products(earlier(past, lead + 1), decays)]
    lagged = in_phase(rest)
    columns += [lagged, at_origin(rest, (season, season * cycles))]
    columns += [earlier(_trailing(rest, known, 2 * season * cycles), lead + 1)[None]]
    columns += [_products(lagged[0:3:2], waves[:2]) / 2]
    design = jnp.concatenate(columns)

    # A row counts if the row that it is mostly forecast from is there.
    weights = fading * earlier(known, day) * (np.arange(rows) >= week).astype(x.dtype)
    median = _coefficients(design, y, weights, _PENALTIES["median"]) @ design
    usual = abs(y - median) @ weights / weights.sum().clip(1)
    # The second fit counts each error by its size, not by its square.
    median = (
        _coefficients(
            design, y, weights * usual / abs(y - median).clip(usual + 1e-6), _PENALTIES["median"]
        )
        @ design
    )
    errors = abs(y - median) * known
    latest = earlier(_trailing(errors, known, 4 * season), lead + 1)
    design = jnp.concatenate([decays, waves[:4], jnp.stack([median, median**2 / 3, 3 * latest])])
    size = (_coefficients(design, errors, weights, _PENALTIES["spread"]) @ design).clip(
        _LEAST_SPREAD * usual
    )
    quantiles = median[history:, None] + size[history:, None] * _OFFSETS[None].astype(x.dtype)
    # Beyond the history's range it goes on in a straight line.
    within = quantiles.clip(y.min(), y.max())
    spreads = _SOFTNESS * jnp.sinh(within / _SOFTNESS) + (quantiles - within)
    return scale.centre + scale.spread * spreads


def _effect(
    y: jax.Array,
    weights: jax.Array,
    future: jax.Array,
    calendar: np.ndarray,
    season: int,
    history: int,
) -> jax.Array:
    """Returns what the future covariates add to each row, beside the calendar and a level."""
    rows, waves = len(y), calendar[:4]
    useful = future[most_useful(y[:history], (weights[:history] > 0).astype(y.dtype), future)]
    padded = jnp.pad(useful, [(0, 0), (_NEAR, _NEAR)], mode="edge")
    near = jnp.stack([padded[:, shift : shift + rows] for shift in range(2 * _NEAR + 1)]).mean(
        axis=0
    )
    slow = jax.vmap(lambda x: _trailing(x, jnp.ones_like(x), max(season, 4)))(useful)
    # Cosines of random mixtures can fit any smooth function (Rahimi and Recht, 2007).
    inputs = jnp.concatenate([near, slow / 2, _FREQUENCY * waves[:2]])
    random = np.random.RandomState(0)
    mixtures = _FREQUENCY * random.normal(size=(_RANDOM_FEATURES, len(inputs))).astype(y.dtype)
    phases = random.uniform(0, 2 * np.pi, (_RANDOM_FEATURES, 1)).astype(y.dtype)
    own = [future, abs(useful), near, slow]
    own += [jnp.cos(mixtures @ inputs + phases) * 2 / _RANDOM_FEATURES**0.5]
    own += [_KNEE_SIZE * knees(x) for x in (near, slow)]
    own += [_CYCLIC_SIZE * _products(jnp.concatenate([useful, abs(useful) - USUAL_SIZE]), waves)]
    design = jnp.concatenate(own)
    level = (1 + np.arange(-history, rows - history) / np.array(_KNOTS)[:, None]).clip(0, 1)
    solution = _coefficients(
        jnp.concatenate([design, calendar, level.astype(y.dtype)]), y, weights, _PENALTIES["effect"]
    )
    effect = solution[: len(design)] @ design
    return effect - effect @ weights / weights.sum().clip(1e-6)


def _coefficients(design: jax.Array, y: jax.Array, weights: jax.Array, penalty: float) -> jax.Array:
    """Returns the coefficients of the ``[features, rows]`` design."""
    rows = jnp.concatenate([design, y[None]]) * jnp.sqrt(weights)[None]
    return ridge(rows @ rows.T, penalty)[0]


def _trailing(x: jax.Array, known: jax.Array, count: int) -> jax.Array:
    """Returns the mean of the known values among each row and those before it, or else 0."""
    if count == 1:
        return x * known
    sums = jnp.pad(jnp.stack([x * known, known]).cumsum(axis=1), [(0, 0), (count, 0)])
    total, rows = sums[:, count:] - sums[:, :-count]
    return jnp.asarray(total / rows.clip(1))


def _products(first: jax.Array, second: np.ndarray) -> jax.Array:
    return lax.collapse(first[:, None] * second[None], 0, 2)
