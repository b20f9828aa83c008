"""Writes a grid of text as a Markdown or a LaTeX table, in which every character stays text."""

import re

# Rows of cells, the header first. A cell is its text, and whether it is bold.
Grid = list[list[tuple[str, bool]]]

_LATEX = {
    **{x: f"\\{x}" for x in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
    **{"[": "{[}", "]": "{]}", "*": "{*}"},  # After a row's end they would be its options.
}


def markdown(grid: Grid) -> str:
    """Returns a table in the form that GitHub shows."""

    def cell(text: str, is_bold: bool) -> str:
        # An underscore between two letters is no markup.
        text = re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))
        return f"**{text}**" if is_bold else text

    header, *rows = (f"| {' | '.join(cell(*x) for x in row)} |\n" for row in grid)
    return "".join([header, "|---" * len(grid[0]) + "|\n", *rows])


def latex(grid: Grid) -> str:
    """Returns a ``tabular`` with the rules of booktabs."""

    def cell(text: str, is_bold: bool) -> str:
        text = _one_line(text).translate(str.maketrans(_LATEX))
        return f"\\textbf{{{text}}}" if is_bold else text

    header, *rows = (" & ".join(cell(*x) for x in row) + r" \\" for row in grid)
    start = f"\\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}"
    lines = [start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())
