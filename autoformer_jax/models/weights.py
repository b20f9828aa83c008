"""A model's arrays as plain pytrees: its weights, and its buffers."""

from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

from autoformer_jax.errors import UserError
from autoformer_jax.layers.embedding import FixedTable
from autoformer_jax.layers.options import ForwardOptions

M = TypeVar("M", bound=nnx.Module)
Params = dict[str, Any]

# Fixed tables are computed from the config, and random streams are seeded anew at each call.
BUFFER = nnx.Not(nnx.Any(nnx.Param, FixedTable, nnx.RngState))


def params_of(model: nnx.Module) -> Params:
    """Returns a model's trainable weights, as nested dicts of arrays."""
    return nnx.to_pure_dict(nnx.state(model, nnx.Param))


def buffers_of(model: nnx.Module) -> Params:
    """Returns a model's buffers, as nested dicts of arrays.

    Buffers are the state that is not trained by gradients, such as batch statistics. A call with
    ``training=True`` updates them, so read them after the call.
    """
    return nnx.to_pure_dict(nnx.state(model, BUFFER))


def with_params(model: M, params: Params, buffers: Params | None = None) -> M:
    """Returns a copy of a model with other weights. It works under `jax.jit` and `jax.grad`.

    Args:
        model: The model to copy, which is not changed.
        params: The weights, in the form that `params_of` returns.
        buffers: The buffers, in the form that `buffers_of` returns. None keeps the model's buffers.
    """
    states = list(nnx.state(model, nnx.Param, BUFFER, ...))
    for i, arrays in enumerate((params, buffers)):
        if arrays is not None:
            _require_fit(arrays, nnx.to_pure_dict(states[i]))
            states[i] = jax.tree.unflatten(jax.tree.structure(states[i]), jax.tree.leaves(arrays))
    merged: M = nnx.merge(nnx.graphdef(model), *states, copy=True)
    return merged


def _require_fit(given: Params, own: Params) -> None:
    """Names the first array whose shape the model does not allow."""
    there, here = (
        {
            jax.tree_util.keystr(path, simple=True, separator="."): list(np.shape(x))
            for path, x in jax.tree.leaves_with_path(tree)
        }
        for tree in (given, own)
    )
    for name in sorted(there.keys() | here.keys()):
        if there.get(name) != here.get(name):
            raise UserError(
                f"The weight {name} is {there.get(name, 'absent')}, and would be"
                f" {here.get(name, 'absent')} in this model. Give the model's sizes, the context,"
                " the horizon, the count of each kind of column, and the calendar that it was"
                " trained with."
            )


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
