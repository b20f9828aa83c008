"""Computes the spectrum of a series, and finds the peaks that stand out from its noise."""

import dataclasses

import numpy as np

from autoformer_jax.data.transforms import Values

# This is the probability that noise alone gives a peak anywhere in the spectrum.
_FALSE_ALARM = 0.01
_FEWEST_CYCLES = 3
# The background is the median within 25% of a frequency, or this many bins on each side if more.
_FEWEST_NEIGHBOURS = 25
_KNOTS = 200


@dataclasses.dataclass(frozen=True)
class Peak:
    """A peak in a spectrum.

    Attributes:
        cycles: Its frequency, as the number of cycles in the whole series. It may be fractional.
        power: Its power above the background.
    """

    cycles: float
    power: float


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum:
    """A power spectrum. Index ``k`` of each array is the frequency of ``k`` cycles in the series.

    Attributes:
        power: The periodogram under a Hann taper, which keeps a trend from leaking far.
        background: The power that noise alone would give.
        threshold: The power that noise alone is unlikely to exceed at any frequency.
    """

    power: Values
    background: Values
    threshold: Values

    @classmethod
    def of(cls, values: Values) -> "Spectrum":
        """Computes the spectrum of values that are detrended and not constant."""
        power = np.abs(np.fft.rfft(values * np.hanning(len(values)))) ** 2
        power += 1e-14 * power.max()
        shape = _noise_shape(power, len(values))
        bins = np.arange(len(power))
        knots = np.unique(np.geomspace(1, bins[-1], _KNOTS).astype(int))
        radius = np.maximum(knots // 4, _FEWEST_NEIGHBOURS)
        bands = [slice(max(k - r, 1), k + r + 1) for k, r in zip(knots, radius, strict=True)]
        bands = [slice(b.start, b.stop, max((b.stop - b.start) // 2000, 1)) for b in bands]
        ratios = [power[band] / shape[band] for band in bands]
        # The power of noise is exponentially distributed, and its median is robust to peaks.
        background = shape * np.interp(bins, knots, [np.median(r) / np.log(2) for r in ratios])
        # The background is as uncertain as the mean of a third as many independent bins.
        samples = np.interp(bins, knots, [len(r) / 3 for r in ratios])
        factor = samples * np.expm1(np.log(len(power) / _FALSE_ALARM) / samples)
        return cls(power=power, background=background, threshold=factor * background)

    def peaks(self, limit: int) -> list[Peak]:
        """Returns the ``limit`` highest peaks, ordered from the longest period to the shortest.

        A peak absorbs any lower one within 2% of its frequency, or within two bins.
        """
        power = np.append(self.power, self.power[-2])  # The spectrum is symmetric about its end.
        is_maximum = (power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:])
        bins = np.flatnonzero(is_maximum & (self.power > self.threshold)[1:]) + 1
        bins = bins[bins >= _FEWEST_CYCLES]
        found: list[Peak] = []
        while len(bins) and len(found) < limit:
            best = bins[power[bins].argmax()]
            radius = max(best // 50, 2)
            near = slice(best - radius, best + radius + 1)
            # Under this taper the log power near a peak is nearly a parabola.
            before, at, after = np.log(power[best - 1 : best + 2])
            offset = (after - before) / (2 * (2 * at - before - after) + 1e-12)
            excess = max((self.power[near] - self.background[near]).sum(), power[best] / 2)
            found.append(Peak(best + offset, excess))
            bins = bins[np.abs(bins - best) > radius]
        return sorted(found, key=lambda peak: peak.cycles)


def _noise_shape(power: Values, length: int) -> Values:
    """Returns the spectrum of the best-fitting mix of white noise and a random walk, unscaled.

    A running median alone cannot follow a random walk's steep rise towards the longest periods.
    """
    bins = np.arange(len(power)).clip(1)
    walk = 1 / np.sin(np.pi * bins / length) ** 2
    sample = np.unique(np.geomspace(2, bins[-1], 5 * _KNOTS).astype(int))
    floors = np.geomspace(0.01, 10 * walk[1], 40)
    misfits = np.log(power[sample] / (walk[sample] + floors[:, None]))
    misfits = np.abs(misfits - np.median(misfits, axis=1, keepdims=True)).mean(axis=1)
    return np.asarray(walk + floors[misfits.argmin()])
