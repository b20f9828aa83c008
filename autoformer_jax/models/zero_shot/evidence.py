"""How each candidate did on the history. A feature's factor only brings it near 1."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.seasons import Curves
from autoformer_jax.ops.cycles import delay, rows_from
from autoformer_jax.ops.normalization import compressed

# The rows over which the weight of the past falls by e, for each level, slope and error.
_LEVEL_SPANS: tuple[float, ...] = (0.05, 1, 2, 4, 8, 16, 32, 64, 160, 1000)
_ERROR_SPANS = (6, 40, 400)
# Errors are those of carrying the level over these gaps, and over one and three periods.
_GAPS = (1, 2, 5, 17, 61)
SCORED_ROWS = 512
# The network is shown so many of the last changes.
_LAST_CHANGES = 4
# In the error over a gap, that over the gap before has this weight. And the least error.
_EARLIER_GAP, _LEAST_ERROR = 0.02, 1e-4
# A weight that has fallen by e so many times is 0.
_FADED = 30

LEVELS, SLOPES = len(_LEVEL_SPANS), len(_LEVEL_SPANS) - 1  # The last value alone has no slope.
ERRORS = (len(_GAPS) + 2) * len(_ERROR_SPANS)


def _error_at(gap: int, span: int) -> int:
    """Returns an error's position among the `ERRORS`, from those of its gap and its span."""
    return gap * len(_ERROR_SPANS) + span


# The errors over two rows, at the middle and at the longest span, and that over one period.
USUAL_ERROR = _error_at(1, 1)
LASTING_ERROR = _error_at(1, 2)
SEASONAL_ERROR = _error_at(len(_GAPS), 2)
# The level that follows the last two rows or so, and that from which the others are measured.
RECENT_LEVEL, _SHORT_LEVEL = _LEVEL_SPANS.index(2), _LEVEL_SPANS.index(4)
STEADY_LEVEL = _LEVEL_SPANS.index(64)
FEATURES = LEVELS + SLOPES + _LAST_CHANGES + 2 * len(_ERROR_SPANS) + 2 + len(_GAPS) + 2


class Evidence(NamedTuple):
    """Measures of each candidate's rest, which is the series less the candidate's curve.

    Attributes:
        levels: ``[candidates, LEVELS]``, means of the rest that forget at several rates, the last
            value first.
        ages: Shaped like those, the mean age in rows of what each holds.
        slopes: ``[candidates, SLOPES]``, slopes of the rest that forget at several rates.
        errors: ``[candidates, ERRORS]``, the logarithms of the mean absolute change of the rest, by
            gap and rate.
        features: ``[candidates, FEATURES]``, what else a network should know of the rest.
    """

    levels: jax.Array
    ages: jax.Array
    slopes: jax.Array
    errors: jax.Array
    features: jax.Array


def fading(length: int, spans: tuple[float, ...], dtype: jnp.dtype) -> jax.Array:
    """Returns ``[length, spans]`` weights that are 1 at the last row, and fall before it."""
    decay = np.arange(length)[::-1, None] / np.array(spans)
    return jnp.asarray(np.where(decay < _FADED, np.exp(-decay), 0), dtype)


def evidence_of(x: jax.Array, weights: jax.Array, curves: Curves, period: jax.Array) -> Evidence:
    """Measures the curves on a ``[time]`` series whose last row is observed."""
    chex.assert_shape([x, weights], (len(x),))
    chex.assert_shape([curves.past, curves.tested], (None, len(x)))
    rest = x[None] - curves.past
    age = jnp.arange(len(x), dtype=x.dtype)[::-1, None]
    kernel = fading(len(x), _LEVEL_SPANS, x.dtype) * weights[:, None]
    kernel /= kernel.sum(axis=0, keepdims=True).clip(1e-6)
    ages = age.T @ kernel
    centred = (kernel * (ages - age))[:, 1:]
    variance = (centred * (ages - age)[:, 1:]).sum(axis=0, keepdims=True)
    levels, slopes = rest @ kernel, rest @ (centred / (variance + 0.01))

    rest, past = rest[:, -SCORED_ROWS:], curves.past[:, -SCORED_ROWS:]
    valid = (curves.tested * weights[None])[:, -SCORED_ROWS:]
    kernel = fading(rest.shape[1], _ERROR_SPANS, x.dtype)
    errors, counts = _errors(rest, valid, period, kernel)

    pairs = valid * delay(valid, 1)
    change = rest - delay(rest, 1)
    swing, count = (past - delay(past, 1)) * pairs, (pairs @ kernel).clip(0.1)
    # The geometric mean of the errors over one row and over two, at the middle span.
    unit = jnp.exp(errors[:, 0, 1:2] + errors[:, 1, 1:2]) ** 0.5
    in_units = change * pairs / unit
    height, size = past / (1 + abs(past)), abs(in_units) @ kernel[:, 2:] + 1e-3
    spans = np.sqrt(_LEVEL_SPANS[1:])[None].astype(x.dtype)
    features = [  # Their factors only bring them near 1.
        compressed((levels - levels[:, _SHORT_LEVEL, None]) / unit),
        compressed(2 * slopes * spans / unit),
        compressed(_last(in_units, _LAST_CHANGES)),
        jnp.log1p(in_units**2 @ kernel / count) - 1,  # How heavy the errors' tails are.
        compressed(2 * (swing * change) @ kernel / (swing**2 @ kernel + count * unit**2)),
        # Whether the errors are larger where the curve is high, and where it is far from 0.
        *(
            3 * (abs(in_units) * y) @ kernel[:, 2:] / size
            - 3 * (pairs * y) @ kernel[:, 2:] / count[:, 2:]
            for y in (height, height**2)
        ),
        jnp.log1p(counts) / 3,
    ]
    return Evidence(
        levels=levels,
        ages=jnp.broadcast_to(ages, levels.shape),
        slopes=slopes,
        errors=errors.reshape(len(rest), -1),
        features=jnp.concatenate(features, axis=1),
    )


def _errors(
    rest: jax.Array, valid: jax.Array, period: jax.Array, kernel: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns ``[candidates, gaps, spans]`` logarithms of errors, and the pairs behind each gap."""
    length = rest.shape[1]
    padded = [jnp.pad(x, [(0, 0), (length, 0)]) for x in (rest, valid)]

    def of_gap(last: jax.Array, gap: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        start = length - gap.round().clip(0, length).astype(jnp.int32)
        before, was_valid = (rows_from(x, start, length) for x in padded)
        pairs = valid * was_valid
        count = pairs @ kernel
        # A gap that the history is too short for gets the error of the one before it.
        error = ((abs(rest - before) * pairs) @ kernel + _EARLIER_GAP * last) / (
            count + _EARLIER_GAP
        )
        return error, (jnp.log(error + _LEAST_ERROR), count[:, -1])

    gaps = jnp.concatenate([jnp.array(_GAPS, rest.dtype), jnp.stack([period, 3 * period])])
    first = jnp.ones_like(rest, shape=(len(rest), len(_ERROR_SPANS)))
    errors, counts = jax.lax.scan(of_gap, first, gaps)[1]
    return errors.swapaxes(0, 1), counts.T


def _last(x: jax.Array, count: int) -> jax.Array:
    return jnp.pad(x, [(0, 0), (count, 0)])[:, -count:]
