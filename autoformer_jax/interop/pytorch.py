"""Loads the authors' PyTorch weights without torch, and compares with one stored run of them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike, NDArray

from autoformer_jax.batch import Inputs, Shapes
from autoformer_jax.errors import UserError
from autoformer_jax.models import AutoformerConfig, Model, TransformerConfig
from autoformer_jax.models.network import NetworkConfig
from autoformer_jax.models.weights import Params, params_of, with_params

_SETTINGS = {
    "d_model": "d_model",
    "d_ff": "d_ff",
    "e_layers": "encoder_layers",
    "d_layers": "decoder_layers",
    "label_len": "overlap",
    "activation": "activation",
    "embed": "embedding",
}

_AUTOFORMER = {"moving_avg": "window", "factor": "factor"}
_TRANSFORMER = {"n_heads": "heads"}

# Each step of one of our paths, in the original's words. Other steps read the same in both.
_NAMES = {
    "encoder_embedding": "enc_embedding",
    "decoder_embedding": "dec_embedding",
    "values": "value_embedding.tokenConv",
    "marks": "temporal_embedding",
    "encoder": "encoder.attn_layers",
    "decoder": "decoder.layers",
    "encoder_norm": "encoder.norm.layernorm",
    "decoder_norm": "decoder.norm.layernorm",
    "cross_correlation": "cross_attention",
    "query": "query_projection",
    "key": "key_projection",
    "value": "value_projection",
    "out": "out_projection",
    "feed_forward": "",
    "expand": "conv1",
    "contract": "conv2",
    "trend_projection": "projection",
    "projection": "decoder.projection",
    "kernel": "weight",
    "scale": "weight",
}
_MISMATCH = "Pass the arguments that these weights were trained with."


def from_torch(state_dict: Mapping[str, ArrayLike], args: Mapping[str, Any]) -> Model:
    """Builds a model from a checkpoint of the authors' PyTorch code, with the same outputs.

    Args:
        state_dict: The PyTorch model's state dict, from names to arrays or CPU tensors. The weights
            keep their dtype. A ``module.`` prefix and the unused position buffers are ignored.
        args: The arguments of the PyTorch run, such as ``vars(args)``. They must include
            ``seq_len``, ``label_len``, ``pred_len``, ``d_model``, ``d_ff``, ``e_layers``,
            ``d_layers``, ``moving_avg``, ``factor``, ``activation`` and ``embed``. ``dropout`` is
            optional. With ``features="MS"``, or with weights for one output, the model forecasts
            only the last channel. A checkpoint of the authors' Transformer needs ``n_heads`` in
            place of ``moving_avg`` and ``factor``.

    Returns:
        An `Autoformer`, or a Transformer if the checkpoint is of that model.
    """
    transformer = any(".norm1." in name for name in state_dict)
    settings = _SETTINGS | (_TRANSFORMER if transformer else _AUTOFORMER)
    if absent := [name for name in ("seq_len", "pred_len", *settings) if name not in args]:
        raise UserError(f"args lacks {', '.join(absent)}. {_MISMATCH}")
    weights = {
        name.removeprefix("module."): np.asarray(array)
        for name, array in state_dict.items()
        if not name.endswith("position_embedding.pe")
    }
    config = (TransformerConfig if transformer else AutoformerConfig.paper)(
        **{ours: args[original] for original, ours in settings.items()},
        dropout=args.get("dropout", AutoformerConfig.paper().dropout),
    )
    if args.get("features") == "MS":
        weights = {name: w[-1:] if _is_output_map(name) else w for name, w in weights.items()}
    shapes = _shapes(weights, args)

    graph, state = nnx.split(nnx.eval_shape(lambda: config.build(shapes, rngs=nnx.Rngs(0))))
    for path, variable in nnx.to_flat_state(state):
        name = _original_name(path, config)
        variable.set_value(jnp.asarray(_convert(name, _get(weights, name), path, variable.shape)))
        del weights[name]
    if weights:
        raise UserError(
            f"The arguments leave {len(weights)} weights unused, such as {min(weights)}."
            f" {_MISMATCH}"
        )
    return nnx.merge(graph, state)


def _get(weights: Mapping[str, NDArray[Any]], name: str) -> NDArray[Any]:
    if name not in weights:
        raise UserError(f"The state dict has no {name}. {_MISMATCH}")
    return weights[name]


def _is_output_map(name: str) -> bool:
    return name.split(".")[-2:-1] == ["projection"]


def _shapes(weights: Mapping[str, NDArray[Any]], args: Mapping[str, Any]) -> Shapes:
    channels = _get(weights, "enc_embedding.value_embedding.tokenConv.weight").shape[1]
    outputs = len(_get(weights, "decoder.projection.bias"))
    prefix = "enc_embedding.temporal_embedding."
    if args["embed"] == "timeF":
        marks = _get(weights, f"{prefix}embed.weight").shape[1]
    else:
        marks = 5 if any(name.startswith(f"{prefix}minute") for name in weights) else 4
    return Shapes(
        context=args["seq_len"],
        horizon=args["pred_len"],
        channels=channels,
        marks=marks,
        targets=(channels - 1,) if outputs == 1 else (),
    )


def _original_name(path: tuple[Any, ...], config: NetworkConfig) -> str:
    own = "attention" if path[0] == "encoder" else "self_attention"
    names = _NAMES | {"correlation": own, "attention": own}
    if isinstance(config, TransformerConfig):
        names |= {"encoder_norm": "encoder.norm", "decoder_norm": "decoder.norm"}
    if path[1] == "marks":
        names[path[2]] = {
            "timeF": "embed.weight",
            "learned": f"{path[2]}_embed.weight",
            "fixed": f"{path[2]}_embed.emb.weight",
        }[config.embedding]
    return ".".join(filter(None, (names.get(step, str(step)) for step in path)))


def _convert(
    name: str, array: NDArray[Any], path: tuple[Any, ...], shape: tuple[int, ...]
) -> NDArray[Any]:
    """Kernels there are ``[out, in]`` or ``[out, in, taps]``: ours with the axes reversed."""
    is_kernel = path[-1] == "kernel"
    expected = shape[::-1] if is_kernel else shape
    if is_kernel and "feed_forward" in path:
        expected += (1,)  # A convolution with one tap.
    if array.shape != expected:
        raise UserError(
            f"{name} has shape {array.shape}, where the arguments call for {expected}. {_MISMATCH}"
        )
    return array.T.reshape(shape) if is_kernel else array


REFERENCE = Path(__file__).parent / "reference" / "equal_lengths.npz"


class Parity:
    """The stored run, in float32.

    Attributes:
        params: Its weights.
    """

    def __init__(self) -> None:
        with np.load(REFERENCE) as file:
            args = json.loads(str(file["config"]))
            self._arrays = {n: file[n].astype(np.float32) for n in file if n != "config"}
        weights = self._group("weights/")
        self._model = from_torch(weights, args)
        self.params = params_of(self._model)
        # Gradients have the weights' layout, so the same loader brings them to ours.
        self._gradients = params_of(from_torch(weights | self._group("gradients/"), args))

    def differences(self, params: Params) -> dict[str, jax.Array]:
        """Returns the largest difference of the forecast and of the gradient. It may be traced."""
        names = "history", "history_marks", "future_marks"
        inputs = Inputs(**{name: self._arrays[name] for name in names})

        def loss(params: Params) -> jax.Array:
            forecast = with_params(self._model, params)(inputs, training=True).forecast
            return jnp.square(forecast - self._arrays["target"]).mean()

        forecast = with_params(self._model, params)(inputs).forecast
        gaps = jax.tree.map(
            lambda a, b: jnp.abs(a - b).max(), jax.grad(loss)(params), self._gradients
        )
        return {
            "forecast": jnp.abs(forecast - self._arrays["eval_output"]).max(),
            "gradient": jnp.stack(jax.tree.leaves(gaps)).max(),
        }

    def _group(self, prefix: str) -> dict[str, np.ndarray]:
        return {n.removeprefix(prefix): x for n, x in self._arrays.items() if n.startswith(prefix)}
