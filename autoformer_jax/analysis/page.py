"""One HTML file of text, tables and figures. It runs no script and loads nothing else."""

import base64
import html
from typing import Any

import numpy as np
import pandas as pd

from autoformer_jax.analysis.plots import as_svg
from autoformer_jax.storage.files import PathLike, as_path, write_output

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; white-space: nowrap }
tbody tr:nth-child(odd) { background: #f3f3f3 }
img { width: 100% }
</style>"""
_SHARES = "coverage_", "wape"


def is_page(path: PathLike | None) -> bool:
    """Says whether a path is that of an HTML file."""
    return bool(path and as_path(path).suffix.lower() in (".html", ".htm"))


class Page:
    """It grows in the order of the calls. All that it is given stays text."""

    def __init__(self, title: str) -> None:
        self._parts = [_HEAD, _element("title", title), _element("h1", title)]

    def section(self, heading: str, *paragraphs: str) -> None:
        """Begins one."""
        self._parts.append(_element("h2", heading))
        self.text(*paragraphs)

    def text(self, *paragraphs: str) -> None:
        """Adds paragraphs."""
        self._parts += [_element("p", paragraph) for paragraph in paragraphs]

    def table(self, frame: pd.DataFrame) -> None:
        """Adds one that has any rows, with shares as percentages and four digits of the rest."""
        shares = {x: "{:.1%}".format for x in frame if str(x).startswith(_SHARES)}
        shares = {x: form for x, form in shares.items() if frame[x].dtype.kind == "f"}
        if len(frame):
            style: Any = {"formatters": shares, "float_format": _rounded, "na_rep": ""}
            self._parts.append(f"<div>{frame.to_html(index=False, border=0, **style)}</div>")

    def figure(self, figure: Any) -> None:
        """Adds one."""
        picture = base64.b64encode(as_svg(figure)).decode()
        self._parts.append(f'<img alt="A plot" src="data:image/svg+xml;base64,{picture}">')

    def write(self, path: PathLike) -> None:
        """Writes the file."""
        write_output(as_path(path), "\n".join([*self._parts, "</html>\n"]).encode())


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{html.escape(text)}</{tag}>"


def _rounded(x: float) -> str:
    if abs(x) >= 1000:
        return f"{x:,.0f}"
    return np.format_float_positional(x, precision=4, fractional=False, trim="-")
