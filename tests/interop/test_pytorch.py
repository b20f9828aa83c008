import json

import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.interop.pytorch import REFERENCE
from tests.samples import forward

ARRAYS = dict(np.load(REFERENCE))
ARGS = json.loads(str(ARRAYS["config"]))
WEIGHTS = {name[8:]: array for name, array in ARRAYS.items() if name.startswith("weights/")}
INPUTS = af.Inputs(**{name: ARRAYS[name] for name in ("history", "history_marks", "future_marks")})


def test_takes_a_checkpoint_from_several_gpus():
    saved = WEIGHTS | {"enc_embedding.position_embedding.pe": np.zeros((1, 5000, 16))}
    model = af.interop.from_torch({f"module.{name}": array for name, array in saved.items()}, ARGS)
    np.testing.assert_allclose(forward(model, INPUTS).forecast, ARRAYS["eval_output"], atol=1e-4)


def test_many_in_and_one_out_forecasts_the_last_channel():
    forecast = forward(af.interop.from_torch(WEIGHTS, ARGS | {"features": "MS"}), INPUTS).forecast
    np.testing.assert_allclose(forecast, ARRAYS["eval_output"][..., -1:], atol=1e-4)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (ARGS | {"d_ff": 32}, r"conv\d.weight has shape"),
        (ARGS | {"e_layers": 3}, "has no encoder.attn_layers.2"),
        (ARGS | {"e_layers": 1}, "unused, such as encoder.attn_layers.1"),
        (ARGS | {"embed": "fixed"}, "has no dec_embedding.temporal_embedding"),
        ({name: ARGS[name] for name in ARGS if name != "moving_avg"}, "lacks moving_avg"),
    ],
)
def test_names_what_does_not_fit(args, message):
    with pytest.raises(af.UserError, match=message):
        af.interop.from_torch(WEIGHTS, args)
