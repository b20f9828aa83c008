"""The choice of shares, on errors whose best answer is known."""

from statistics import NormalDist

import numpy as np
import pytest

from autoformer_jax.runs.stacking import HeldOut, best_shares

SCORES = np.array([NormalDist().inv_cdf(tenth / 10) for tenth in range(1, 10)])


def held_out(*errors, width=1.0, independent=2000):
    """Candidates with these ``[windows, steps]`` errors of the median, and normal bands."""
    errors = np.stack(errors, axis=-1)[:, :, None] - width * SCORES.reshape(-1, 1, 1, 1, 1)
    return HeldOut(errors, np.ones(errors.shape[1:4], bool), independent)


def normal(seed):
    return np.random.default_rng(seed).normal(size=(2000, 6))


def test_a_candidate_that_only_adds_error_gets_no_share():
    shares = best_shares(held_out(normal(0) + 3 * normal(1), normal(0), normal(0) + 4))
    assert shares.tolist() == [0, 1, 0]


def test_independent_errors_are_weighed_by_their_precision():
    shares = best_shares(held_out(3**0.5 * normal(0), normal(1)))
    np.testing.assert_allclose(shares, [0.25, 0.75], atol=0.02)


def test_a_win_on_two_windows_moves_little():
    errors = [x[:2] for x in (normal(0) + 3 * normal(1), normal(0))]
    assert best_shares(held_out(*errors, independent=2))[0] > 0.7


def test_an_update_moves_the_shares_as_far_as_its_windows_bear():
    before, errors = np.array([1.0, 0]), (normal(0) + 5 * normal(1), 2 * normal(2))
    few, many = (held_out(*errors, independent=count) for count in (2, 2000))
    assert best_shares(few, before)[0] > 0.95 > 0.3 > best_shares(many, before)[0]


def test_windows_with_no_values_change_nothing():
    flat = held_out(normal(0), normal(1), width=0)
    empty = flat._replace(errors=0 * flat.errors, counted=~flat.counted)
    assert best_shares(empty).tolist() == [1, 0]
    assert empty.loss(np.ones(2)) == 0


def test_the_loss_of_a_point_forecast_is_its_absolute_error():
    assert held_out(normal(0), width=0).loss(np.ones(1)) == pytest.approx(abs(normal(0)).mean())
