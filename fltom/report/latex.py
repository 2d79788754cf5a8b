"""A report's parts as floats for a paper with two columns. They need the packages booktabs and graphicx."""

import re
from collections.abc import Iterable

COLUMN_INCHES, COLUMN_CHARACTERS = 3.6, 64  # what is wider spans both columns

_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end, these two would be read as its arguments
    "*": "{*}",
    "±": r"$\pm$",
    "²": r"$^2$",
    "\N{EN DASH}": "--",
}


def escaped(text: str) -> str:
    """
    >>> print(escaped("-2.0 ± 1.4 of multi-krum_1"))
    $-$2.0 $\\pm$ 1.4 of multi-krum\\_1
    """
    return re.sub(r"^-(?=\d)", "$-$", " ".join(text.split()).translate(str.maketrans(_ESCAPES)))


def _float(kind: str, wide: bool, *lines: str) -> str:
    kind += "*" * wide
    return "\n".join([rf"\begin{{{kind}}}[tbp]", r"\centering", *lines, rf"\end{{{kind}}}", ""])


def table(name: str, caption: str, tabular: str, characters: int) -> str:
    """It is made smaller only if it would not fit."""
    fitted = "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n" + tabular.rstrip() + "}"
    lines = rf"\caption{{{escaped(caption)}}}", rf"\label{{tab:{name}}}", r"\smallskip\small", fitted
    return _float("table", characters > COLUMN_CHARACTERS, *lines)


def figure(name: str, caption: str, file: str, inches: float) -> str:
    image = rf"\includegraphics[width=\linewidth,height=0.85\textheight,keepaspectratio]{{{file}}}"
    return _float("figure", inches > COLUMN_INCHES, image, rf"\caption{{{escaped(caption)}}}", rf"\label{{fig:{name}}}")


def document(files: Iterable[str]) -> str:
    start = [r"\documentclass[twocolumn]{article}", r"\usepackage[margin=0.8in]{geometry}"]
    start += [r"\usepackage{booktabs}", r"\usepackage{graphicx}", r"\extrafloats{200}", r"\begin{document}"]
    return "\n".join([*start, *(rf"\input{{{file}}}" for file in files), r"\end{document}", ""])
