"""A table of text, and its forms. In each of them, a name that a user chose stays text."""

import html
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fltom.core.storage import write_rows, write_whole

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, these two would be read as its arguments
    "*": "{*}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Table:
    """`name` is that of its files."""

    name: str
    title: str
    header: list[str]
    rows: list[list[str]]

    def _escaped(self, escape: Callable[[str], str]) -> list[list[str]]:
        return [[escape(" ".join(cell.split())) for cell in row] for row in (self.header, *self.rows)]

    def html(self) -> str:
        header, *rows = self._escaped(html.escape)
        lines = ["".join(f"<th>{cell}</th>" for cell in header)]
        lines += [f"<th>{first}</th>" + "".join(f"<td>{cell}</td>" for cell in rest) for first, *rest in rows]
        return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"

    def markdown(self) -> str:
        header, *rows = self._escaped(lambda cell: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell))
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))

    def latex(self) -> str:
        header, *rows = (
            " & ".join(row) + r" \\" for row in self._escaped(lambda it: it.translate(str.maketrans(_LATEX)))
        )
        columns = "l" + "r" * (len(self.header) - 1)
        return "\n".join([rf"\begin{{tabular}}{{{columns}}}", header, r"\hline", *rows, "\\end{tabular}\n"])

    def save(self, folder: Path) -> None:
        # Without the byte order mark, a spreadsheet misreads ±.
        write_rows(folder / f"{self.name}.csv", [self.header, *self.rows], encoding="utf-8-sig")
        write_whole(folder / f"{self.name}.md", self.markdown())
        write_whole(folder / f"{self.name}.tex", self.latex())
