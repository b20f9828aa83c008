"""A series' spectrum, and the peaks that stand out from its noise."""

import dataclasses

import numpy as np

from autoformer_jax.data.transforms import Values

# The chance that noise alone gives a peak, in the whole spectrum.
_FALSE_ALARM = 0.01
_FEWEST_CYCLES = 3
# The background at a frequency is a median over a quarter of it on either side, or so many bins.
_FEWEST_NEIGHBOURS = 25
_KNOTS = 200


@dataclasses.dataclass(frozen=True)
class Peak:
    """``cycles`` in the whole series, not always whole, and the power above the background."""

    cycles: float
    power: float


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Spectrum:
    """Arrays by the number of cycles in the series, from 0.

    Attributes:
        power: The periodogram, under a Hann taper, which keeps a trend from leaking far.
        background: What noise alone would give.
        threshold: What noise alone is unlikely to pass anywhere.
    """

    power: Values
    background: Values
    threshold: Values

    @classmethod
    def of(cls, values: Values) -> "Spectrum":
        """For values that have no straight trend, and are not constant."""
        power = np.abs(np.fft.rfft(values * np.hanning(len(values)))) ** 2
        power += 1e-14 * power.max()
        shape = _noise_shape(power, len(values))
        bins = np.arange(len(power))
        knots = np.unique(np.geomspace(1, bins[-1], _KNOTS).astype(int))
        reach = np.maximum(knots // 4, _FEWEST_NEIGHBOURS)
        bands = [slice(max(k - r, 1), k + r + 1) for k, r in zip(knots, reach, strict=True)]
        bands = [slice(b.start, b.stop, max((b.stop - b.start) // 2000, 1)) for b in bands]
        ratios = [power[band] / shape[band] for band in bands]
        # Noise's power is exponential, and a median is blind to the peaks among it.
        background = shape * np.interp(bins, knots, [np.median(r) / np.log(2) for r in ratios])
        # The background is itself uncertain, like a mean of a third as many independent bins.
        sure = np.interp(bins, knots, [len(r) / 3 for r in ratios])
        factor = sure * np.expm1(np.log(len(power) / _FALSE_ALARM) / sure)
        return cls(power=power, background=background, threshold=factor * background)

    def peaks(self, most: int) -> list[Peak]:
        """The highest, longest period first. Within 2% or two bins, the higher takes in a lower."""
        power = np.append(self.power, self.power[-2])  # The spectrum mirrors at its end.
        top = (power[1:-1] >= power[:-2]) & (power[1:-1] >= power[2:])
        bins = np.flatnonzero(top & (self.power > self.threshold)[1:]) + 1
        bins = bins[bins >= _FEWEST_CYCLES]
        found: list[Peak] = []
        while len(bins) and len(found) < most:
            best = bins[power[bins].argmax()]
            reach = max(best // 50, 2)
            near = slice(best - reach, best + reach + 1)
            # Under this taper a peak is nearly a parabola in the logarithm.
            before, at, after = np.log(power[best - 1 : best + 2])
            offset = (after - before) / (2 * (2 * at - before - after) + 1e-12)
            excess = max((self.power[near] - self.background[near]).sum(), power[best] / 2)
            found.append(Peak(best + offset, excess))
            bins = bins[np.abs(bins - best) > reach]
        return sorted(found, key=lambda peak: peak.cycles)


def _noise_shape(power: Values, length: int) -> Values:
    """That of the mix of white noise and a random walk which fits best, up to a factor.

    A running median cannot follow a walk's steep rise towards the longest periods.
    """
    bins = np.arange(len(power)).clip(1)
    walk = 1 / np.sin(np.pi * bins / length) ** 2
    sample = np.unique(np.geomspace(2, bins[-1], 5 * _KNOTS).astype(int))
    floors = np.geomspace(0.01, 10 * walk[1], 40)
    misfits = np.log(power[sample] / (walk[sample] + floors[:, None]))
    misfits = np.abs(misfits - np.median(misfits, axis=1, keepdims=True)).mean(axis=1)
    return np.asarray(walk + floors[misfits.argmin()])
