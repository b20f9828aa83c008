"""Writes docs/api.md from the docstrings.

python -m experiments.reference
"""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import autoformer_jax as af

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_HEAD = """# The API

`python -m experiments.reference` writes this page from the docstrings, and `help(NAME)` shows the
rest of each. These names and the commands' flags keep working in later releases. Other modules may
change.
"""
# The classes whose methods are listed too.
_WITH_METHODS = ("Forecaster",)


def _lines(owner: Any, names: list[str], indent: str = "") -> Iterator[str]:
    for name in names:
        if not inspect.ismodule(found := getattr(owner, name)):
            summary = " ".join(str(inspect.getdoc(found)).split("\n\n")[0].split())
            yield f"{indent}- `{name}`: {summary.replace('``', '`')}"
            if name in _WITH_METHODS:
                yield from _lines(found, [x for x in vars(found) if x[0] != "_"], "  ")


def page() -> str:
    """Returns each public name with its docstring's first paragraph, by module."""
    modules = {f"af.{x}": getattr(af, x) for x in af.__all__ if inspect.ismodule(getattr(af, x))}
    parts = [
        "\n".join([f"## `{name}`\n", *_lines(module, module.__all__)]) + "\n"
        for name, module in ({"af": af} | modules).items()
    ]
    return "\n".join([_HEAD, *parts])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
