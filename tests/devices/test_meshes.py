"""Ops, layers and models on a batch that is sharded over four devices, in JAX's three ways."""

import contextlib
import dataclasses
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import autoformer_jax as af
from autoformer_jax.models.registry import as_model
from tests.samples import ROOT, noise, random_inputs, shaken
from tests.tables import hourly

SHAPES = af.Shapes(context=16, horizon=4, channels=2, marks=2, targets=(0,))
SMALL = af.models.TransformerConfig(d_model=4, d_ff=4, heads=2)
WAYS = ["explicit", "automatic", "shard_map"]
slow = pytest.mark.slow


def mesh_of(way, sizes=(4,), names=("data",)):
    kinds = (AxisType.Auto if way == "automatic" else AxisType.Explicit,) * len(sizes)
    return jax.make_mesh(sizes, names, kinds, devices=jax.devices()[:4])


def with_gradients(function):
    def total(weights, batch):
        result = function(weights, batch)
        return sum(jnp.sin(x).sum() for x in jax.tree.leaves(result)), result

    return jax.grad(total, (0, 1), has_aux=True)


def check(way, function, weights, batch, *, mesh=None, tolerance=1e-4):
    """The results and their gradients are those of one device, and no device gets the batch."""
    expected, mesh = jax.jit(with_gradients(function))(weights, batch), mesh or mesh_of(way)
    if way == "shard_map":
        function = jax.shard_map(function, in_specs=(P(), P("data")), out_specs=P("data"))
    with contextlib.nullcontext() if way == "automatic" else jax.set_mesh(mesh):
        batch = jax.device_put(batch, NamedSharding(mesh, P("data")))
        program = jax.jit(with_gradients(function)).lower(weights, batch).compile()
        found = program(weights, batch)
    assert not re.search("all-gather|all-to-all", program.as_text())
    assert all(len(x.addressable_shards[0].data) < len(x) for x in jax.tree.leaves(found[1]))
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * max(np.abs(theirs).max(), 1))


def ops_and_layers(layers, x):
    correlation, feed_forward, norm = layers
    seasonal, trend = af.ops.decompose(x, window=5)
    return [
        trend,
        af.ops.decompose(x, window=jnp.asarray(3), observed=x > -1, edges="inside")[1],
        af.ops.auto_correlation(x, seasonal, x, observed=x > -1, per="channel").values,
        af.ops.aggregate_by_key(x, (x[..., 0] > 0).astype(int), size=2),
        norm(feed_forward(correlation(af.layers.Decomposition(3)(x)[0], x).values)),
    ]


@pytest.mark.parametrize("way", [WAYS[0], *(pytest.param(x, marks=slow) for x in WAYS[1:])])
def test_ops_and_layers(way):
    layers = [
        af.layers.AutoCorrelationLayer(4, rngs=nnx.Rngs(0)),
        af.layers.FeedForward(4, 4, rngs=nnx.Rngs(0)),
        af.layers.SeasonalNorm(4),
    ]
    check(way, ops_and_layers, layers, noise(8, 12, 4))


def forecast(model, inputs):
    return model(inputs).forecast


def built(name):
    config = af.AutoformerConfig.paper(d_model=4, d_ff=4, heads=1, encoder_layers=1)
    config = config if name == "paper" else as_model(name, SMALL)
    return shaken(config.build(SHAPES, rngs=nnx.Rngs(0)))


OTHERS = ["paper", "line", "dlinear", "transformer", "informer", "patchtst", "itransformer"]


@slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["autoformer", *OTHERS])
def test_models(name, way):
    check(way, forecast, built(name), random_inputs(SHAPES, 8))


@slow
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["paper", "patchtst"])
def test_training_has_the_lags_the_dropout_and_the_statistics_of_one_device(name, way):
    def trained(model, inputs):
        is_mapped = jax.sharding.get_abstract_mesh().manual_axes
        shard, model = af.ops.Shard(axis_name="data" if is_mapped else None), nnx.clone(model)
        first = model(inputs, training=True, key=jax.random.key(1), shard=shard).forecast
        return first + model(inputs).forecast

    config = af.models.PatchTSTConfig(encoder_layers=1)
    model = config.build(SHAPES, rngs=nnx.Rngs(0)) if name == "patchtst" else built(name)
    check(way, trained, model, random_inputs(SHAPES, 8))


@pytest.mark.parametrize("way", WAYS[:2])
def test_a_mesh_may_have_other_axes_and_shared_lags_are_the_whole_batchs(way):
    def shared(_, x):
        x = af.ops.dropout(x, jax.random.key(0), rate=0.2)
        return af.ops.auto_correlation(x, x**2, x, share_lags=True).values

    check(way, shared, None, noise(6, 12, 2), mesh=mesh_of(way, (2, 2), ("model", "data")))


@pytest.mark.parametrize("way", WAYS)
def test_bfloat16_products(way):
    layer = af.layers.FeedForward(4, 4, bfloat16=True, rngs=nnx.Rngs(0))
    check(way, lambda layer, x: layer(x), layer, noise(8, 3, 4))


