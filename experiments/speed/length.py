"""Time and memory of one block by length, beside softmax attention. An argument names a plot."""

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd

from autoformer_jax.analysis.plots import new_figure, save_figure
from autoformer_jax.ops.attention import attention
from autoformer_jax.ops.folded import Projections, folded_auto_correlation
from autoformer_jax.ops.lags import Selection
from autoformer_jax.ops.layout import channels_first

_BLOCK_LENGTHS = [12 * 2**doublings for doublings in range(10)]
_WIDTH, _HEADS = 64, 4


def _noise(*shape: int) -> jax.Array:
    return jax.numpy.asarray(np.random.default_rng(0).normal(0, 0.1, shape), np.float32)


def _correlation(x: jax.Array, maps: Projections) -> jax.Array:
    return folded_auto_correlation(x, x, maps, Selection(factor=3, share_lags=True)).values


def _attention(x: jax.Array, maps: Projections) -> jax.Array:
    q, k, v = (
        (x @ matrix[:-1] + matrix[-1]).reshape(*x.shape[:2], _HEADS, -1).swapaxes(1, 2)
        for matrix in (maps.query, maps.key, maps.value)
    )
    return attention(q, k, v).swapaxes(1, 2).reshape(x.shape) @ maps.out[:-1] + maps.out[-1]


def _cost(function: Callable[..., Any], *arguments: Any) -> dict[str, float]:
    """The median time, and the working memory that XLA plans."""
    compiled = jax.jit(function).lower(*arguments).compile()
    times: list[float] = []
    while len(times) < 4 or sum(times) < 1:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        times.append(time.perf_counter() - start)
    memory: Any = compiled.memory_analysis()
    return {"ms": 1000 * statistics.median(times[1:]), "MiB": memory.temp_size_in_bytes / 2**20}


def block_costs(length: int) -> list[dict[str, Any]]:
    """Forward and backward, with the four projections, for one window."""
    maps = Projections(**dict.fromkeys(("query", "key", "value", "out"), _noise(65, _WIDTH)))
    x = _noise(1, length, _WIDTH)
    forms = {
        "auto-correlation": (_correlation, channels_first(x)),
        "softmax attention": (_attention, x),
    }

    def loss(block: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
        return (block(*arrays) ** 2).sum()

    return [
        {"block": name, "length": length}
        | _cost(jax.grad(functools.partial(loss, block), argnums=(0, 1)), given, maps)
        for name, (block, given) in forms.items()
    ]


def plot(blocks: pd.DataFrame, path: str) -> None:
    figure = new_figure(9, 3.6)
    for axes, unit in zip(figure.subplots(1, 2), ("ms", "MiB"), strict=True):
        for name, rows in blocks.groupby("block"):
            axes.loglog(rows["length"], rows[unit], marker="o", label=name)
        axes.set_xticks(_BLOCK_LENGTHS[::2], map(str, _BLOCK_LENGTHS[::2]))
        axes.set(xlabel="length", ylabel="time, ms" if unit == "ms" else "working memory, MiB")
        axes.minorticks_off()
        axes.legend(frameon=False)
    save_figure(figure, path, f"One block of width {_WIDTH}, forward and backward")


if __name__ == "__main__":
    blocks = pd.DataFrame([row for length in _BLOCK_LENGTHS for row in block_costs(length)])
    for path in sys.argv[1:]:
        plot(blocks, path)
    print(json.dumps({"ms": blocks.pivot(index="length", columns="block", values="ms").to_dict()}))
