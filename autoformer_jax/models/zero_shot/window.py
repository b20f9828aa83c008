"""One series with all that the pretrained model is told of it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.models.zero_shot.regression import Covariates
from autoformer_jax.ops.cycles import delay
from autoformer_jax.ops.keys import looked_up


class Window(NamedTuple):
    """One target's window, in any units.

    Attributes:
        values: ``[context]``, with 0 for a gap.
        observed: ``[context]``, true for the values that count.
        covariates: Its covariates.
        step: The days from one row to the next, or 0 if it has no dates.
        days: ``[context + horizon]``, as in `Inputs.calendar`, like the next two.
        seconds: Each row's time of day.
        holidays: The number of each row's holiday, or 0.
        peers: ``[context + horizon, 3]``: `Inputs.peers`, and the effects on their logarithm of
            those of its covariates that have varied, and of the others.
        shifts: The rows by which the local clock is further ahead of UTC than at the origin.
    """

    values: jax.Array
    observed: jax.Array
    covariates: Covariates
    step: jax.Array
    days: jax.Array
    seconds: jax.Array
    holidays: jax.Array
    peers: jax.Array
    shifts: jax.Array

    def with_peers(self) -> tuple[jax.Array, jax.Array]:
        """Returns its values and its peers' as ``[2, context]``, and 1 where they are observed."""
        peers = self.peers[: len(self.values), 0]
        observed = jnp.stack([self.observed, jnp.isfinite(peers)])
        values = jnp.where(observed, jnp.stack([self.values, peers]), 0)
        return values, observed.astype(values.dtype)

    def last(self, rows: int) -> "Window":
        """Returns the window with no more than so many rows of its context."""
        first = max(len(self.values) - rows, 0)
        own = {name: x[first:] for name, x in self._asdict().items() if name in _BY_ROW}
        return self._replace(covariates=Covariates(*(x[:, first:] for x in self.covariates)), **own)

    def on_local_clock(self) -> "Window":
        """Moves the rows before each change of the clocks, so that a lag keeps the local time.

        A series that has kept to UTC over earlier changes, as sunshine does, stays as it is.
        """
        context = len(self.values)
        rows = np.arange(len(self.shifts), dtype=np.int32)
        sources = jnp.where(rows < context, (rows - self.shifts).clip(0, context - 1), rows)

        # Each is compared with itself a week before, where the clocks changed in between.
        week, shifts = 7 / self.step.clip(1e-9), self.shifts[:context]
        both = jnp.stack([self.values, looked_up(self.values, sources[:context])])
        counted = self.observed & looked_up(self.observed, sources[:context])
        counted &= delay(counted, week) & (shifts != delay(shifts, week))
        by_utc, by_clock = jnp.where(counted[None], abs(both - delay(both, week)), 0).sum(axis=1)
        sources = jnp.where(by_utc < by_clock, rows, sources)
        by_row = self._replace(shifts=jnp.where(by_utc < by_clock, 0, self.shifts))._asdict()
        own = {name: looked_up(by_row[name], sources[: len(by_row[name])]) for name in _BY_ROW}
        covariates = (looked_up(x, sources[: x.shape[1]], axis=1) for x in self.covariates)
        return self._replace(covariates=Covariates(*covariates), **own)


_BY_ROW = ("values", "observed", "days", "seconds", "holidays", "peers", "shifts")
