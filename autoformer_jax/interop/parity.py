"""The paper's model beside one stored run of the authors' PyTorch code."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from autoformer_jax.batch import Inputs
from autoformer_jax.interop.pytorch import from_torch
from autoformer_jax.models.weights import Params, params_of, with_params

REFERENCE = Path(__file__).parent / "reference" / "equal_lengths.npz"


class Parity:
    """The stored run, in float32.

    Attributes:
        params: Its weights.
    """

    def __init__(self) -> None:
        with np.load(REFERENCE) as file:
            args = json.loads(str(file["config"]))
            self._arrays = {n: file[n].astype(np.float32) for n in file if n != "config"}
        weights = self._group("weights/")
        self._model = from_torch(weights, args)
        self.params = params_of(self._model)
        # Gradients have the weights' layout, so the same loader brings them to ours.
        self._gradients = params_of(from_torch(weights | self._group("gradients/"), args))

    def differences(self, params: Params) -> dict[str, jax.Array]:
        """Returns the largest difference of the forecast and of the gradient. It may be traced."""
        names = "history", "history_marks", "future_marks"
        inputs = Inputs(**{name: self._arrays[name] for name in names})

        def loss(params: Params) -> jax.Array:
            forecast = with_params(self._model, params)(inputs, training=True).forecast
            return jnp.square(forecast - self._arrays["target"]).mean()

        forecast = with_params(self._model, params)(inputs).forecast
        gaps = jax.tree.map(
            lambda a, b: jnp.abs(a - b).max(), jax.grad(loss)(params), self._gradients
        )
        return {
            "forecast": jnp.abs(forecast - self._arrays["eval_output"]).max(),
            "gradient": jnp.stack(jax.tree.leaves(gaps)).max(),
        }

    def _group(self, prefix: str) -> dict[str, np.ndarray]:
        return {n.removeprefix(prefix): x for n, x in self._arrays.items() if n.startswith(prefix)}
