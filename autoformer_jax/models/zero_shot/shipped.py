"""The weights that come with the package."""

import functools
import importlib.resources

import jax
import numpy as np
from flax import nnx

from autoformer_jax.layers.initial import Undrawn
from autoformer_jax.models.weights import params_of, with_params
from autoformer_jax.models.zero_shot.network import Network

# Arrays by their dotted names. weights.json, beside it, says what made them.
WEIGHTS = importlib.resources.files("autoformer_jax.models.zero_shot") / "weights.npz"
# The width of their network, and the most rows that it reads by default.
WIDTH, CONTEXT = 128, 2048


def shipped_network() -> Network:
    """Returns a copy of the network with the shipped weights."""
    return nnx.clone(_shipped())


@functools.cache
def _shipped() -> Network:
    with WEIGHTS.open("rb") as file, np.load(file) as arrays, jax.ensure_compile_time_eval():
        stored = jax.device_put({name.removeprefix("network."): x for name, x in arrays.items()})
        empty = Network(WIDTH, rngs=Undrawn())
    params = jax.tree.map_with_path(
        lambda path, _: stored[jax.tree_util.keystr(path, simple=True, separator=".")],
        params_of(empty),
    )
    return with_params(empty, params)
