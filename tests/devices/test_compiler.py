"""A pattern that XLA's CPU backend has miscompiled: a sum over a batch of one, and its uses.

It runs under a plain jit, as a user's own code does.
"""

import jax
import numpy as np
import pytest

import autoformer_jax as af


def test_a_sum_that_is_broadcast_again_is_right():
    def distances(kernel, age):
        age = jax.lax.broadcast_in_dim(age, kernel.shape, (1,))
        return jax.lax.broadcast_in_dim((kernel * age).sum(1).ravel(), kernel.shape, (2,)) - age

    kernel = np.random.default_rng(0).random((1, 1088, 10), np.float32) / 544
    age = np.arange(1088, dtype=np.float32)
    found = jax.jit(distances)(kernel, age)
    np.testing.assert_allclose(found, (age @ kernel)[:, None] - age[:, None], atol=0.01)


@pytest.mark.slow
def test_under_a_plain_jit_the_pretrained_model_gives_one_window_what_it_gives_two():
    random = np.random.default_rng(0)
    marks = random.normal(size=(1112, 1)).astype(np.float32)
    history = 20 + 3 * marks[:1088] + random.normal(size=(1088, 1)).astype(np.float32)
    inputs = af.Inputs(history=history, history_marks=marks[:1088], future_marks=marks[1088:])
    forecast = jax.jit(lambda x: af.models.pretrained(future=1)(x).forecast)
    one, two = (forecast(jax.tree.map(lambda x, n=n: np.stack([x] * n), inputs)) for n in (1, 2))
    np.testing.assert_allclose(one[0], two[0], atol=0.01)
