"""The calendar's arithmetic in JAX, on whole days since 1 January 1970."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from dateutil.easter import easter

from autoformer_jax.ops.keys import looked_up

SECONDS_IN_DAY, DAYS_IN_YEAR = 86_400, 365.2425

# The calendar repeats every 400 years. Easter does not, and is right within these.
_YEARS = np.arange(1800, 2201)
# A year starts on 1 March here, so that a leap day moves no other date.
_FIRST_DAYS = np.array([f"{year}-03-01" for year in _YEARS], "M8[D]").astype(np.int32)
_EASTERS = np.array([easter(int(year)) for year in _YEARS], "M8[D]").astype(np.int32)
_MONTH_STARTS = np.cumsum([0, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31], dtype=np.int32)
_MONTHS = (np.searchsorted(_MONTH_STARTS, np.arange(366), "right") - 1).astype(np.int32)
_JANUARY, _FEBRUARY, _THURSDAY = 10, 11, 3


class Date(NamedTuple):
    """The parts of some dates. All count from 0.

    Attributes:
        year: Since 1800. It starts in March.
        of_year: The days since 1 March.
        month: The months since March.
        of_month: The days since the 1st.
        to_month_end: The days until the month's last.
        weekday: The days since Monday.
        after_easter: The days since that calendar year's Easter Sunday, and negative before it.
    """

    year: jax.Array
    of_year: jax.Array
    month: jax.Array
    of_month: jax.Array
    to_month_end: jax.Array
    weekday: jax.Array
    after_easter: jax.Array

    @classmethod
    def of(cls, days: jax.Array) -> "Date":
        """Takes int32 days of any shape."""
        first_days, starts = jnp.asarray(_FIRST_DAYS), jnp.asarray(_MONTH_STARTS)
        elapsed = (days - _FIRST_DAYS[0]) % (_FIRST_DAYS[-1] - _FIRST_DAYS[0])
        days = elapsed + _FIRST_DAYS[0]
        # No year starts as much as two days before or after its mean position.
        year = ((elapsed.astype(jnp.float32) + 2) / DAYS_IN_YEAR).astype(jnp.int32)
        year = jnp.where(looked_up(first_days, year) > days, year - 1, year)
        of_year = days - looked_up(first_days, year)
        month = looked_up(jnp.asarray(_MONTHS), of_year)
        next_month = jnp.where(
            month == _FEBRUARY,
            looked_up(first_days, year + 1) - (days - of_year),
            looked_up(starts, month + 1),
        )
        return cls(
            year=year,
            of_year=of_year,
            month=month,
            of_month=of_year - looked_up(starts, month),
            to_month_end=next_month - of_year - 1,
            weekday=weekday_of(days),
            after_easter=days
            - looked_up(jnp.asarray(_EASTERS), jnp.where(month >= _JANUARY, year + 1, year)),
        )


def weekday_of(days: jax.Array) -> jax.Array:
    """Returns the days since Monday."""
    return (days + _THURSDAY) % 7
