"""The weights: they judge the candidates by their evidence, mix them, and give quantiles."""

import functools
import importlib.resources
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.layers.initial import dense, filled, normal
from autoformer_jax.models.weights import params_of, with_params
from autoformer_jax.models.zero_shot import evidence
from autoformer_jax.models.zero_shot.features import FARTHEST_ZERO, SERIES_FEATURES, STEP_FEATURES
from autoformer_jax.models.zero_shot.reader import MEASURES, READER_HEADS, RECALLED, Reader, Rows
from autoformer_jax.models.zero_shot.regression import FIT_FEATURES
from autoformer_jax.models.zero_shot.scale import growth
from autoformer_jax.models.zero_shot.special_days import Effect, Judge
from autoformer_jax.models.zero_shot.summary import CANDIDATES, ROUTINE, SeriesSummary
from autoformer_jax.ops.normalization import compressed
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, normal_scores

_NORMAL_GAPS = np.diff(normal_scores(QUANTILES))
_HEADS, _KEY, _LOCAL_FEATURES = 2, 32, 12
# The logit of a candidate that is not usable, which a softmax turns into 0.
_MASKED = -1e9
# The factor on a candidate's own logit, and that on its errors before they are compared.
_OWN_LOGIT, _SHARPNESS, _READER_SHARPNESS = 3, 4, 16
# So many of a series' features come before those of its candidates, and the others after them.
_FIRST_SERIES_FEATURES = 30
# A slope is carried up to about so many times the age of the rows that it was measured on, and so
# many steps more. The last number is how sharply it levels off there.
_SLOPE_AGES, _SLOPE_STEPS, _LEVELLING = 8, 2, 4
# A season grows with the trend by at most this factor.
_MOST_GROWTH = 5
# The logarithms of the factors on the whole band, and on each gap in it, stay within these.
_MOST_WIDTH, _MOST_GAP = 6, 4
# The head gives a shift, two gains of the season and a width, and then the gaps between quantiles.
_CORRECTIONS = 4
# The features of a special day's effect. Its own band is about this share of it at first.
_EFFECT_FEATURES, _EFFECT_BAND = 3, 0.1

# `stop_gradient` in training, and else the identity, so that a forecast's gradient is exact.
Hold = Callable[[jax.Array], jax.Array]


def offsets_of(gaps: jax.Array) -> jax.Array:
    """Returns each quantile less the median, from the gaps between neighbouring `QUANTILES`."""
    gap, level = np.ogrid[: len(QUANTILES) - 1, : len(QUANTILES)]
    return gaps @ (1.0 * (gap < level) - (gap < MEDIAN)).astype(gaps.dtype)


class Mixture(NamedTuple):
    """The network's forecast of one series, on its standard scale.

    Attributes:
        quantiles: ``[steps, QUANTILES]``, which never cross.
        seasonal: ``[steps]``, the part of the median that the candidates' curves give.
        shares: ``[steps, candidates]``, the weight of each candidate.
        doubt: ``[steps]``, the share of a special day's effect by which the band widens.
    """

    quantiles: jax.Array
    seasonal: jax.Array
    shares: jax.Array
    doubt: jax.Array


