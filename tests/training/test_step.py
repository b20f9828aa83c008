import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.training import Hyperparams, initial_state, make_update
from autoformer_jax.training.step import make_dispatch, window_losses
from tests.samples import TINY_RUN, tiny_model


def test_losses():
    forecast, target = jnp.array([[[1.0], [-3.0]]]), jnp.zeros((1, 2, 1))
    assert window_losses(forecast, target, "mse").tolist() == [5]
    assert window_losses(forecast, target, "mae").tolist() == [2]
    with pytest.raises(AssertionError, match="Chex"):
        window_losses(forecast, target[:, :1], "mse")


def test_a_dispatch_equals_single_steps():
    dataset = af.data.load_dataset(TINY_RUN.data)
    model = tiny_model(dataset.shapes)
    update = make_update(model, TINY_RUN.train, steps_per_epoch=2)
    hyperparams = Hyperparams(learning_rate=0.01, weight_decay=0.1, dropout=0.2)
    origins = np.arange(30, 46, dtype=np.int32).reshape(4, 4)

    state, expected = initial_state(model), []
    for batch in origins[:3]:
        state, loss = jax.jit(update)(state, dataset.windows(batch), hyperparams)
        expected.append(loss)

    dispatch = jax.jit(make_dispatch(update, dataset.shapes))
    end, losses, finite = dispatch(initial_state(model), dataset.series, origins.T, 3, hyperparams)
    np.testing.assert_allclose(losses[:3], expected, rtol=1e-4)
    assert end.step == 3
    assert finite


@pytest.mark.parametrize(
    ("settings", "decay"),
    [({}, 0), ({"optimizer": "adamw"}, 0.01), ({"optimizer": "adamw", "weight_decay": 0}, 0)],
)
def test_only_adamw_decays(settings, decay):
    config = af.TrainConfig(**settings)
    assert Hyperparams.from_configs(af.AutoformerConfig(), config).weight_decay == decay
