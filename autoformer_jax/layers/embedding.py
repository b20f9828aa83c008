"""Values and calendar marks, embedded to the model's width."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.errors import UserError
from autoformer_jax.layers.basic import CircularConvolution, Linear
from autoformer_jax.ops.layout import channels_first

EmbeddingKind = Literal["cycles", "timeF", "learned", "fixed"]

# Rows in the table of each mark. Months and days count from 1, so row 0 is unused.
TABLE_ROWS = {"month": 13, "day": 32, "weekday": 7, "hour": 24, "minute": 4}


class FixedTable(nnx.Variable[jax.Array]):
    """A table that is no `nnx.Param`, so that training leaves it alone."""


class CalendarTables(nnx.Module):
    """The sum of one table row for each mark.

    A mark that is no row of its table gives NaN: compiled code cannot raise, and rounding or
    clamping would hide marks that were made for another embedding.
    """

    def __init__(self, marks: int, width: int, *, learned: bool, rngs: nnx.Rngs) -> None:
        if marks not in (4, 5):
            raise UserError(
                f"The learned and fixed embeddings take 4 or 5 marks ({', '.join(TABLE_ROWS)}),"
                f" not {marks}. Use the cycles embedding for others."
            )
        self.names = tuple(TABLE_ROWS)[:marks]
        for name in self.names:
            shape = (TABLE_ROWS[name], width)
            if learned:
                setattr(self, name, nnx.Param(jax.random.normal(rngs.params(), shape, jnp.float32)))
            else:
                setattr(self, name, FixedTable(sinusoids(*shape)))

    def __call__(self, marks: jax.Array) -> jax.Array:
        rows, patch = [], len(marks) // len(self.names)
        for name, mark in zip(self.names, marks[::patch], strict=True):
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
    """A map of each token's values, plus an embedding of its marks.

    Args:
        values: In a token.
        marks: Of a step.
        width: Of the result.
        kind: How the marks enter. A table takes those of a token's first step.
        patch: Steps in a token.
        circular: Map the values by the original's three taps.
        places: The sequences in a window and the tokens in a sequence, to learn a vector for
            each. None: there is no positional term, as in the original.
        rngs: For the starting weights.
    """

    def __init__(
        self,
        values: int,
        marks: int,
        width: int,
        kind: EmbeddingKind,
        *,
        patch: int = 1,
        circular: bool = True,
        places: tuple[int, int] | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.values = (
            CircularConvolution(values, width, start="normal", rngs=rngs)
            if circular
            else Linear(values, width, bias=False, rngs=rngs)
        )
        self.marks: Linear | CalendarTables | None
        if kind in ("learned", "fixed"):
            self.marks = CalendarTables(marks, width, learned=kind == "learned", rngs=rngs)
        else:  # Orbax cannot store an empty kernel.
            self.marks = Linear(marks * patch, width, bias=False, rngs=rngs) if marks else None
        self.places = Places(width, *places, rngs=rngs) if places else None

    def __call__(self, values: jax.Array, marks: jax.Array) -> jax.Array:
        """The marks are given once for each window, whose sequences share them."""
        embedded = self.values(values)
        by_window = embedded.reshape(len(embedded), marks.shape[1], -1, embedded.shape[-1])
        if self.marks is not None:
            by_window += self.marks(marks.astype(values.dtype))[:, :, None]
        if self.places is not None:
            by_window += self.places().astype(values.dtype)[:, None]
        return by_window.reshape(embedded.shape)


class Places(nnx.Module):
    """``[width, sequences, tokens]``: a vector for each sequence plus one for each token."""

    def __init__(self, width: int, sequences: int, tokens: int, *, rngs: nnx.Rngs) -> None:
        noise = jax.random.uniform(rngs.params(), (width, sequences, 1), jnp.float32, -0.3, 0.3)
        self.sequence = nnx.Param(noise)
        self.token = nnx.Param(jnp.zeros((width, 1, tokens), jnp.float32))

    def __call__(self) -> jax.Array:
        return self.sequence[...] + self.token[...]
