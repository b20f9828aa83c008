"""Random numbers and random paths for one synthetic series, as a pure function of its seed."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autoformer_jax.ops.dropout import mixed_bits

# A scalar, or an array that it broadcasts against.
Number = Any
Path = jax.Array
T = TypeVar("T")

_SCALARS, _BLOCK, _FADED = 320, 32, 30


class Draws:
    """A stream of draws for a series of so many ``rows``, or a few more. Each call gives new ones.

    They are a hash of the seed and a counter, which a CPU computes several times as fast as JAX's
    generator, and which compiles into the arithmetic around it.
    """

    def __init__(self, seed: jax.Array, rows: int) -> None:
        self.rows, self._seed = rows + -rows % _BLOCK, seed.astype(jnp.uint32)
        self._sites, self._taken = itertools.count(), itertools.count()
        self._scalars = materialised(self.uniform(_SCALARS))

    def seeds(self, *shape: int) -> jax.Array:
        """Returns the seeds of other streams."""
        site = np.uint32(next(self._sites) << 24)
        counter = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape) + site
        return mixed_bits(mixed_bits(counter) ^ mixed_bits(self._seed))

    def uniform(self, *shape: int) -> jax.Array:
        """Returns values between 0 and 1, and neither of those."""
        if not shape:
            return lax.index_in_dim(self._scalars, next(self._taken), keepdims=False)
        return ((self.seeds(*shape) >> 9).astype(jnp.float32) + 0.5) / 2**23

    def chance(self, probability: Number, *shape: int) -> jax.Array:
        """Returns true with this probability."""
        return self.uniform(*shape) < probability

    def between(self, low: Number, high: Number, *shape: int) -> jax.Array:
        """Returns a number that is uniform between these."""
        return low + (high - low) * self.uniform(*shape)

    def size(self, low: Number, high: Number, *shape: int) -> jax.Array:
        """Returns a number whose logarithm is uniform between those of these."""
        return low * jnp.exp(jnp.log(high / low) * self.uniform(*shape))

    def maybe(self, probability: Number, low: Number, high: Number, *shape: int) -> jax.Array:
        """Returns such a `size` with this probability, and else 0."""
        share = self.uniform(*shape) / probability
        return jnp.where(share < 1, low * jnp.exp(jnp.log(high / low) * share), 0)

    def sign(self, positive: Number = 0.5, *shape: int) -> jax.Array:
        """Returns 1 with this probability, and else -1."""
        return jnp.where(self.chance(positive, *shape), 1.0, -1.0)

    def pick(self, weights: Any, *shape: int) -> jax.Array:
        """Returns a position among the weights, with a probability in proportion to its own."""
        ends = jnp.cumsum(jnp.asarray(weights, jnp.float32))
        return (self.uniform(*shape)[..., None] * ends[-1] > ends[:-1]).sum(axis=-1)

    def one_of(self, *options: tuple[Number, Number]) -> jax.Array:
        """Takes pairs of a weight and an option, and returns one of the options."""
        weights, values = zip(*options, strict=True)
        chosen = self.pick(weights)
        first, *others = (jnp.where(chosen == i, x, 0) for i, x in enumerate(_alike(values)))
        return sum(others, first)

    def normal(self, *shape: int) -> jax.Array:
        """Returns values that are nearly standard normal, each the sum of four random bytes."""
        bits = self.seeds(*shape)
        pairs = (bits & 0x00FF00FF) + ((bits >> 8) & 0x00FF00FF)
        total = ((pairs & 0xFFFF) + (pairs >> 16)).astype(jnp.int32)
        return materialised((total.astype(jnp.float32) - 2 * 255) / math.sqrt((256**2 - 1) / 3))

    def noise(self, *paths: int) -> Path:
        """Returns ``[*paths, rows]`` values with a deviation near 1, at times with heavy tails."""
        values, tails = self.normal(*paths, self.rows), self.maybe(0.5, 0.04, 0.35, *paths, 1)
        return values * (1 + tails * values * values) / (1 + 3 * tails)

    def wander(self, *paths: tuple[Number, Number]) -> Path:
        """Returns ``[paths, rows]`` of deviation 1. Each is given by two numbers of rows.

        It forgets over the first, and its shocks come in over the second, which may be 0.
        """
        memory, smooth = (jnp.stack(_alike(x)) for x in zip(*paths, strict=True))
        slow, fast = jnp.exp(-1 / memory), jnp.exp(-1 / smooth)
        gain = jnp.sqrt(jnp.expm1(-2 / memory) * jnp.expm1(-2 / smooth))
        gain *= jnp.sqrt(-jnp.expm1(-1 / memory - 1 / smooth) / (1 + slow * fast))

        shocks = self.noise(len(paths)) * gain[:, None]
        # It starts from a usual value, and not from 0.
        start = self.normal(len(paths), 1) * (jnp.arange(self.rows) == 0)
        return faded(faded(shocks, smooth) + start, memory)

    def events(self, every: Number) -> Path:
        """Marks random rows that are ``every`` rows apart on average."""
        return self.chance(1 / every, self.rows)

    def regimes(self, every: Number) -> Path:
        """Returns a normal value that is drawn anew about ``every`` so many rows."""
        return self.held(self.normal(self.rows), self.events(every))

    def held(self, x: Path, changes: Path) -> Path:
        """Returns each value of ``x`` where there are ``changes``, held until the next."""
        return materialised(x[lax.cummax(jnp.where(changes, jnp.arange(self.rows), 0))])


def faded(x: Path, memory: Number) -> Path:
    """Returns the sum of each value and the earlier ones, which fade over ``memory`` rows."""
    rate, positions = 1 / jnp.asarray(memory)[..., None, None].clip(1e-3), np.arange(_BLOCK * 1.0)
    # All blocks of rows are summed by one product, and then each takes over what the last left.
    ages = positions[None] - positions[:, None]
    kernel = jnp.where((ages >= 0) & (ages * rate < _FADED), jnp.exp(-abs(ages) * rate), 0)
    within = x.reshape(*x.shape[:-1], -1, _BLOCK) @ kernel
    left = kernel[..., :1, :] * kernel[..., :1, 1:2]
    ends = jnp.moveaxis(within[..., -1], -1, 0)
    _, earlier = lax.scan(
        lambda last, end: (left[..., 0, -1] * last + end, last), 0 * ends[0], ends
    )
    return materialised(lax.collapse(within + jnp.moveaxis(earlier, 0, -1)[..., None] * left, -2))


def standardized(x: Path, where: Path | None = None) -> Path:
    """Returns values with mean 0 and, unless they are constant, deviation 1, ``where`` marked."""
    x = materialised(x)
    return (x - x.mean(where=where)) / (x.std(where=where) + 1e-9)


def _alike(values: Sequence[Number]) -> list[jax.Array]:
    return jnp.broadcast_arrays(*(jnp.asarray(x, jnp.float32) for x in values))


def materialised(arrays: T) -> T:
    """Has the compiler store these arrays, which makes the generator twice as fast on a CPU.

    XLA would else compute them again within each of their uses, in loops too large to vectorise.
    It fuses through a mere barrier, but not through a branch.
    """
    zeros = jax.tree.map(jnp.zeros_like, arrays)
    return lax.cond(lax.optimization_barrier(True), lambda: arrays, lambda: zeros)
