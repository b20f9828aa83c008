"""The weights: they judge the candidates by their evidence, mix them, and give quantiles."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.layers.initial import dense, normal
from autoformer_jax.models.zero_shot import evidence
from autoformer_jax.models.zero_shot.features import SERIES_FEATURES, STEP_FEATURES
from autoformer_jax.models.zero_shot.reading import CANDIDATES, Reading
from autoformer_jax.models.zero_shot.regression import FIT_FEATURES
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, normal_scores

_NORMAL_GAPS = np.diff(normal_scores(QUANTILES))
_HEADS, _KEY, _LOCAL_FEATURES = 2, 32, 12
# The logit of a candidate that is not usable, which a softmax turns into 0.
_MASKED = -1e9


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
    """

    quantiles: jax.Array
    seasonal: jax.Array
    shares: jax.Array


class Block(nnx.Module):
    """Two linear maps with a nonlinearity between them, added to their input."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.up, self.down = (dense(width, width, rngs=rngs) for _ in range(2))

    def __call__(self, x: jax.Array) -> jax.Array:
        return x + self.down(jax.nn.relu(self.up(x))) / 2


class Network(nnx.Module):
    """Takes the `Reading` of one series. No weight depends on its length or its horizon."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        half, kinds, linear = width // 2, CANDIDATES, functools.partial(dense, rngs=rngs)
        self.kinds = nnx.Param(normal(rngs.params(), (kinds, half), 0.3))
        self.candidate_in = linear(2 * evidence.ERRORS + evidence.FEATURES + FIT_FEATURES + 1, half)
        self.candidate_block, self.pool = Block(half, rngs=rngs), linear(half, _HEADS)
        self.series_in = linear(SERIES_FEATURES + _HEADS * half + 2 * kinds, width)
        self.series_blocks = nnx.List([Block(width, rngs=rngs) for _ in range(2)])
        self.to_candidates, self.compare = linear(width, half), Block(half, rngs=rngs)
        self.key, self.query = linear(half, _KEY + 1, 0.3), linear(width, _KEY)
        self.step_in, self.chosen_in = linear(STEP_FEATURES, width), linear(half, width)
        self.step_block = Block(width, rngs=rngs)
        self.filters = linear(width, evidence.LEVELS + evidence.SLOPES + 1 + evidence.ERRORS, 0.1)
        self.local_in, self.local_block = linear(_LOCAL_FEATURES, width), Block(width, rngs=rngs)
        self.head = linear(width, len(QUANTILES) + 3, 0.05)

    def __call__(self, reading: Reading, added: jax.Array | None = None) -> Mixture:
        """``added`` is ``[steps, width]``: what fine-tuning has learned to tell it of each step."""
        candidates, seen = reading.candidates, reading.candidates.evidence
        count, steps = len(candidates.is_usable), len(reading.steps)
        chex.assert_shape(reading.features, (SERIES_FEATURES,))
        chex.assert_shape(reading.step_features, (steps, STEP_FEATURES))
        chex.assert_shape(candidates.future, (count, steps))
        chex.assert_shape(seen.errors, (count, evidence.ERRORS))
        chex.assert_shape(seen.features, (count, evidence.FEATURES))
        state, tokens = self._encode(reading)
        state = state[None] + self.step_in(reading.step_features)
        state = state if added is None else state + added
        keys = self.key(tokens)
        logits = self.query(jax.nn.relu(state)) @ keys[:, 1:].T / _KEY**0.5 + 3 * keys[None, :, 0]
        shares = jax.nn.softmax(jnp.where(candidates.is_usable[None], logits, _MASKED))
        state = self.step_block(state + self.chosen_in(shares @ tokens))

        # The trend goes on from a mix of the levels, with a mix of the slopes, of which one is 0.
        borders = np.cumsum([evidence.LEVELS, evidence.SLOPES + 1])
        filters = jnp.split(self.filters(state), borders, axis=1)
        of_levels, of_slopes, of_errors = map(jax.nn.softmax, filters)
        levels, ahead = shares @ seen.levels, reading.steps.astype(state.dtype) + 1
        level, age = (of_levels * levels).sum(axis=1), of_levels @ seen.ages[0]
        # A slope is carried no further than some multiple of the rows that it was measured on.
        reach = (ahead + age)[:, None]
        reach /= (1 + (reach / (8 * seen.ages[:1, 1:] + 2)) ** 4) ** 0.25
        rise = (of_slopes[:, 1:] * (shares @ seen.slopes) * reach).sum(axis=1)
        seasonal = (shares * candidates.future.T).sum(axis=1)
        unit = jnp.exp((of_errors * (shares @ seen.errors)).sum(axis=1))
        return self._finish(reading, state, shares, level + rise, seasonal, unit)

    def _encode(self, reading: Reading) -> tuple[jax.Array, jax.Array]:
        """Returns a vector for the series, and one for each candidate in view of the others."""
        seen, usable = reading.candidates.evidence, reading.candidates.is_usable[:, None]
        # A candidate's regret is its errors less a soft minimum over all candidates.
        merit = jax.nn.softmax(
            jnp.where(usable, -4 * seen.errors.mean(1, keepdims=True), _MASKED), 0
        )
        best = (merit * seen.errors).sum(axis=0, keepdims=True)
        regret = jnp.arcsinh(4 * (seen.errors - best))
        usual = seen.errors[:, evidence.USUAL_ERROR, None]
        inputs = [regret, 2 * (seen.errors - usual), usual / 2 + 0.5, seen.features]
        inputs.append(reading.candidates.fit)
        tokens = self.candidate_in(jnp.concatenate(inputs, axis=1))
        tokens += self.kinds[: len(regret)].astype(tokens.dtype)
        tokens = self.candidate_block(tokens)
        lasting = regret[:, evidence.LASTING_ERROR, None]
        attention = jax.nn.softmax(jnp.where(usable, self.pool(tokens) - lasting, _MASKED), 0)
        ranking = jnp.where(
            usable, regret[:, np.array([evidence.LASTING_ERROR, evidence.SEASONAL_ERROR])], 0
        )
        ranking = jnp.pad(ranking, [(0, len(self.kinds[...]) - len(ranking)), (0, 0)])
        parts = [reading.features, (attention.T @ tokens).ravel(), ranking.ravel() / 2]
        state = self.series_in(jnp.concatenate(parts))
        for block in self.series_blocks:
            state = block(state)
        return state, self.compare(tokens + self.to_candidates(state)[None])

    def _finish(
        self,
        reading: Reading,
        state: jax.Array,
        shares: jax.Array,
        trend: jax.Array,
        seasonal: jax.Array,
        unit: jax.Array,
    ) -> Mixture:
        """Corrects the mix in view of where it lies, and spreads the quantiles around it."""
        series, seen, mix = reading.series, reading.candidates.evidence, trend + seasonal
        zero, now = series.scale.zero, shares @ seen.levels[:, evidence.RECENT_LEVEL]
        low, high = (series.scale.apply(x) for x in (series.scale.low, series.scale.high))
        each = reading.candidates.future.T + seen.levels[None, :, evidence.RECENT_LEVEL]
        spread = (shares * abs(each - (seasonal + now)[:, None])).sum(axis=1)
        growth = ((abs(trend - zero) + 0.1) / (abs(now - zero) + 0.1)).clip(0.2, 5) - 1
        mean = shares @ seen.levels[:, -1]
        distances = [seasonal, trend - now, mix - series.values[-1], trend - mean, spread]
        distances += [mix - low, high - mix, (mix - zero.clip(-100, 100)) / 2]
        local = [jnp.arcsinh(x / unit) / 2 for x in distances]
        local += [jnp.log(unit) / 2, jnp.arcsinh(mix), growth.clip(max=1)]
        local += [jnp.log((abs(mix - zero) + 0.1) / (abs(now - zero) + 0.1)).clip(-3, 3)]
        local_state = self.local_in(jax.lax.stop_gradient(jnp.stack(local, axis=1)))
        outputs = self.head(self.local_block(state + local_state))
        shift, gain, proportional, width = outputs[:, :4].T
        unit *= jnp.exp(6 * jnp.tanh(width / 6))
        seasonal *= 1 + jnp.tanh(gain) / 2 + growth * jax.nn.sigmoid(proportional)
        gaps = jnp.exp(4 * jnp.tanh(outputs[:, 4:] / 4)) * _NORMAL_GAPS[None].astype(unit.dtype)
        median = trend + seasonal + unit * shift
        return Mixture(median[:, None] + unit[:, None] * offsets_of(gaps), seasonal, shares)
