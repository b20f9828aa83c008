"""The bounds that the pretrained model takes from a history."""

import jax
import numpy as np
import pytest

from autoformer_jax.models.zero_shot.bounds import Bounds
from autoformer_jax.ops.quantiles import MEDIAN, QUANTILES, normal_scores
from tests.samples import noise

ROWS = 200
FALLING = np.linspace(1, 0.05, ROWS)


@jax.jit
def _bounded(history, quantiles):
    observed = ~jax.numpy.isnan(history)
    return Bounds.of(jax.numpy.where(observed, history, 0), observed).applied(
        quantiles, in_order=True
    )


def bounded(history, medians, spread=5.0):
    """Returns normal quantiles around these four medians, before the bounds and after them."""
    quantiles = np.add.outer(medians, spread * normal_scores(QUANTILES)).astype(np.float32)
    history = np.append(np.full(ROWS - len(history), np.nan), history).astype(np.float32)
    return quantiles, np.asarray(_bounded(history, quantiles))


@pytest.mark.parametrize(
    ("history", "has_floor"),
    [
        (np.random.default_rng(0).poisson(0.5, ROWS), True),
        (40 * FALLING * np.exp(0.2 * noise(ROWS)), True),
        (abs(40 * FALLING + noise(ROWS)), False),
        (np.append(-1, 40 * FALLING[1:]), False),
    ],
    ids=["counts", "noise that shrinks", "noise that stays", "once negative"],
)
def test_a_floor_needs_evidence(history, has_floor):
    before, after = bounded(history, np.zeros(4))
    np.testing.assert_array_equal(after, before.clip(0) if has_floor else before)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_total_goes_on_one_way_across_gaps(sign):
    total = np.cumsum(1 + abs(noise(ROWS)))
    total[[50, 51, 120]] = np.nan
    _, after = bounded(sign * total, sign * (total[-1] + np.array([-3.0, 4, 1, 9])))
    np.testing.assert_allclose(sign * after[:, MEDIAN] - total[-1], [0, 4, 4, 9], atol=1e-3)
    assert (sign * after >= np.float32(total[-1])).all()


def test_a_few_rises_may_be_luck():
    before, after = bounded(np.array([100.0, 101, 103, 104]), np.full(4, 102.0))
    np.testing.assert_array_equal(after[:, : MEDIAN + 1], before[:, : MEDIAN + 1])
