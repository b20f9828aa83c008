import functools

import jax
import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.ops.folded import Projections, folded_auto_correlation
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.layout import channels_first, channels_last
from tests.samples import noise


def plain(x, source, maps, **options):
    def affine(x, matrix):
        return x @ matrix[:-1] + matrix[None, -1:]

    q, k, v = affine(x, maps.query), affine(source, maps.key), affine(source, maps.value)
    result = af.ops.auto_correlation(q, k, v, **options)
    return affine(result.values, maps.out), result.lags, result.weights, result.scores


def folded(x, source, maps, memory="oldest", **options):
    arrays = channels_first(x), channels_first(source), maps
    result = folded_auto_correlation(*arrays, Selection(**options), memory=memory)
    return channels_last(result.values), result.lags, result.weights, result.scores


@pytest.mark.parametrize(
    ("length", "source", "share_lags"), [(21, 10, True), (10, 21, False), (2, 2, False)]
)
def test_values_and_gradients_equal_the_plain_form(length, source, share_lags):
    names = ("query", "key", "value", "out")
    maps = Projections(**{name: noise(5, 4, seed=i) / 3 for i, name in enumerate(names)})
    arrays = jax.tree.map(np.float64, (noise(2, length, 4, seed=5), noise(2, source, 4), maps))

    @functools.partial(jax.jit, static_argnums=0)
    @functools.partial(jax.grad, argnums=1, has_aux=True)
    def run(form, arrays):
        result = form(*arrays, factor=2, share_lags=share_lags)
        return (result[0] ** 2).sum(), result

    with jax.enable_x64():
        pairs = zip(*(jax.tree.leaves(run(form, arrays)) for form in (folded, plain)), strict=True)
        for actual, expected in pairs:
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-9)
