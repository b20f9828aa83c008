import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autoformer_jax as af
from autoformer_jax.training.state import learning_rate_at, make_optimizer


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("halving", {0: 1, 19: 1, 20: 0.5, 29: 0.5, 30: 0.25}),
        ("cosine", {0: 1, 10: (2 + 2**0.5) / 4, 20: 0.5, 40: 0}),
        ("constant", {0: 1, 39: 1}),
    ],
)
def test_schedules(name, shares):
    config = af.TrainConfig(schedule=name, epochs=4)
    found = {step: float(learning_rate_at(config, 10, step, base=2.0)) / 2 for step in shares}
    assert found == pytest.approx(shares, abs=1e-6)


def test_a_warm_up_rises_in_a_line_to_the_schedule():
    config = af.TrainConfig(schedule="constant", warmup_steps=4)
    assert [learning_rate_at(config, 10, step, base=4.0) for step in range(6)] == [1, 2, 3, 4, 4, 4]


@pytest.mark.parametrize(("decay", "clip"), [(0.0, None), (0.1, None), (0.0, 1.0)])
def test_equals_adamw_by_hand(decay, clip):
    optimizer = make_optimizer(af.TrainConfig(clip_norm=clip), 0.1, decay)
    weights, first, second = np.array([1.0, -2.0]), 0, 0
    state = optimizer.init(jnp.asarray(weights))
    for step, gradient in enumerate(np.array([[3.0, 4.0], [0.1, -0.2], [-6.0, 1.0]]), 1):
        with jax.numpy_dtype_promotion("standard"):
            change, state = optimizer.update(jnp.asarray(gradient), state, jnp.asarray(weights))
        clipped = gradient / max(1, np.linalg.norm(gradient) / (clip or np.inf))
        first, second = 0.9 * first + 0.1 * clipped, 0.999 * second + 0.001 * clipped**2
        adam = first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
        np.testing.assert_allclose(change, -0.1 * (adam + decay * weights), rtol=1e-4)
        weights += np.asarray(change)
