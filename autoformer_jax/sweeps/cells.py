"""Data sets, horizons and models as axes. Each combination, a cell, is ranked by itself."""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

from autoformer_jax.errors import UserError, require_choice
from autoformer_jax.models.registry import as_model
from autoformer_jax.runs.config import Config, with_settings
from autoformer_jax.runs.sweep_config import CELL_AXES, Range

_MOST_CELLS = 1000


class Cell(NamedTuple):
    """The name of its folder, its value on each of `CELL_AXES` that is swept, and its own sweep."""

    name: str
    values: dict[str, Any]
    config: Config


def cells_of(config: Config) -> list[Cell]:
    """Returns the cells, or none if the sweep has no such axis."""
    axes: dict[str, Any] = {x: config.sweep.over[x] for x in CELL_AXES if x in config.sweep.over}
    if not axes:
        return []
    if ranges := [name for name, values in axes.items() if isinstance(values, Range)]:
        raise UserError(f"sweep.over has a range for {ranges[0]}. List its values.")
    if "data.name" in axes and ("data.path" in axes or config.data.is_own):
        raise UserError("sweep.over has data.name, and a table or a corpus is given too. Give one.")
    picks = list(itertools.islice(itertools.product(*axes.values()), _MOST_CELLS + 1))
    cells = [_cell(config, dict(zip(axes, values, strict=True))) for values in picks]
    if len(cells) > _MOST_CELLS:
        raise UserError(f"A sweep takes up to {_MOST_CELLS:,} combinations of {', '.join(axes)}.")
    if len({cell.name.casefold() for cell in cells}) < len(cells):  # Files may share a name.
        cells = [cell._replace(name=f"{i}-{cell.name}") for i, cell in enumerate(cells)]
    known = {name for cell in cells for name in cell.config.sweep.names} | axes.keys()
    for name in config.sweep.names:
        require_choice("A name in sweep.over that no model has", name, known)
    return cells


def _cell(config: Config, values: dict[str, Any]) -> Cell:
    """A model passes over the swept settings that it lacks."""
    model = as_model(values.get("model.name", config.model.name), config.model)
    data = {name: value for name, value in values.items() if name != "model.name"}
    single = with_settings(dataclasses.replace(config, model=model), data)

    def own(settings: Any) -> dict[str, Any]:
        return {
            name: value
            for name, value in settings.items()
            if name not in values and (not name.startswith("model.") or name[6:] in vars(model))
        }

    over = own(config.sweep.over)
    points = list({repr(own(point)): own(point) for point in config.sweep.points}.values())
    sweep = dataclasses.replace(config.sweep, over=over, points=points)
    if not (over or points[1:]):  # Only its seeds vary.
        sweep = dataclasses.replace(sweep, points=points or [{}], draws=None, prune=None)
    words = [Path(x).name if name == "data.path" else str(x) for name, x in values.items()]
    name = re.sub(r"[^\w.-]", "_", "-".join(words))
    return Cell(name, values, dataclasses.replace(single, sweep=sweep))
