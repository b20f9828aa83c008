import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import autoformer_jax as af
from autoformer_jax.training import Hyperparams, initial_state, make_update
from autoformer_jax.training.objective import window_losses
from autoformer_jax.training.step import make_dispatch
from tests.samples import TINY_RUN, forward, noise, tiny_model


def losses_of(name, forecast, target, observed=None, **options):
    batch = af.data.Batch(inputs=None, target=target, observed=observed)
    return window_losses(name, af.Outputs(forecast=forecast), batch, **options)


def test_the_loss_skips_what_was_not_observed():
    target, observed = np.float32([[[1], [9], [3]]]), np.array([[[True], [False], [True]]])
    assert losses_of("mse", np.zeros_like(target), target, observed) == 5


def test_losses():
    forecast, target = jnp.array([[[1.0], [-3.0]]]), jnp.zeros((1, 2, 1))
    assert losses_of("mse", forecast, target).tolist() == [5]
    assert losses_of("mae", forecast, target).tolist() == [2]
    with pytest.raises(AssertionError, match="Chex"):
        losses_of("mse", forecast, target[:, :1])


def test_the_spectrum_term_is_the_mean_magnitude_of_a_direct_transform_without_the_gaps():
    error, observed = noise(2, 9, 3), noise(2, 9, 3, seed=1) > -1
    waves = np.exp(-2j * np.pi * np.outer(range(5), range(9)) / 9) / 3
    spectrum = np.abs(waves @ (error * observed)).mean(axis=(1, 2))
    expected = np.abs(error).mean(axis=(1, 2), where=observed) + 0.5 * spectrum

    def losses(forecast):
        return losses_of("mae", forecast, 0 * error, observed, spectrum_weight=0.5)

    np.testing.assert_allclose(losses(jnp.array(error)), expected, rtol=1e-5)
    assert np.isfinite(jax.grad(lambda x: losses(x).sum())(0 * error)).all()


@pytest.fixture(scope="module")
def dataset():
    return af.data.load_dataset(TINY_RUN.data, marks="features")


@functools.cache
def jitted_update(model, **settings):
    config = dataclasses.replace(TINY_RUN.train, **settings)
    return jax.jit(make_update(model, config, steps_per_epoch=2))


@pytest.fixture(scope="module")
def model(dataset):
    return tiny_model(dataset.shapes)


def four_windows(dataset, origins, real=4):
    """Always with a mask, so that one program serves."""
    return dataclasses.replace(dataset.host_windows(np.array(origins)), mask=np.arange(4) < real)


def test_a_dispatch_equals_single_steps(dataset, model):
    update = make_update(model, TINY_RUN.train, steps_per_epoch=2)
    hyperparams = Hyperparams(learning_rate=0.01, weight_decay=0.1, dropout=0.2)
    origins = np.arange(30, 46, dtype=np.int32).reshape(4, 4)

    state, expected = initial_state(model), []
    for batch in origins[:3]:
        state, loss = jitted_update(model)(state, four_windows(dataset, batch), hyperparams)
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


def first_step(model, batch, dropout=0.05, **settings):
    """Its loss, and its gradient as Adam's first moment has it."""
    hyperparams = Hyperparams(learning_rate=0.01, weight_decay=0.0, dropout=dropout)
    state, loss = jitted_update(model, **settings)(initial_state(model), batch, hyperparams)
    return np.append(loss, 10 * ravel_pytree(state.optimizer_state["adam"].mu)[0])


def test_remat_changes_no_gradient(dataset, model):
    batch = four_windows(dataset, [30, 50, 70, 90])
    np.testing.assert_allclose(
        first_step(model, batch, remat=True), first_step(model, batch), atol=1e-6
    )


def test_microbatches_give_the_mean_of_their_windows_gradients(dataset, model):
    origins = np.arange(30, 100, 10)
    # Of seven windows, the second part gets three and a padded one.
    parts = four_windows(dataset, origins[::2]), four_windows(dataset, [*origins[1::2], 30], real=3)
    first, second = (first_step(model, part, dropout=0.0) for part in parts)
    found = first_step(model, dataset.windows(origins), dropout=0.0, microbatches=2)
    np.testing.assert_allclose(found, (4 * first + 3 * second) / 7, atol=1e-5)


def test_bfloat16_moves_the_gradient_by_its_rounding_alone_and_under_vmap_too(dataset):
    batch = dataset.windows([30, 50, 70, 90])
    exact, model = (
        tiny_model(dataset.shapes, d_model=16, d_ff=32, factor=100, precision=precision)
        for precision in ("float32", "bfloat16")
    )
    expected = first_step(exact, batch)
    error = np.linalg.norm(first_step(model, batch) - expected) / np.linalg.norm(expected)
    assert 1e-5 < error < 0.02

    loss = jax.value_and_grad(lambda model: (model(batch.inputs).forecast ** 2).mean())
    losses, _ = jax.jit(jax.vmap(loss))(jax.tree.map(lambda x: jnp.stack([x, x]), model))
    np.testing.assert_allclose(losses, (forward(exact, batch.inputs).forecast ** 2).mean(), 0.02)
