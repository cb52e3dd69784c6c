"""The reports of `sweep`: its first rows, or what went into a file."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import polars as pl

from tokenroof.base.results import Result
from tokenroof.report.layout import BLANK, Lines, Rows, heading, labelled, prose, table, warnings
from tokenroof.report.numbers import counted, number
from tokenroof.scenario.parsers import is_override
from tokenroof.scenario.scenario import ALIASES
from tokenroof.steady.point_columns import COLUMNS
from tokenroof.steady.sweep import Sweep

MOST_ROWS = 40
_MOST_NOTES = 5
# A column or two of the user's own are probably the rows' names; more would crowd out the results.
_MOST_OWN_COLUMNS = 2
_RESULTS = {
    "ttft_ms": "TTFT ms",
    "tpot_ms": "TPOT ms",
    "output_tok_s": "tok/s",
    "usd_per_million_output_tokens": "$/M out",
}


@dataclass(frozen=True)
class Summary(Result):
    out: str
    rows: int
    rows_with_error: int
    notes: list[str]


def summary(sweep: Sweep, out: str) -> Summary:
    return Summary(out, sweep.frame.height, sweep.frame["error"].count(), sweep.notes)


def lines(result: Sweep | Summary, width: int) -> Lines:
    if isinstance(result, Summary):
        yield heading(
            f"Wrote {counted(result.rows, 'row')} to {result.out}; {result.rows_with_error:,} with an error.",
            "",
        )
        yield from warnings(result.notes, width)
        return
    frame = result.frame
    shown = frame.head(MOST_ROWS)
    varied, shared = input_columns(shown)
    if shared:
        yield from prose(", ".join(shared), width)
        yield BLANK
    align = "".join(">" if _is_numeric(shown[name].to_list()) else "<" for name in varied)
    yield from table(result_rows(shown, varied), f">{align}{'>' * len(_RESULTS)}<")

    errors = [[error] if error else [] for error in shown["error"]]
    notes = [*_notes("Error", errors, width), *_notes("Warning", shown["warnings"].to_list(), width)]
    notes += warnings(result.notes, width)
    if frame.height > shown.height:
        failed = frame["error"].count()
        notes += prose(
            f"These are the first {shown.height} of {frame.height:,} rows ({failed:,} with an error). "
            "--out FILE.csv writes them all.",
            width,
        )
    if notes:
        yield from (BLANK, *notes)


def result_rows(shown: pl.DataFrame, varied: list[str]) -> Rows:
    rows = [
        (str(place), *(_cell(row[name]) for name in varied), *_results(row))
        for place, row in enumerate(shown.iter_rows(named=True), 1)
    ]
    return [("#", *varied, *_RESULTS.values(), "limit"), *rows]


def input_columns(frame: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Those that tell the rows apart, and NAME=VALUE for the options that they all share."""
    inputs = frame.columns[: frame.columns.index("devices")]
    options = [name for name in inputs if name in COLUMNS or name in ALIASES or is_override(name)]
    varied = [name for name in inputs if len(_values(frame, name)) > 1]
    if len(set(varied) - set(options)) > _MOST_OWN_COLUMNS:
        varied = [name for name in varied if name in options]
    shared = {name: _values(frame, name) - {_cell(None)} for name in options if name not in varied}
    return varied, [f"{name}={value}" for name, values in shared.items() for value in values]


def _values(frame: pl.DataFrame, name: str) -> set[str]:
    """A row with an error has no defaults filled in, so its blanks say nothing."""
    cells = zip(frame[name].to_list(), frame["error"], strict=True)
    return {_cell(cell) for cell, error in cells if cell is not None or not error}


def _is_numeric(cells: list[Any]) -> bool:
    return all(cell is None or str(cell).replace(".", "", 1).isdigit() for cell in cells)


def _cell(value: object) -> str:
    return "-" if value is None else str(value)


def _results(row: dict[str, Any]) -> list[str]:
    if row["error"]:
        return [*["-"] * len(_RESULTS), "error"]
    cells = ("-" if name == "tpot_ms" and row[name] is None else number(row[name]) for name in _RESULTS)
    return [*cells, row["bottleneck"]]


def _notes(label: str, texts_by_row: list[list[str]], width: int) -> Lines:
    rows_by_text = defaultdict(list)
    for place, texts in enumerate(texts_by_row, 1):
        for text in texts:
            rows_by_text[text].append(place)
    notes = [
        f"{'every row' if len(rows) == len(texts_by_row) else '#' + _spans(rows)}: {text}"
        for text, rows in rows_by_text.items()
    ]
    if len(notes) > _MOST_NOTES + 1:
        notes[_MOST_NOTES:] = [f"and {len(notes) - _MOST_NOTES} more, which --out or --json gives"]
    for note in notes:
        yield from labelled(label, note, width=width, style="bold yellow")


def _spans(rows: list[int]) -> str:
    """1, 2, 3 and 7 as "1-3, 7"."""
    firsts = [row for row in rows if row - 1 not in rows]
    lasts = [row for row in rows if row + 1 not in rows]
    return ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(firsts, lasts, strict=True))
