"""The choice of shares and widths, on errors whose best answer is known."""

from statistics import NormalDist

import numpy as np
import pytest

from autoformer_jax.models.zero_shot.network import QUANTILES
from autoformer_jax.runs.bands import hourly_for, stretch_for
from autoformer_jax.runs.choice import HeldOut, best_shares

SCORES = np.array([NormalDist().inv_cdf(level) for level in QUANTILES])
HOURS = (np.arange(2000)[:, None] + np.arange(6)) % 24


def held_out(*errors, width=1.0, independent=2000):
    """Candidates with these ``[windows, steps]`` errors of the median, and normal bands."""
    errors = np.stack(errors, axis=-1)[:, :, None, None] - width * SCORES[:, None]
    steps = np.arange(errors.shape[1])
    return HeldOut(
        errors, np.ones(errors.shape[:3], bool), steps, HOURS[: len(errors)], independent
    )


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


def test_bands_are_stretched_to_the_errors_at_each_lead():
    deviations = np.repeat([0.5, 1, 2], 2)
    stretch = stretch_for(held_out(normal(0) * deviations), np.ones(1), 6)
    np.testing.assert_allclose(stretch[[0, 5]], [[0.5, 0.5], [2, 2]], rtol=0.1)


def test_bands_are_stretched_to_the_errors_at_each_hour_of_the_day():
    deviations = 1.5 - np.cos(np.arange(24) * np.pi / 12) / 2
    hourly = hourly_for(held_out(normal(0) * deviations[HOURS]), np.ones(1), np.ones((6, 2)))
    np.testing.assert_allclose(hourly, deviations, rtol=0.1)


def test_an_update_moves_shares_and_bands_as_far_as_its_windows_bear():
    before, errors = np.array([1.0, 0]), (normal(0) + 5 * normal(1), 2 * normal(2))
    few, many = (held_out(*errors, independent=count) for count in (2, 2000))
    assert best_shares(few, before)[0] > 0.95 > 0.3 > best_shares(many, before)[0]
    little, much = (stretch_for(x, before[::-1], 6, np.ones((6, 2)))[:, 0] for x in (few, many))
    np.testing.assert_allclose([little, much], [[1.05] * 6, [2] * 6], rtol=0.1)


def test_bands_of_no_width_and_windows_with_no_values_change_nothing():
    flat = held_out(normal(0), normal(1), width=0)
    assert (stretch_for(flat, np.full(2, 0.5), 6) == 1).all()
    empty = flat._replace(errors=0 * flat.errors, counted=~flat.counted)
    assert best_shares(empty).tolist() == [1, 0]
    assert empty.loss(np.ones(2)) == 0


def test_the_loss_of_a_point_forecast_is_its_absolute_error():
    assert held_out(normal(0), width=0).loss(np.ones(1)) == pytest.approx(abs(normal(0)).mean())
