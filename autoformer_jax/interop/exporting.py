"""A model as a program that runs without this package."""

import jax
import jax.numpy as jnp

from autoformer_jax.data.windows import Inputs
from autoformer_jax.models import Model


def export(model: Model) -> jax.export.Exported:
    """The model in evaluation mode, with its weights, for any batch size on a CPU, GPU or TPU.

    Its ``call(history, history_marks, future_marks)`` takes the float32 arrays of `Inputs`, and
    returns a dict of ``forecast``, ``trend`` and ``seasonal``. All are scaled values.
    """

    def forecast(
        history: jax.Array, history_marks: jax.Array, future_marks: jax.Array
    ) -> dict[str, jax.Array]:
        out = model(Inputs(history=history, history_marks=history_marks, future_marks=future_marks))
        return {"forecast": out.forecast, "trend": out.trend, "seasonal": out.seasonal}

    (batch,), shapes = jax.export.symbolic_shape("batch"), model.shapes
    sizes = [
        (shapes.context, shapes.channels),
        (shapes.context, shapes.marks),
        (shapes.horizon, shapes.marks),
    ]
    arguments = [jax.ShapeDtypeStruct((batch, *size), jnp.float32) for size in sizes]
    return jax.export.export(jax.jit(forecast), platforms=("cpu", "cuda", "tpu"))(*arguments)
