"""Measures `find_periods`: what it finds, what it makes up, and how long it takes.

python -m experiments.periods
"""

import argparse
import time

import numpy as np

import autoformer_jax as af
from autoformer_jax.data.scaling import Values

SERIES = 200


def periodic(seed: int) -> tuple[Values, Values]:
    """A series and its one to three periods, from 4 steps to an eighth of its length."""
    random = np.random.default_rng(seed)
    steps = np.arange(random.integers(1000, 5000))
    periods = np.exp(random.uniform(np.log(4), np.log(len(steps) / 8), random.integers(1, 4)))
    values = random.uniform(-5, 5) * steps / len(steps)
    values += random.normal(0, random.uniform(0.1, 1), len(steps))
    for period in periods:
        values += random.uniform(0.5, 2) * np.sin(2 * np.pi * (steps / period + random.uniform()))
    return values, periods


def recall() -> tuple[float, int]:
    """The share of the periods found to within a step or 2%, and the count of those made up."""
    hits, made_up = [], 0
    for values, periods in map(periodic, range(SERIES)):
        found = af.find_periods(values)["period"].to_numpy()
        near = np.abs(found[:, None] - periods) <= np.maximum(1, 0.02 * periods)
        hits.append(near.any(axis=0))
        made_up += (~near.any(axis=1)).sum()
    return float(np.hstack(hits).mean()), int(made_up)


def false_alarms(*, walk: bool) -> float:
    """The share of white noises, or of random walks, that yield any period."""
    randoms = map(np.random.default_rng, range(SERIES))
    noises = (random.normal(size=random.integers(200, 5000)) for random in randoms)
    return float(np.mean([len(af.find_periods(x.cumsum() if walk else x)) > 0 for x in noises]))


def seconds(length: int) -> float:
    values = np.sin(np.arange(length) / 20) + np.random.default_rng(0).normal(size=length)
    start = time.perf_counter()
    af.find_periods(values)
    return time.perf_counter() - start


if __name__ == "__main__":
    argparse.ArgumentParser("python -m experiments.periods", description=__doc__).parse_args()
    print("Found {:.1%} of the periods, and made up {}.".format(*recall()))
    print(f"White noises with a period: {false_alarms(walk=False):.1%}.")
    print(f"Random walks with a period: {false_alarms(walk=True):.1%}.")
    for length in (1_000_000, 1_000_003):  # A prime is the FFT's worst case.
        print(f"{length:,} points: {seconds(length):.2f} s.")
