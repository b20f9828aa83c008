"""Values and calendar marks, embedded to the model's width."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.errors import UserError
from autoformer_jax.layers.basic import CircularConvolution, Linear
from autoformer_jax.ops.layout import channels_first

EmbeddingKind = Literal["timeF", "learned", "fixed"]

# Rows in the table of each mark. Months and days count from 1, so row 0 is unused.
TABLE_ROWS = {"month": 13, "day": 32, "weekday": 7, "hour": 24, "minute": 4}


class FixedTable(nnx.Variable[jax.Array]):
    """A table that is no `nnx.Param`, so that training leaves it alone."""


class CalendarTables(nnx.Module):
    """The sum of one table row for each mark.

    A mark that is no row of its table gives NaN: compiled code cannot raise, and rounding or
    clamping would hide marks that were made for the ``timeF`` embedding.
    """

    def __init__(self, marks: int, width: int, *, learned: bool, rngs: nnx.Rngs) -> None:
        if marks not in (4, 5):
            raise UserError(
                f"The learned and fixed embeddings take 4 or 5 marks ({', '.join(TABLE_ROWS)}),"
                f" not {marks}. Use the timeF embedding for others."
            )
        self.names = tuple(TABLE_ROWS)[:marks]
        for name in self.names:
            shape = (TABLE_ROWS[name], width)
            if learned:
                setattr(self, name, nnx.Param(jax.random.normal(rngs.params(), shape, jnp.float32)))
            else:
                setattr(self, name, FixedTable(sinusoids(*shape)))

    def __call__(self, marks: jax.Array) -> jax.Array:
        rows = []
        for column, name in enumerate(self.names):
            mark = marks[column]
            index = jnp.where((mark >= 0) & (mark % 1 == 0), mark, TABLE_ROWS[name])
            table = getattr(self, name)[...].astype(marks.dtype)
            rows.append(jnp.take(table, index.astype(jnp.int32), axis=0, mode="fill"))
        return channels_first(sum(rows[1:], rows[0]))


def sinusoids(rows: int, width: int, dtype: type = np.float64) -> jax.Array:
    """A table of positions, whose angles are rounded to ``dtype``."""
    columns = np.arange(width)
    rates = 10000.0 ** (-(columns - columns % 2) / width)
    angles = np.outer(np.arange(rows, dtype=dtype), rates.astype(dtype))
    return jnp.asarray(np.where(columns % 2 == 0, np.sin(angles), np.cos(angles)), jnp.float32)


class Embedding(nnx.Module):
    """A convolution of the values plus an embedding of the marks, with no positional term."""

    def __init__(
        self, channels: int, marks: int, width: int, kind: EmbeddingKind, *, rngs: nnx.Rngs
    ) -> None:
        self.values = CircularConvolution(channels, width, start="normal", rngs=rngs)
        self.marks: Linear | CalendarTables | None
        if kind != "timeF":
            self.marks = CalendarTables(marks, width, learned=kind == "learned", rngs=rngs)
        else:  # Orbax cannot store an empty kernel.
            self.marks = Linear(marks, width, bias=False, rngs=rngs) if marks else None

    def __call__(self, values: jax.Array, marks: jax.Array) -> jax.Array:
        embedded = self.values(values)
        return embedded if self.marks is None else embedded + self.marks(marks.astype(values.dtype))
