"""The settings of the data."""

import dataclasses

from autoformer_jax.data.catalog import SOURCES, Benchmark
from autoformer_jax.errors import UserError, require_choice, require_integer, require_number

_MAX_ROWS = 1_000_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataConfig:
    """Which data set to use, and how to cut it."""

    name: str = "sines"
    """ETTh1, ETTh2, ETTm1, ETTm2, weather, national_illness, exchange_rate, electricity or
    traffic; or sines or random_walk, which are synthetic."""
    context: int | None = None
    """Steps of history in a window. None: the data set's standard."""
    horizon: int | None = None
    """Steps to forecast. None: the data set's standard."""
    targets: tuple[str, ...] = ()
    """Columns to forecast. Empty: all. Every column is an input either way."""
    validation_fraction: float | None = None
    """Share of the rows for validation. None: the standard split."""
    test_fraction: float | None = None
    """Share of the rows, at the end, for the test. None: the standard split."""
    season: int | None = None
    """Period of the seasonal naive forecast, in steps. None: the data set's standard."""
    rows: int | None = None
    """Length of a synthetic series. None: its standard."""
    seed: int = 0
    """Seed of a synthetic series."""

    def __post_init__(self) -> None:
        spellings = {name.casefold(): name for name in SOURCES}
        object.__setattr__(self, "name", spellings.get(str(self.name).casefold(), self.name))
        require_choice("data.name", self.name, SOURCES)
        targets = (self.targets,) if isinstance(self.targets, str) else self.targets
        object.__setattr__(self, "targets", tuple(str(target) for target in targets))
        for field in ("context", "horizon", "season", "rows"):
            if (value := getattr(self, field)) is not None:
                require_integer(f"data.{field}", value, 1, _MAX_ROWS)
        for field in ("validation_fraction", "test_fraction"):
            if (value := getattr(self, field)) is not None:
                require_number(f"data.{field}", value, below=1)
        require_integer("data.seed", self.seed, 0)
        if isinstance(SOURCES[self.name], Benchmark) and (self.rows or self.seed):
            raise UserError(
                f"data.rows and data.seed are for synthetic series, and {self.name} is a file."
                " Leave them out. The seed of a run is train.seed."
            )

    def with_standards(self) -> "DataConfig":
        """Returns this config with the data set's standard sizes in place of None."""
        source = SOURCES[self.name]
        return dataclasses.replace(
            self,
            context=self.context or source.context,
            horizon=self.horizon or source.horizon,
            season=self.season or source.season,
            rows=None if isinstance(source, Benchmark) else self.rows or source.rows,
        )
