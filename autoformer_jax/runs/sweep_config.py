"""The settings of a sweep: which values to try."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from autoformer_jax.config_fields import use_plain_values
from autoformer_jax.errors import UserError, require_choice, require_integer
from autoformer_jax.runs.stored_values import stored_value

MOST_MEMBERS = 10_000
# Runs that differ in these are not ranked against each other.
CELL_AXES = ("data.name", "data.path", "data.horizon", "model.name")

Points = Sequence[Mapping[str, Any]]


@dataclasses.dataclass(frozen=True)
class Range:
    """An interval from which a sweep draws values uniformly at random.

    Attributes:
        low: The lowest value.
        high: The highest value.
        log: Whether to draw uniformly on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        use_plain_values(self)
        numbers = all(
            isinstance(x, int | float) and math.isfinite(x) for x in (self.low, self.high)
        )
        if not (numbers and self.low < self.high and (self.low > 0 or not self.log)):
            raise UserError(
                f"The range {self} needs two finite numbers, the lower first, and above 0 for log."
            )

    def __str__(self) -> str:
        return f"{'log:' if self.log else ''}{self.low}..{self.high}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepConfig:
    """Says which settings a sweep varies.

    A member of a sweep is one training run: one combination of settings, with one seed. The other
    sections of the config give the settings that all members share.

    Attributes:
        over: The values to try for each setting, by its dotted name. On the command line, write a
            list as model.window=13,25. With draws, you can also write a range as NAME=0..0.3 or
            NAME=log:1e-4..0.1.
        draws: The number of combinations to draw at random. None tries the whole grid.
        seed: The random seed of the draws.
        chunk_size: The largest number of members that train at once. None means as many as fit in
            memory.
        repeats: The number of seeds for each combination, counting up from train.seed. Combinations
            are ranked by their mean score.
        keep: Which members get a work folder: those of the best combination, or all.
        prune: The factor of successive halving. With 3, only the best third of the combinations
            continues at each stage. None trains all of them to the end.
        points: A list of the combinations to try, in place of ``over``. Each is a dict from dotted
            names to values.

    Example:
        >>> import autoformer_jax as af
        >>> over = {"model.window": [13, 25], "model.dropout": af.Range(0, 0.3)}
        >>> af.SweepConfig(over=over, draws=8).axes()
        ['model.window=13,25', 'model.dropout=0..0.3']
    """

    over: Mapping[str, Iterable[Any] | Range] = dataclasses.field(default_factory=dict)
    draws: int | None = None
    seed: int = 0
    chunk_size: int | None = None
    repeats: int = 1
    keep: Literal["best", "all"] = "best"
    prune: int | None = None
    points: Points = ()

    def __post_init__(self) -> None:
        use_plain_values(self)
        if not isinstance(self.over, Mapping):
            raise UserError(f"sweep.over is {self.over!r}. Give a dict from names to values.")
        over = {name: _checked(name, values) for name, values in self.over.items()}
        object.__setattr__(self, "over", over)
        if self.draws is not None:
            require_integer("sweep.draws", self.draws, 1, MOST_MEMBERS)
        require_integer("sweep.seed", self.seed, 0)
        if self.chunk_size is not None:
            require_integer("sweep.chunk_size", self.chunk_size, 1)
        require_integer("sweep.repeats", self.repeats, 1, MOST_MEMBERS)
        require_choice("sweep.keep", self.keep, ("best", "all"))
        if self.prune is not None:
            require_integer("sweep.prune", self.prune, 2)
        object.__setattr__(self, "points", _checked_points(self.points))
        if self.points and (self.draws or self.over.keys() - CELL_AXES):
            raise UserError("sweep.points is in place of sweep.over and sweep.draws. Give one.")

    def __hash__(self) -> int:
        return hash((frozenset(self.over.items()), self.draws, self.seed, self.chunk_size))

    @property
    def names(self) -> list[str]:
        """The settings that it varies."""
        return list(dict.fromkeys([*self.over, *(name for x in self.points for name in x)]))

    def axes(self) -> list[str]:
        """Returns each entry of ``over``, as it is written on the command line."""
        listed = {name: x for name, x in self.over.items() if not isinstance(x, Range)}
        texts = {name: ",".join(map(str, stored_value(x))) for name, x in listed.items()}
        return [f"{name}={texts.get(name, values)}" for name, values in self.over.items()]


def _checked_points(points: Any) -> Points:
    if not isinstance(points, Sequence) or not all(isinstance(x, Mapping) for x in points):
        raise UserError("Give sweep.points a list of dicts, such as [{'model.window': 13}].")
    return tuple(
        {name: x.item() if isinstance(x, np.generic) else x for name, x in point.items()}
        for point in points
    )


def _checked(name: str, values: Any) -> tuple[Any, ...] | Range:
    if isinstance(values, Range):
        return values
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UserError(f"sweep.over gives {values!r} for {name}. Give a list, or a Range.")
    first = itertools.islice(values, MOST_MEMBERS + 1)
    listed = tuple(x.item() if isinstance(x, np.generic) else x for x in first)
    if not 0 < len(listed) <= MOST_MEMBERS:
        raise UserError(f"sweep.over needs 1 to {MOST_MEMBERS:,} values for {name}.")
    for i, value in enumerate(listed):
        if value in listed[:i]:
            raise UserError(f"sweep.over gives {value!r} twice for {name}. Give each value once.")
    return listed
