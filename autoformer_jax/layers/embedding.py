"""Values, calendar marks and static inputs, embedded to the model's width."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from autoformer_jax.batch import Inputs
from autoformer_jax.errors import UserError
from autoformer_jax.layers.basic import CircularConvolution, Linear
from autoformer_jax.layers.initial import filled, normal, uniform
from autoformer_jax.ops.layout import channels_first, channels_last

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
                setattr(self, name, nnx.Param(normal(rngs.params(), shape)))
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
    """Returns a table of positions, whose angles are rounded to ``dtype``."""
    columns = np.arange(width)
    rates = 10000.0 ** (-(columns - columns % 2) / width)
    angles = np.outer(np.arange(rows, dtype=dtype), rates.astype(dtype))
    return jnp.asarray(np.where(columns % 2 == 0, np.sin(angles), np.cos(angles)), jnp.float32)


class Embedding(nnx.Module):
    """A map of each token's values, plus an embedding of its marks.

    It takes ``[batch * sequences, tokens, values]`` and ``[batch, tokens, marks * patch]``, since
    the sequences of a window share their marks. It returns ``[batch * sequences, tokens, width]``.

    Args:
        values: The count of values in a token.
        marks: The count of marks of a step.
        width: Channels of the result.
        kind: How the marks enter. A table takes those of a token's first step.
        patch: Steps in a token.
        circular: Map the values by the original's three taps.
        positions: The sequences in a window and the tokens in a sequence, to learn a vector for
            each. None: there is no positional term, as in the original.
        rngs: For the starting weights.
    """

    def __init__(
        self,
        values: int,
        marks: int,
        width: int,
        kind: EmbeddingKind = "cycles",
        *,
        patch: int = 1,
        circular: bool = True,
        positions: tuple[int, int] | None = None,
        rngs: nnx.Rngs,
    ) -> None:
        self.values = (
            CircularConvolution(values, width, initializer="normal", rngs=rngs)
            if circular
            else Linear(values, width, bias=False, rngs=rngs)
        )
        self.marks: Linear | CalendarTables | None
        if kind in ("learned", "fixed"):
            self.marks = CalendarTables(marks, width, learned=kind == "learned", rngs=rngs)
        else:
            self.marks = Linear(marks * patch, width, bias=False, rngs=rngs) if marks else None
        # Stored weights have this name.
        self.places = Positions(width, *positions, rngs=rngs) if positions else None

    def __call__(self, values: jax.Array, marks: jax.Array) -> jax.Array:
        embedded = self.values(channels_first(values))
        by_window = embedded.reshape(len(embedded), marks.shape[0], -1, embedded.shape[-1])
        if self.marks is not None:
            by_window += self.marks(channels_first(marks).astype(values.dtype))[:, :, None]
        if self.places is not None:
            by_window += self.places().astype(values.dtype)[:, None]
        return channels_last(by_window.reshape(embedded.shape))


class Positions(nnx.Module):
    """A vector for each sequence plus one for each token, as ``[width, sequences, tokens]``."""

    def __init__(self, width: int, sequences: int, tokens: int, *, rngs: nnx.Rngs) -> None:
        self.sequence = nnx.Param(uniform(rngs.params(), (width, sequences, 1), 0.3))
        self.token = nnx.Param(filled((width, 1, tokens)))

    def __call__(self) -> jax.Array:
        return self.sequence[...] + self.token[...]


class StaticEmbedding(nnx.Module):
    """Takes `Inputs`, and returns ``[batch, width]`` for their static and categorical fields.

    It is a linear map of the numbers and of each category's one-hot code, so a category that is
    out of range adds nothing.

    Args:
        static: As in `Shapes`.
        categories: As in `Shapes`.
        width: Channels of the result.
        rngs: For the starting weights.
    """

    def __init__(
        self, static: int, categories: tuple[int, ...], width: int, *, rngs: nnx.Rngs
    ) -> None:
        self.static = Linear(static, width, bias=False, rngs=rngs) if static else None
        self.tables = nnx.List(Linear(count, width, bias=False, rngs=rngs) for count in categories)

    def __call__(self, inputs: Inputs) -> jax.Array:
        terms = []
        if self.static is not None and inputs.static is not None:
            terms.append(self.static(inputs.static.T).T)
        if inputs.categories is not None:
            terms += [
                table.kernel[...]
                .at[codes]
                .get(mode="fill", fill_value=0, wrap_negative_indices=False)
                for table, codes in zip(self.tables, inputs.categories.T, strict=True)
            ]
        return jnp.stack([term.astype(inputs.history.dtype) for term in terms]).sum(axis=0)
