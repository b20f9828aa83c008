"""Models as a researcher would write them, small enough to check by hand."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

import autoformer_jax as af
from tests.samples import TINY_RUN

config_class = dataclasses.dataclass(frozen=True, kw_only=True)


def over_time(linear, x):
    return linear(x.swapaxes(1, 2)).swapaxes(1, 2)


@af.models.register
@config_class
class PlainConfig(af.models.ModelConfig):
    name: str = "plain"
    gain: float = af.traced(1.0)

    def build(self, shapes, *, rngs):
        return Plain(self, shapes, rngs=rngs)


class Plain(af.models.Model):
    def __init__(self, config, shapes, *, rngs):
        self.config, self.shapes = config, shapes
        self.map = nnx.Linear(shapes.context, shapes.horizon, rngs=rngs)

    def forward(self, inputs, options):
        history = self.shapes.select_targets(inputs.history)
        return af.Outputs(forecast=options.settings["gain"] * over_time(self.map, history))


@af.models.register
@config_class
class NormedConfig(PlainConfig):
    name: str = "normed"

    def build(self, shapes, *, rngs):
        return Normed(self, shapes, rngs=rngs)


class Normed(Plain):
    """With batch statistics, and a count of its training steps."""

    def __init__(self, config, shapes, *, rngs):
        super().__init__(config, shapes, rngs=rngs)
        self.norm = nnx.BatchNorm(shapes.channels, momentum=0.9, rngs=rngs)
        self.calls = nnx.Variable(jnp.zeros((), jnp.int32))

    def forward(self, inputs, options):
        if options.training:
            self.calls[...] += 1
        normed = dataclasses.replace(inputs, history=self.norm(inputs.history))
        return super().forward(normed, options)


def run_of(model, **train):
    train = dataclasses.replace(TINY_RUN.train, **train)
    return dataclasses.replace(TINY_RUN, model=model, train=train)


def config_for(model_class, base=PlainConfig, name=None):
    """An unregistered config that builds ``model_class``."""

    def build(self, shapes, *, rngs):
        return model_class(self, shapes, rngs=rngs)

    fields = [("name", str, name or base.name)]
    return dataclasses.make_dataclass(
        f"{model_class.__name__}Config",
        fields,
        bases=(base,),
        namespace={"build": build, "__module__": __name__},
        frozen=True,
        kw_only=True,
    )


def batches(dataset, epochs=2):
    """Those that a run with seed 0 meets, in order."""
    loader = af.data.shuffled_origins(dataset.splits.train, batch_size=32, epochs=epochs, seed=0)
    return [dataset.windows(origins) for origins in loader]


def as_numpy(model):
    return jax.tree.map(np.float64, af.training.params_of(model))