class ResidualBlock(nnx.Module):
    """Two linear maps with a nonlinearity between them, added to their input."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.up, self.down = (dense(width, width, rngs=rngs) for _ in range(2))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.down(jax.nn.relu(self.up(x))) / 2


class Network(nnx.Module):
    """Takes the `SeriesSummary` of one series. No weight depends on its length or its horizon.

    Attributes:
        breadth: As in `effects_of`. It is not trained, and is 0 in weights from before those terms.
    """

    def __init__(
        self, width: int, channels: int, depth: int, *, bfloat16: bool, rngs: nnx.Rngs
    ) -> None:
        half, kinds, linear = width // 2, CANDIDATES, functools.partial(dense, rngs=rngs)
        self.kinds = nnx.Param(normal(rngs.params(), (kinds, half), 0.3))
        self.candidate_in = linear(2 * evidence.ERRORS + evidence.FEATURES + FIT_FEATURES + 1, half)
        self.candidate_block, self.pool = ResidualBlock(half, rngs=rngs), linear(half, _HEADS)
        self.series_in = linear(SERIES_FEATURES + _HEADS * half + 2 * kinds, width)
        self.series_blocks = nnx.List([ResidualBlock(width, rngs=rngs) for _ in range(2)])
        self.to_candidates, self.compare = linear(width, half), ResidualBlock(half, rngs=rngs)
        self.key, self.query = linear(half, _KEY + 1, 0.3), linear(width, _KEY)
        self.step_in = linear(STEP_FEATURES + _EFFECT_FEATURES, width)
        self.chosen_in = linear(half, width)
        self.step_block = ResidualBlock(width, rngs=rngs)
        self.filters = linear(width, evidence.LEVELS + evidence.SLOPES + 1 + evidence.ERRORS, 0.1)
        self.local_in = linear(_LOCAL_FEATURES, width)
        self.local_block = ResidualBlock(width, rngs=rngs)
        self.head = linear(width, _CORRECTIONS + len(_NORMAL_GAPS), 0.05)
        self.judge, self.breadth = Judge(rngs=rngs), nnx.Param(filled((), 1.0))
        self.reader = Reader(width, channels, depth, bfloat16=bfloat16, rngs=rngs)
        self.recalled_in = linear(RECALLED, width, 0)
        self.recalled_block = ResidualBlock(width, rngs=rngs)
        self.distrust, self.pull = linear(width, 2, 0), linear(width, READER_HEADS, 0)
        self.effect_band = linear(width, 1, 0)

    def __call__(
        self, summary: SeriesSummary, effect: Effect, added: jax.Array | None, hold: Hold
    ) -> Mixture:
        """Takes the effect of special days on each step, with its amount on the standard scale.

        ``added`` is ``[steps, width]``: what fine-tuning has learned to tell it of each step.
        ``hold`` is applied to what it reads of its own forecast.
        """
        candidates, seen = summary.candidates, summary.candidates.evidence
        count, steps = len(candidates.is_usable), len(summary.steps)
        chex.assert_shape(summary.features, (SERIES_FEATURES,))
        chex.assert_shape(summary.step_features, (steps, STEP_FEATURES))
        chex.assert_shape(candidates.future, (count, steps))
        chex.assert_shape(seen.errors, (count, evidence.ERRORS))
        chex.assert_shape(seen.features, (count, evidence.FEATURES))
        # Weights from before a candidate have zeros for it.
        is_usable = candidates.is_usable & self.kinds[...].any(axis=1)
        state, tokens, rows, merit = self._encode(summary, is_usable[:, None])
        sizes = compressed(jnp.stack([4 * effect.ratio, effect.amount, effect.doubt], axis=1))
        of_steps = jnp.concatenate([summary.step_features, hold(sizes)], axis=1)
        state = state[None] + self.step_in(of_steps)
        state = state if added is None else state + added
        keys = self.key(tokens)
        logits = (
            self.query(jax.nn.relu(state)) @ keys[:, 1:].T / _KEY**0.5
            + _OWN_LOGIT * keys[None, :, 0]
        )
        # A candidate may count less at a step where it strays from the routine, or from the others.
        centred = candidates.future + seen.levels[:, evidence.STEADY_LEVEL, None]
        anchors = jnp.stack([centred[ROUTINE], merit @ centred], axis=1)
        error = jnp.exp(merit @ seen.errors[:, evidence.SEASONAL_ERROR])
        strays = abs(centred.T[..., None] - anchors[:, None]) / error
        distrust = self.distrust(jax.nn.relu(state))[:, None]
        logits -= (distrust * strays / (1 + strays / 4)).sum(axis=2)
        shares = jax.nn.softmax(jnp.where(is_usable[None], logits, _MASKED))
        state = self.step_block(state + self.chosen_in(shares @ tokens))

        # The trend goes on from a mix of the levels, with a mix of the slopes, of which one is 0.
        borders = np.cumsum([evidence.LEVELS, evidence.SLOPES + 1])
        filters = jnp.split(self.filters(state), borders, axis=1)
        of_levels, of_slopes, of_errors = map(jax.nn.softmax, filters)
        levels, ahead = shares @ seen.levels, summary.steps.astype(state.dtype) + 1
        level, age = (of_levels * levels).sum(axis=1), of_levels @ seen.ages[0]
        reach, farthest = (ahead + age)[:, None], _SLOPE_AGES * seen.ages[:1, 1:] + _SLOPE_STEPS
        reach /= (1 + (reach / farthest) ** _LEVELLING) ** (1 / _LEVELLING)
        rise = (of_slopes[:, 1:] * (shares @ seen.slopes) * reach).sum(axis=1)
        seasonal = (shares * candidates.future.T).sum(axis=1)
        unit = jnp.exp((of_errors * (shares @ seen.errors)).sum(axis=1))
        recalled = self.reader.recall(rows, summary, state, seasonal)
        state, quantiles, seasonal = self._finish(
            summary, state, shares, level + rise, seasonal, unit, recalled, rows.level, hold
        )
        band = _MOST_GAP * jnp.tanh(self.effect_band(state)[:, 0] / _MOST_GAP)
        return Mixture(quantiles, seasonal, shares, _EFFECT_BAND * jnp.exp(band))

    def _encode(
        self, summary: SeriesSummary, usable: jax.Array
    ) -> tuple[jax.Array, jax.Array, Rows, jax.Array]:
        """Returns vectors for the series and the candidates, its rows, and their merit."""
        seen = summary.candidates.evidence
        # A candidate's regret is its errors less a soft minimum over all candidates.
        scores = jnp.where(usable[:, 0], -seen.errors.mean(axis=1), _MASKED)
        best = (jax.nn.softmax(_SHARPNESS * scores) @ seen.errors)[None]
        regret = compressed(_SHARPNESS * (seen.errors - best))
        usual = seen.errors[:, evidence.USUAL_ERROR, None]
        inputs = [regret, 2 * (seen.errors - usual), usual / 2 + 0.5, seen.features]
        inputs.append(summary.candidates.fit)
        tokens = self.candidate_in(jnp.concatenate(inputs, axis=1))
        tokens += self.kinds[...].astype(tokens.dtype)
        tokens = self.candidate_block(tokens)
        lasting = regret[:, evidence.LASTING_ERROR, None]
        attention = jax.nn.softmax(jnp.where(usable, self.pool(tokens) - lasting, _MASKED), 0)
        ranking = jnp.where(
            usable, regret[:, np.array([evidence.LASTING_ERROR, evidence.SEASONAL_ERROR])], 0
        )
        # Those that were added come last, so that earlier weights are padded.
        first, added = jnp.split(summary.features, [_FIRST_SERIES_FEATURES])
        parts = [first, (attention.T @ tokens).ravel(), ranking.ravel() / 2, added]
        merit = jax.nn.softmax(_READER_SHARPNESS * scores)
        rows = self.reader(summary, merit @ summary.candidates.past, jnp.exp(merit @ usual[:, 0]))
        state = self.series_in(jnp.concatenate(parts)) + rows.summary
        for block in self.series_blocks:
            state = block(state)
        return state, self.compare(tokens + self.to_candidates(state)[None]), rows, merit

    def _finish(
        self,
        summary: SeriesSummary,
        state: jax.Array,
        shares: jax.Array,
        trend: jax.Array,
        seasonal: jax.Array,
        unit: jax.Array,
        recalled: jax.Array,
        level: jax.Array,
        hold: Hold,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Corrects the mix in view of where it lies, and spreads the quantiles around it."""
        chex.assert_shape([trend, seasonal, unit], (len(state),))
        series, seen, mix = summary.series, summary.candidates.evidence, trend + seasonal
        zero, now = series.scale.zero, shares @ seen.levels[:, evidence.RECENT_LEVEL]
        low, high = series.scale.ends
        each = summary.candidates.future.T + seen.levels[None, :, evidence.RECENT_LEVEL]
        spread = (shares * abs(each - (seasonal + now)[:, None])).sum(axis=1)
        grown = growth(trend, now, zero).clip(1 / _MOST_GROWTH, _MOST_GROWTH) - 1
        mean = shares @ seen.levels[:, -1]
        distances = [seasonal, trend - now, mix - series.values[-1], trend - mean, spread]
        distances += [mix - low, high - mix, (mix - zero.clip(-FARTHEST_ZERO, FARTHEST_ZERO)) / 2]
        sizes = [jnp.log(unit) / 2, compressed(mix), grown.clip(max=1)]
        sizes += [jnp.log(growth(mix, now, zero)).clip(-3, 3)]
        local = [compressed(jnp.stack(distances) / unit[None]) / 2, jnp.stack(sizes)]
        local_state = self.local_in(hold(jnp.concatenate(local).T))
        # Where the rows that are like each step lay, how far apart, and how restless they were.
        rests, squares, changes = jnp.unstack(recalled[..., :MEASURES], axis=2)
        away, size = rests + level - trend[:, None], hold(unit)[:, None]
        spreads = jnp.sqrt((squares - rests**2).clip(0) + (size / 20) ** 2)
        measures = [
            compressed(away / size),
            jnp.log(spreads / size),
            jnp.log(changes / size + 0.05),
        ]
        learned = recalled[..., MEASURES:].reshape(len(state), -1)
        state += local_state + self.recalled_in(jnp.concatenate([*measures, learned], axis=1))
        state = self.recalled_block(self.local_block(state))
        outputs = self.head(state)
        trend += (jnp.tanh(self.pull(state) / 2) * away).sum(axis=1)
        shift, gain, proportional, width = outputs[:, :_CORRECTIONS].T
        unit *= jnp.exp(_MOST_WIDTH * jnp.tanh(width / _MOST_WIDTH))
        seasonal *= 1 + jnp.tanh(gain) / 2 + grown * jax.nn.sigmoid(proportional)
        gaps = jnp.exp(_MOST_GAP * jnp.tanh(outputs[:, _CORRECTIONS:] / _MOST_GAP))
        gaps *= _NORMAL_GAPS[None].astype(unit.dtype)
        median = trend + seasonal + unit * shift
        return state, median[:, None] + unit[:, None] * offsets_of(gaps), seasonal


# Arrays by their dotted names. weights.json, beside it, says what made them.
WEIGHTS = importlib.resources.files("autoformer_jax.models.zero_shot") / "weights.npz"
# The sizes of their network.
WIDTH, ENCODER_WIDTH, DEPTH = 128, 24, 1


def with_shipped_weights(network: Network) -> Network:
    """Returns a copy of a network of their sizes with the shipped weights."""
    params = jax.tree.map_with_path(
        lambda path, _: _shipped()[jax.tree_util.keystr(path, simple=True, separator=".")],
        params_of(network),
    )
    return with_params(network, params)


@functools.cache
def _shipped() -> dict[str, jax.Array]:
    with WEIGHTS.open("rb") as file, np.load(file) as arrays, jax.ensure_compile_time_eval():
        return {name.removeprefix("network."): jax.device_put(x) for name, x in arrays.items()}
