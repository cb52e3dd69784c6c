"""A device's bf16 roofline in characters, on logarithmic axes."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle

from tokenroof.base.units import format_si
from tokenroof.report.parts import Roof

_ROWS, _MOST_COLUMNS, _GUTTER = 9, 60, 13
_MARKS = "*+ox#%"


def roofline_lines(roofs: Sequence[Roof], width: int) -> Iterator[str]:
    """A title, the plot and a legend."""
    marked = list(zip(roofs, cycle(_MARKS)))
    ridges = [math.log10(roof.peak / roof.bandwidth) for roof, _ in marked]
    left, right = min(0, math.floor(min(ridges) - 0.5)), math.ceil(max(ridges) + 0.3)
    top = math.log10(max(roof.peak for roof, _ in marked))
    bottom = min(math.log10(roof.bandwidth) + left for roof, _ in marked)
    columns = max(20, min(width - _GUTTER - 4, _MOST_COLUMNS))

    grid = [[" "] * columns for _ in range(_ROWS)]
    for roof, mark in reversed(marked):
        for column in range(columns):
            intensity = 10 ** (left + (right - left) * column / (columns - 1))
            rate = math.log10(min(roof.peak, roof.bandwidth * intensity))
            grid[round((top - rate) / (top - bottom) * (_ROWS - 1))][column] = mark

    yield "Roofline, bf16"
    for row, cells in enumerate(grid):
        rate = top - (top - bottom) * row / (_ROWS - 1)
        label = format_si(10**rate, "FLOP/s") if row % 4 == 0 else ""
        yield f"{label:>{_GUTTER}} |{''.join(cells)}".rstrip()
    yield f"{'':{_GUTTER}} +{'-' * columns}"
    yield f"{'FLOP/B':>{_GUTTER}}  {_ticks(left, right, columns)}"
    legend = (f"{mark} {roof.name} at {format_si(roof.bandwidth, 'B/s')}" for roof, mark in marked)
    yield ", ".join(legend)


def _ticks(left: int, right: int, columns: int) -> str:
    text = ""
    for power in range(left, right + 1):
        tick = f"{10.0**power:g}" if power < 3 else format_si(10.0**power, "").replace(" ", "")
        start = min(round((power - left) / (right - left) * (columns - 1)), columns - len(tick))
        if not text or start > len(text):
            text = text.ljust(start) + tick
    return text
