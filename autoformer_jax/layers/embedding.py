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
    """Embeds the values of each token, and adds an embedding of the token's marks.

    A token is one step, or a patch of several steps. Marks are the features that are known in
    advance: calendar features and future covariates.

    Args:
        values: The number of values in a token.
        marks: The number of marks of one step.
        width: The number of channels of the result.
        kind: How the marks are embedded. ``cycles`` and ``timeF`` use a linear map. ``learned`` and
            ``fixed`` look up the marks of a token's first step in tables.
        patch: The number of steps in a token.
        circular: Whether to embed the values by a circular convolution of size 3, as the authors'
            code does. If false, each token is mapped by itself.
        positions: The number of sequences in a window and of tokens in a sequence, for a learned
            positional embedding. None adds no positional embedding, as in the authors' code.
        rngs: The random streams for the initial weights.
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
        """Embeds a batch of windows, each of which may have several sequences of tokens.

        Args:
            values: An array of shape ``[batch * sequences, tokens, values]``.
            marks: An array of shape ``[batch, tokens, marks * patch]``. The sequences of a window
                share their marks.

        Returns:
            An array of shape ``[batch * sequences, tokens, width]``.
        """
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
    """Embeds the numbers and the categories that describe a window's series.

    The embedding is a linear map of the numbers and of each category's one-hot code. A category
    that is out of range adds nothing.

    Args:
        static: The number of numeric features.
        categories: The number of categories of each categorical feature.
        width: The number of channels of the result.
        rngs: The random streams for the initial weights.
    """

    def __init__(
        self, static: int, categories: tuple[int, ...], width: int, *, rngs: nnx.Rngs
    ) -> None:
        self.static = Linear(static, width, bias=False, rngs=rngs) if static else None
        self.tables = nnx.List(Linear(count, width, bias=False, rngs=rngs) for count in categories)

    def __call__(self, inputs: Inputs) -> jax.Array:
        """Embeds ``inputs.static`` and ``inputs.categories`` as ``[batch, width]``."""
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
