import numpy as np
import pytest

from autoformer_jax.data import benchmarks


def test_sines_have_their_three_periods():
    rows = 20 * 336
    amplitudes = 2 * np.abs(np.fft.rfft(benchmarks.sines(rows, 0)["value"])) / rows
    peaks = {rows / k: amplitudes[k] for k in np.flatnonzero(amplitudes > 0.05)}
    assert peaks == pytest.approx({24: 1, 48: 0.6, 168: 0.8}, abs=0.02)


@pytest.mark.parametrize("generate", [benchmarks.sines, benchmarks.random_walk])
def test_the_seed_decides_the_series(generate):
    assert generate(50, 1).equals(generate(50, 1))
    assert not generate(50, 1).equals(generate(50, 2))


def test_the_jump_and_the_slope_are_added_to_the_sines():
    def rises(generate):
        return np.diff(generate(100, 3)["value"] - benchmarks.sines(100, 3)["value"])

    np.testing.assert_allclose(rises(benchmarks.jump), [0.02] * 49 + [3.02] + [0.02] * 49)
    np.testing.assert_allclose(rises(benchmarks.slope_change), [0.01] * 90 + [0.02] * 9)
