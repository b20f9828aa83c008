"""Chooses the default season, context length and calendar cycles for a table."""

from collections.abc import Sequence

from autoformer_jax.batch import LONG_CONTEXTS, RECENT_ROWS
from autoformer_jax.data.marks import CYCLES
from autoformer_jax.data.periods import TOLERANCE
from autoformer_jax.tables.frequency import DAY, Frequency

# The longest default context of a model that needs all of it.
LONGEST_CONTEXT = 720
# A series with no value in its last so many steps gets no forecast, however long the context.
LONGEST_GAP = RECENT_ROWS


def season_for(frequency: Frequency, periods: Sequence[float], training_rows: int) -> int:
    """Returns the seasonal period in steps, given the data's ``periods``, strongest first.

    It is the frequency's natural season, such as 24 for hourly rows. If the data lacks that period
    and has another that fits twice in the longest context, the strongest such period is used.
    A harmonic that is no whole number of steps, such as 3.5 days, shows the natural season.
    """
    usual = frequency.season if frequency.season <= training_rows else 1
    short = [period for period in periods if 2 * period <= LONGEST_CONTEXT]
    harmonics = [usual / number for number in range(2, 5) if usual % number]
    if (
        not short
        or any(abs(period - usual) <= max(TOLERANCE * usual, 0.5) for period in periods)
        or any(abs(short[0] - harmonic) <= TOLERANCE * harmonic for harmonic in harmonics)
    ):
        return usual
    return round(short[0])


def context_for(
    frequency: Frequency, periods: Sequence[float], season: int, horizon: int, training_rows: int
) -> int:
    """Returns the default context length.

    It covers two horizons, a week or else two seasons, and the longest period, as far as
    `LONGEST_CONTEXT` and the number of training rows allow.
    """
    length = frequency.length or DAY
    week = round(7 * DAY / length)
    cycle = week if length < DAY and week <= LONGEST_CONTEXT else 2 * season
    wanted = min(max(2 * horizon, cycle, 56 if season > 1 else 96), LONGEST_CONTEXT)
    longer = [round(p) for p in periods if (1 + TOLERANCE) * wanted < p <= LONGEST_CONTEXT]
    return max(min(max([wanted, *longer]), (training_rows - horizon) // 2), 2)


def long_context_for(longest_series: int, frequency: Frequency, most: int) -> int:
    """Returns the default for a model that takes any history, with room for the series to grow."""
    rows = (longest_series + longest_series // 16) // 32 * 32 + 32
    return min(rows, most, longest_context_for(frequency))


def longest_context_for(frequency: Frequency) -> int:
    """The longest context is for rows so fine that the one before would hold under four weeks."""
    shorter, longest = LONG_CONTEXTS[-2:]
    return shorter if shorter * (frequency.length or DAY) >= 28 * DAY else longest


def cycles_for(frequency: Frequency, training_rows: int) -> tuple[str, ...]:
    """Returns the calendar cycles of two steps or more that fit twice in the training rows."""
    if not (step := frequency.resolution):
        return ()
    span = training_rows * (frequency.length or 0)
    fitting = [name for name, length in CYCLES.items() if 2 * step <= length <= span / 2]
    # With six steps per hour or fewer, the position within the hour adds no information.
    return tuple(name for name in fitting if name != "hour" or CYCLES[name] / step > 6)
