"""The few shapes that reports are made of. Lines break only between words, so no name is ever cut."""

import math
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from tokenroof.report.console import printable

Lines = Iterator[Text]
Rows = list[tuple[str, ...]]  # of a table, header first

BLANK = Text()
INDENT = 12


def heading(text: str, style: str = "bold") -> Text:
    return Text(printable(text), style)


def prose(text: str, width: int, style: str = "") -> Lines:
    return (Text(line, style) for line in _wrapped(text, width))


def labelled(label: str, *texts: str, width: int, indent: int = INDENT, style: str = "bold") -> Lines:
    """Each text starts a line to the right of the label. Empty ones are left out."""
    lines = [line for text in texts for line in _wrapped(text, width - indent)]
    label = printable(label)
    if lines and cell_len(label) >= indent:
        yield Text(label, style)
        label = ""
    for line in lines:
        yield Text.assemble((label, style), " " * (indent - cell_len(label)), line)
        label = ""


def table(rows: Sequence[Sequence[str]], align: str, header: bool = True) -> Lines:
    """`align` has a < or a > for each column. A row is one line however long, so that it can be searched."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for place, row in enumerate(cells):
        padded = (
            cell + gap if side == "<" else gap + cell
            for cell, width, side in zip(row, widths, align, strict=True)
            for gap in [" " * (width - cell_len(cell))]
        )
        yield Text("  ".join(padded).rstrip(), "bold" if header and not place else "")


def sparkline(values: Sequence[float], top: float, width: int) -> str:
    """Each character is the highest of its values, from zero up to `top`."""
    levels = "▁▂▃▄▅▆▇█" if (sys.stdout.encoding or "utf").lower().startswith("utf") else "_.-=+*#@"
    step = math.ceil(len(values) / width)
    peaks = (max(values[start : start + step]) for start in range(0, len(values), step))
    return "".join(levels[round(peak / top * (len(levels) - 1))] for peak in peaks)


def warnings(texts: Iterable[str], width: int) -> Lines:
    for text in texts:
        yield from labelled("Warning", text, width=width, style="bold yellow")


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(printable(text), max(width, 20), break_long_words=False, break_on_hyphens=False)
