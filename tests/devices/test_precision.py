"""A CPU ignores a product's precision, so these tests read it in programs lowered for others."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx

import autoformer_jax as af
from autoformer_jax.layers.basic import TimeMap
from autoformer_jax.models.registry import CONFIGS, as_model
from autoformer_jax.ops.attention import attention
from tests.samples import TINY_MODEL, noise, random_inputs

SHAPES = af.Shapes(context=12, horizon=4, channels=2, marks=4)
SMALL = af.models.TransformerConfig(d_model=4, d_ff=4, heads=2)
SLOW = pytest.mark.slow
MODELS = [
    pytest.param(
        as_model(name, SMALL),
        id=name,
        marks=[SLOW] if name in ("transformer", "informer", "pretrained", "zero_shot") else [],
    )
    for name in CONFIGS
    if CONFIGS[name].__module__.startswith("autoformer_jax.")
] + [pytest.param(TINY_MODEL, id="paper", marks=SLOW)]


def products(exported):
    """The type of the factors and the precision, of each product and convolution."""
    assert exported.platforms == ("cpu", "cuda", "tpu")
    found = set()
    for line in re.findall(r"stablehlo\.(?:dot|convolution).*", exported.mlir_module()):
        precision = re.search(r"precision(?: = \[| )([A-Z]+)", line)
        factors = re.search(r": \(tensor<(?:\S+x)?(\w+?\d+)>", line)[1]
        found.add((factors, precision[1] if precision else "DEFAULT"))
    return found


def lowered(function, *arguments):
    platforms = "cpu", "cuda", "tpu"
    return products(jax.export.export(jax.jit(function), platforms=platforms)(*arguments))


def in_step(model, **settings):
    config = af.TrainConfig(**settings)
    update = af.training.make_update(model, config, steps_per_epoch=1)
    state = af.training.initial_state(model, config=config)
    hyperparams = af.training.Hyperparams.from_configs(model.config, config)
    batch = af.data.Batch(inputs=random_inputs(SHAPES), target=noise(3, 4, 2))
    return lowered(lambda state: jax.tree.leaves(update(state, batch, hyperparams)), state)


def gradient_of(function):
    return jax.grad(lambda x: jnp.square(function(x)).sum())


def test_the_tests_leave_the_precision_to_the_library():
    assert lowered(lambda x: x @ x, noise(2, 2)) == {("f32", "DEFAULT")}


@pytest.mark.parametrize("config", MODELS)
def test_every_models_step_and_forecast_are_float32(config):
    model = config.build(SHAPES, rngs=nnx.Rngs(0))
    assert in_step(model) == products(af.interop.export(model)) == {("f32", "HIGHEST")}


@SLOW
@pytest.mark.parametrize(
    ("precision", "expected"),
    [
        ("tensorfloat32", {("f32", "HIGH")}),
        ("bfloat16", {("bf16", "DEFAULT"), ("f32", "HIGHEST")}),
    ],
)
def test_the_faster_modes_are_named(precision, expected):
    model = dataclasses.replace(TINY_MODEL, precision=precision).build(SHAPES, rngs=nnx.Rngs(0))
    assert in_step(model) == products(af.interop.export(model)) == expected


class Mine(af.models.Model):
    def __init__(self, config):
        self.config, self.shapes = config, SHAPES
        self.smooth = nnx.Conv(2, 2, 3, rngs=nnx.Rngs(0))
        self.map = nnx.Linear(12, 4, rngs=nnx.Rngs(0))

    def forward(self, inputs, options):
        ahead = self.map(self.smooth(inputs.history).swapaxes(1, 2))
        return af.Outputs(forecast=ahead.swapaxes(1, 2))


def in_own_loop(model):
    def forecast(history):
        return model(dataclasses.replace(random_inputs(SHAPES), history=history)).forecast

    return lowered(gradient_of(forecast), noise(3, 12, 2))


def test_a_users_model_loss_and_optimiser_are_float32():
    def loss(outputs, batch):
        error = outputs.forecast - batch.target
        return jnp.einsum("btc,btc->b", error, error)

    model = Mine(af.models.ModelConfig())
    step = in_step(model, loss=loss, optimizer=optax.contrib.muon)
    assert step == in_own_loop(model) == products(af.interop.export(model)) == {("f32", "HIGHEST")}


def test_a_precision_that_the_user_sets_is_kept():
    with jax.default_matmul_precision("bfloat16"):
        assert in_step(Mine(af.models.ModelConfig())) == {("f32", "DEFAULT")}
    assert in_own_loop(Mine(dataclasses.replace(SMALL, precision="tensorfloat32"))) == {
        ("f32", "HIGH")
    }


def test_ops_and_layers_are_float32_outside_a_model():
    rngs = nnx.Rngs(0)
    over_time = TimeMap(4, 4, rngs=rngs)
    mixer = af.layers.AutoCorrelationLayer(4, rngs=rngs)
    feed_forward = af.layers.FeedForward(4, 4, rngs=rngs)

    def everything(x):
        x = af.ops.decompose(x, window=jnp.int32(3))[0]
        x = af.ops.auto_correlation(x, x, x).values
        x = over_time(attention(x[None], x[None], x[None])[0])
        return feed_forward(mixer(x, x).values)

    assert lowered(gradient_of(everything), noise(2, 12, 4)) == {("f32", "HIGHEST")}
