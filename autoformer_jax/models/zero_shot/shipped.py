"""The weights that come with the package."""

import functools
import importlib.resources

import jax
import numpy as np
from flax import nnx

from autoformer_jax.batch import Shapes
from autoformer_jax.errors import require_integer
from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models.weights import params_of, with_params
from autoformer_jax.models.zero_shot.model import Pretrained, PretrainedConfig
from autoformer_jax.models.zero_shot.network import Network

# Arrays by their dotted names. weights.json, beside it, says what made them.
WEIGHTS = importlib.resources.files("autoformer_jax.models.zero_shot") / "weights.npz"
CONTEXT = 2048


def pretrained(
    horizon: int = 24, *, context: int = 512, past: int = 0, future: int = 0, dated: bool = False
) -> Pretrained:
    """Returns the model that learned from synthetic series, for ``jit``, ``vmap`` and ``grad``.

    It takes values in their own units, with NaN for a gap, and answers in those units, or with 0
    if it has no value. The sizes below set its ``shapes``, which an export keeps. A call may have
    any others.

    Args:
        horizon: Steps to forecast. It was trained for up to 720.
        context: Steps of history.
        past: How many channels after the first are past covariates. 0: every channel is a target.
        future: How many marks are future covariates.
        dated: Whether a mark before those holds the days from each row to the next, such as 1 / 24.
            The model then favours the calendar's periods.

    Returns:
        A model whose `Outputs` have the median as the forecast, 15 quantiles from 0.01 to 0.99,
        and the two lags that it found.

    Example:
        >>> import jax
        >>> import numpy as np
        >>> import autoformer_jax as af
        >>> history = np.resize([10.0, 30.0, 20.0, 50.0, 40.0], (60, 1))
        >>> marks = {"history_marks": np.zeros((60, 0)), "future_marks": np.zeros((5, 0))}
        >>> outputs = jax.jit(af.models.pretrained())(af.Inputs(history=history, **marks))
        >>> np.ravel(outputs.forecast).round().tolist(), int(outputs.lags[0][0, 0])
        ([10.0, 30.0, 20.0, 50.0, 40.0], 5)
    """
    require_integer("past", past, 0)
    require_integer("future", future, 0)
    shapes = Shapes(
        context=context, horizon=horizon, channels=1 + past, marks=dated + future, targets=(0,)
    )
    return _shipped().for_shapes(shapes, dated=dated)


def shipped_network() -> Network:
    """Returns a copy of the network with the shipped weights."""
    return nnx.clone(_shipped().network)


@functools.cache
def _shipped() -> Pretrained:
    shapes = Shapes(context=1, horizon=1, channels=1, marks=1)
    with WEIGHTS.open("rb") as file, np.load(file) as arrays, jax.ensure_compile_time_eval():
        stored = jax.device_put(dict(arrays))
    config = PretrainedConfig(width=len(stored["network.series_in.bias"]))
    empty = config.build(shapes, rngs=Undrawn())
    params = jax.tree.map_with_path(
        lambda path, _: stored[jax.tree_util.keystr(path, simple=True, separator=".")],
        params_of(empty),
    )
    return with_params(empty, params)
