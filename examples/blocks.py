"""Autoformer's two blocks hold no weights, so they fit into any JAX model."""

import jax
import jax.numpy as jnp
from flax import nnx

import autoformer_jax as af


class DecomposedMLP(nnx.Module):
    """It sees the seasonal part alone, so a constant added to the history moves it by as much."""

    def __init__(self, context, horizon, *, rngs):
        self.hidden = nnx.Linear(context, 32, rngs=rngs)
        self.out = nnx.Linear(32, horizon, rngs=rngs)

    def __call__(self, history):  # [batch, context, channels] -> [batch, horizon, channels]
        seasonal, trend = af.ops.decompose(history, window=13, edges="inside")
        ahead = self.out(nnx.relu(self.hidden(seasonal.swapaxes(1, 2))))
        return ahead.swapaxes(1, 2) + trend[:, -1:]


mlp = DecomposedMLP(context=36, horizon=6, rngs=nnx.Rngs(0))
history = jax.random.normal(jax.random.key(0), (2, 36, 3))
print(mlp(history).shape)


class PeriodicRNN(nnx.Module):
    """Keeps 16 states, and recalls those at the two lags at which they best match a map of them.

    Row 0 of the rolled sum is that recall, since a roll wraps round.
    """

    def __init__(self, channels, width, *, rngs):
        self.width = width
        self.key = nnx.Linear(width, width, rngs=rngs)
        self.update = nnx.Linear(channels + 2 * width, width, rngs=rngs)

    def step(self, states, x):  # [batch, 16, width] and [batch, channels]
        found = af.ops.auto_correlation(states, self.key(states), states, lags=2, lag_zero=False)
        seen = jnp.concatenate([x, states[:, -1], found.values[:, 0]], axis=-1)
        state = jnp.tanh(self.update(seen))
        return jnp.concatenate([states[:, 1:], state[:, None]], axis=1), state

    def __call__(self, series):  # [batch, time, channels] -> [batch, time, width]
        start = jnp.zeros((len(series), 16, self.width))
        _, states = jax.lax.scan(lambda *pair: self.step(*pair), start, series.swapaxes(0, 1))
        return states.swapaxes(0, 1)


rnn = PeriodicRNN(channels=3, width=8, rngs=nnx.Rngs(0))
print(rnn(history).shape)
