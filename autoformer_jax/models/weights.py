"""A model's arrays as plain pytrees: its weights, and its buffers."""

from typing import Any, TypeVar

import chex
import jax
from flax import nnx

from autoformer_jax.layers.embedding import FixedTable
from autoformer_jax.layers.options import ForwardOptions

M = TypeVar("M", bound=nnx.Module)
Params = dict[str, Any]

# Fixed tables are computed from the config, and random streams are seeded anew at each call.
BUFFER = nnx.Not(nnx.Any(nnx.Param, FixedTable, nnx.RngState))


def params_of(model: nnx.Module) -> Params:
    """Returns the weights that training changes, as nested dicts of arrays."""
    return nnx.to_pure_dict(nnx.state(model, nnx.Param))


def buffers_of(model: nnx.Module) -> Params:
    """Returns the state that is not weights, such as batch statistics, as nested dicts of arrays.

    A call with ``training=True`` updates a model's buffers, so read them after it.
    """
    return nnx.to_pure_dict(nnx.state(model, BUFFER))


def with_params(model: M, params: Params, buffers: Params | None = None) -> M:
    """Returns a copy of a model with other arrays. It is pure, and works under jit and grad.

    Args:
        model: Gives the architecture, and is left as it is.
        params: Weights, as `params_of` gives them.
        buffers: Buffers, as `buffers_of` gives them. None: the model's own.
    """
    states = list(nnx.state(model, nnx.Param, BUFFER, ...))
    for i, arrays in enumerate((params, buffers)):
        if arrays is not None:
            chex.assert_trees_all_equal_shapes(nnx.to_pure_dict(states[i]), arrays)
            states[i] = jax.tree.unflatten(jax.tree.structure(states[i]), jax.tree.leaves(arrays))
    merged: M = nnx.merge(nnx.graphdef(model), *states, copy=True)
    return merged


def prepared_for(model: M, options: ForwardOptions) -> M:
    """Returns a copy whose Flax layers follow the options.

    Batch norms and dropouts are put in the right mode, a batch norm takes its statistics over all
    devices, and random streams are seeded by the step's key, or in evaluation by a fixed one.
    """
    copy = nnx.clone(model)
    mode: Any = copy.train if options.training else copy.eval
    mode()
    for number, (_, node) in enumerate(nnx.iter_graph(copy)):
        if isinstance(node, nnx.BatchNorm) and node.axis_name is None:
            node.axis_name = options.shard.axis_name  # type: ignore[assignment]
        if isinstance(node, nnx.RngStream):
            key = jax.random.key(0) if options.key is None else options.key
            key = jax.random.fold_in(jax.random.fold_in(key, 2**30 + number), options.shard.index())
            node.key = nnx.RngKey(jax.random.split(key, node.count.shape), tag=node.tag)
    return copy
