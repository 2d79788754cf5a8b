"""A table of text, and its forms. In each of them, a name that a user chose stays text."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from fltom.core.storage import write_rows, write_whole
from fltom.report import latex

DASH = "\N{EN DASH}"


@dataclass(frozen=True)
class Table:
    """`name` is that of its files. `bold` holds positions in `rows`."""

    name: str
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    bold: Collection[tuple[int, int]] = ()

    def _escaped(self, escape: Callable[[str], str], before: str, after: str) -> list[list[str]]:
        rows = [[escape(" ".join(cell.split())) for cell in row] for row in (self.header, *self.rows)]
        for row, column in self.bold:
            rows[row + 1][column] = before + rows[row + 1][column] + after
        return rows

    def markdown(self) -> str:
        header, *rows = self._escaped(lambda cell: re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", cell), "**", "**")
        return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))

    def latex(self) -> str:
        header, *rows = (" & ".join(row) + r" \\" for row in self._escaped(latex.escaped, r"{\bfseries\boldmath ", "}"))
        rows = [f"{{}}{row}" if row.startswith("(") else row for row in (header, *rows)]  # booktabs' rules look ahead
        start = rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}"
        return "\n".join([start, r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule", "\\end{tabular}\n"])

    def save(self, folder: Path) -> None:
        # Without the byte order mark, a spreadsheet misreads ±.
        write_rows(folder / f"{self.name}.csv", [self.header, *self.rows], encoding="utf-8-sig")
        write_whole(folder / f"{self.name}.md", self.markdown())
        write_whole(folder / f"{self.name}.tex", self.latex())
        width = sum(2 + max(map(len, column)) for column in zip(self.header, *self.rows, strict=True))
        caption = f"{self.title}. {self.note}"
        write_whole(folder / f"{self.name}-float.tex", latex.table(self.name, caption, self.latex(), width))