def test_without_jit_and_with_sharded_weights():
    model, inputs = built("dlinear"), random_inputs(SHAPES, 8)
    expected = model(inputs).forecast
    with jax.set_mesh(mesh_of("explicit")):
        found = jax.device_put(model, P("data"))(jax.device_put(inputs, P("data"))).forecast
    assert found.sharding.spec[0] == "data"
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("way", WAYS[:2])
def test_vmap_over_the_sharded_batch(way):
    model, inputs = built("dlinear"), random_inputs(SHAPES, 8)

    def each(model, x):
        lagged = af.ops.auto_correlation(x.history, x.history**2, x.history).values
        return model(x).forecast, lagged

    mapped = jax.jit(jax.vmap(each, (None, 0)))
    found = mapped(model, jax.device_put(inputs, NamedSharding(mesh_of(way), P("data"))))
    for ours, theirs in zip(found, mapped(model, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@slow
@pytest.mark.parametrize("batch", [P(), P("data")])
def test_vmap_over_members_that_have_an_axis_of_the_mesh(batch):
    model, inputs = built("paper"), random_inputs(SHAPES, 8)
    members = jax.tree.map(lambda x: np.stack([x, -x]), model)
    mapped = jax.jit(jax.vmap(forecast, (0, None)))
    expected = mapped(members, inputs)
    with jax.set_mesh(mesh_of("explicit", (2, 2), ("members", "data"))):
        found = mapped(jax.device_put(members, P("members")), jax.device_put(inputs, batch))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@slow
@pytest.mark.parametrize("way", WAYS[:2])
def test_our_step_and_scores_under_a_users_mesh(way):
    dataset = af.data.load_dataset(af.DataConfig(rows=400, context=16, horizon=4))
    config, train = af.models.PatchTSTConfig(encoder_layers=1), af.TrainConfig(optimizer=optax.sgd)
    model, batch = config.build(dataset.shapes, rngs=nnx.Rngs(0)), dataset.batches(8)[0]
    update = jax.jit(af.training.make_update(model, train, steps_per_epoch=10))
    hyperparams = af.training.Hyperparams.from_configs(config, train)

    def trained(batch):
        state = af.training.initial_state(model, seed=0, config=train)
        for _ in range(3):
            state, loss = update(state, batch, hyperparams)
        own = af.training.with_params(model, state.params, state.buffers)
        return float(loss), af.training.score(own, dataset, dataset.splits.test)["mse"]

    expected = trained(batch)
    with jax.set_mesh(mesh_of(way)):
        assert trained(jax.device_put(batch, P("data"))) == pytest.approx(expected, rel=1e-4)


@slow
def test_a_forecaster_ignores_the_users_mesh():
    def forecast():
        forecaster = af.Forecaster(4, model=af.models.DLinearConfig(), verbose=False)
        return forecaster.fit(hourly()).predict(hourly())["forecast"]

    expected = forecast()
    with jax.set_mesh(mesh_of("explicit")):
        np.testing.assert_array_equal(forecast(), expected)


def seasonal_windows():
    inputs = random_inputs(dataclasses.replace(SHAPES, context=64, marks=1), 8)
    effects = np.sin(np.arange(64) * 2 * np.pi / 7)[:, None] + inputs.history_marks / 2
    return dataclasses.replace(inputs, history=(10 + 3 * effects + inputs.history / 2).astype("f4"))


@slow
@pytest.mark.parametrize("way", WAYS)
def test_the_pretrained_model(way):
    model, inputs, mesh = af.models.pretrained(past=1), seasonal_windows(), mesh_of(way)
    mapped = jax.shard_map(forecast, mesh=mesh, in_specs=(P(), P("data")), out_specs=P("data"))
    sharded = jax.device_put(inputs, NamedSharding(mesh, P("data")))
    program = jax.jit(mapped if way == "shard_map" else forecast).lower(model, sharded).compile()
    assert "all-gather" not in program.as_text()
    np.testing.assert_allclose(program(model, sharded), jax.jit(forecast)(model, inputs), rtol=1e-4)


@slow
def test_the_pretrained_models_gradients_on_a_mesh_are_those_of_finite_differences():
    """It has a process of its own, since JAX remembers a constant's dtype from before float64."""
    code = "from tests.devices.test_meshes import compare_gradients; compare_gradients()"
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment).returncode == 0


def compare_gradients():
    def total(model, inputs):
        outputs = model(inputs)
        return outputs.forecast.sum() + outputs.quantiles[0.9].sum()

    with jax.enable_x64():
        point = af.models.pretrained(past=1), seasonal_windows()
        point = jax.tree.map(lambda x: np.asarray(x, float), point)
        with jax.set_mesh(mesh_of("explicit")):
            gradients = jax.jit(jax.grad(total, (0, 1)))(
                point[0], jax.device_put(point[1], P("data"))
            )
        leaves, tree = jax.tree.flatten_with_path(point)
        compiled, slopes = jax.jit(total), jax.tree.leaves(jax.device_get(gradients))
        for part in ("kernel", ".history$", "history_marks", "future_marks"):
            chosen = [bool(re.search(part, jax.tree_util.keystr(path))) for path, _ in leaves]
            steps = [1e-8 * on * noise(*x.shape) for on, (_, x) in zip(chosen, leaves, strict=True)]
            high, low = (
                compiled(
                    *tree.unflatten(x + sign * dx for (_, x), dx in zip(leaves, steps, strict=True))
                )
                for sign in (1, -1)
            )
            expected = sum(np.vdot(slope, dx) for slope, dx in zip(slopes, steps, strict=True))
            assert any(chosen)
            assert float(high - low) / 2 == pytest.approx(expected, rel=1e-3, abs=0)
