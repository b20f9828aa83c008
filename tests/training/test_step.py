import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.training import Hyperparams, initial_state, make_update
from autoformer_jax.training.step import make_dispatch, mean_loss
from tests.samples import TINY_RUN, tiny_model


def test_losses():
    forecast, target = jnp.array([1.0, -3.0]), jnp.zeros(2)
    assert mean_loss(forecast, target, "mse") == 5
    assert mean_loss(forecast, target, "mae") == 2
    with pytest.raises(AssertionError, match="Chex"):
        mean_loss(forecast, target[:, None], "mse")


def test_a_dispatch_equals_single_steps_and_reuses_its_state():
    dataset = af.data.load_dataset(TINY_RUN.data)
    model = tiny_model(dataset.shapes)
    update = make_update(model, TINY_RUN.train, steps_per_epoch=2)
    hyperparams = Hyperparams(learning_rate=0.01, weight_decay=0.1, dropout=0.2)
    origins = np.arange(30, 46, dtype=np.int32).reshape(4, 4)

    state, expected = initial_state(model), []
    for batch in origins[:3]:
        state, loss = jax.jit(update)(state, dataset.windows(batch), hyperparams)
        expected.append(loss)

    start = initial_state(model)
    dispatch = make_dispatch(update, dataset.shapes)
    end, losses, finite = dispatch(start, dataset.series, origins, 3, hyperparams)
    np.testing.assert_allclose(losses[:3], expected, rtol=1e-4)
    assert end.step == 3
    assert finite
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(start.params))
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(model))


@pytest.mark.parametrize(
    ("settings", "decay"),
    [({}, 0), ({"optimizer": "adamw"}, 0.01), ({"optimizer": "adamw", "weight_decay": 0}, 0)],
)
def test_only_adamw_decays(settings, decay):
    config = af.TrainConfig(**settings)
    assert Hyperparams.from_configs(af.AutoformerConfig(), config).weight_decay == decay
