"""PatchTST and iTransformer against numbers that neuralforecast computed."""

import re

import jax
import numpy as np
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.models.registry import as_model
from tests.samples import FIXTURES

SHAPES = af.Shapes(context=21, horizon=7, channels=3, marks=2)
SIZES = {"d_model": 8, "d_ff": 12, "encoder_layers": 2, "heads": 2, "dropout": 0.0}
CONFIGS = {
    "patchtst": af.models.PatchTSTConfig(**SIZES, patch_length=6, stride=4),
    "itransformer": af.models.ITransformerConfig(**SIZES),
}
# From our names to neuralforecast's, in this order.
RENAMED = {
    "patchtst": {
        r"^encoder\.": "backbone.encoder.layers.",
        "^embedding": "backbone.W_P",
        "^positions": "backbone.W_pos",
        "^head": "head.linear",
        "query": "self_attn.W_Q",
        "key": "self_attn.W_K",
        "value": "self_attn.W_V",
        "out": "self_attn.to_out.0",
        "feed_forward.expand": "ff.0",
        "feed_forward.contract": "ff.3",
        "norm1": "norm_attn.1",
        "norm2": "norm_ffn.1",
        "(mean|var)$": r"running_\1",
        "^": "model.",
    },
    "itransformer": {
        r"^encoder\.": "encoder.attn_layers.",
        "(query|key|value|out)": r"\1_projection",
        "^embedding": "enc_embedding.value_embedding",
        "^mark_embedding": "futr_embedding",
        "feed_forward.expand": "conv1",
        "feed_forward.contract": "conv2",
        "^norm": "encoder.norm",
        "^head": "projector",
    },
}


@pytest.mark.parametrize("name", CONFIGS)
def test_the_forecasts_are_neuralforecasts_in_evaluation_and_in_training(name):
    stored = dict(np.load(FIXTURES / "reference" / f"{name}.npz"))

    def theirs(path, ours):
        key = jax.tree_util.keystr(path, simple=True, separator=".")
        is_kernel, key = key.endswith("kernel"), re.sub("(kernel|scale)$", "weight", key)
        for pattern, replacement in RENAMED[name].items():
            key = re.sub(pattern, replacement, key)
        x = stored.pop(key).astype(np.float32)
        return (x.reshape(x.shape[:2]).T if is_kernel else x).reshape(ours.shape)

    model = CONFIGS[name].build(SHAPES, rngs=nnx.Rngs(0))
    arrays = af.training.params_of(model), af.training.buffers_of(model)
    model = af.training.with_params(model, *(jax.tree.map_with_path(theirs, x) for x in arrays))
    assert not [key for key in stored if key.endswith(("weight", "bias"))]
    history, marks = (stored[key].astype(np.float32) for key in ("history", "marks"))
    inputs = af.Inputs(history=history, history_marks=marks[:, :21], future_marks=marks[:, 21:])
    found = jax.jit(lambda m, x: [m(x, training=on).forecast for on in (False, True)])(
        model, inputs
    )
    for ours, key in zip(found, ("forecast", "training_forecast"), strict=True):
        np.testing.assert_allclose(ours, stored[key], rtol=0, atol=1e-4)


def test_a_baseline_keeps_its_own_sizes_but_for_those_that_were_chosen():
    assert as_model("patchtst", af.AutoformerConfig()) == af.models.PatchTSTConfig()
    chosen = as_model("itransformer", af.AutoformerConfig(d_model=64))
    assert (chosen.d_model, chosen.d_ff) == (64, 256)


@pytest.mark.parametrize("context", [1, 5])
def test_patchtst_takes_a_context_that_is_shorter_than_a_patch(context):
    shapes = af.Shapes(context=context, horizon=2, channels=1, marks=0)
    model = af.models.PatchTSTConfig(encoder_layers=1).build(shapes, rngs=nnx.Rngs(0))
    marks = {"history_marks": np.zeros((context, 0)), "future_marks": np.zeros((2, 0))}
    forecast = jax.jit(model)(af.Inputs(history=np.full((context, 1), 7.0), **marks)).forecast
    np.testing.assert_allclose(forecast, 7, atol=0.05)
