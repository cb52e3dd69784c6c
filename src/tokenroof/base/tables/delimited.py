"""Reads CSV files as people save them, with any separator and with notes above the header."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from polars.exceptions import PanicException, PolarsError

from tokenroof.base.errors import InputError
from tokenroof.base.tables.headers import KnownColumns
from tokenroof.base.tables.table import FORMULA, PLAIN_NUMBER

HEADER_SEARCH_LINES = 100


def _records(path: Path, text: str, separator: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
    # The extra blank line makes a quote that is left open on the last line span lines too.
    lines = [*io.StringIO(text), "\n"]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            if reader.line_num > start + 1:
                # Strict mode refuses spaces after a quote, so use it only to find a quote left open.
                next(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            yield first_line + start, cells
            start = reader.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {first_line + start}: a quote is never closed, or a cell is too long; fix it."
        ) from None


def find_header(path: Path, text: str, known: KnownColumns) -> tuple[str, list[str], int]:
    """Returns the header's separator, cells and last line. The header has the most known column names."""
    opening = "\n".join(text[:1_000_000].split("\n", HEADER_SEARCH_LINES)[:HEADER_SEARCH_LINES])
    candidates = []
    for separator in [each for each in ",;\t|" if each in opening or each == ","]:
        try:
            for line, cells in _records(path, opening, separator, 1):
                matches = sum(cell in known for cell in cells)
                filled = sum(bool(cell.strip()) for cell in cells)
                candidates.append(((matches, filled, -line), separator, cells))
        except InputError:
            continue  # The sample may end inside a quoted cell. The rows are fully checked later.
    (matches, width, negated_line), separator, cells = max(
        candidates, key=lambda each: each[0], default=((0, 0, -1), ",", [opening])
    )
    for (_, filled, above), other_separator, row in candidates:
        is_full_row_above = other_separator == separator and above > negated_line and filled >= width
        if matches and is_full_row_above and any(re.match(PLAIN_NUMBER, cell) for cell in row):
            raise InputError(f"{path}, line {-above}: a row stands above the column names; move it below.")
    last_line = sum(cell.count("\n") for cell in cells) - negated_line
    while cells and not cells[-1].strip():
        cells.pop()
    return separator, [re.sub(f"^'({FORMULA})", r"\1", cell) for cell in cells], last_line


def read_rows(
    path: Path, text: str, separator: str, header: list[str], header_end: int
) -> tuple[pl.DataFrame, pl.Series]:
    body = "".join(text.split("\n", header_end)[header_end:])
    schema = {str(place): pl.String for place in range(len(header))}
    if (frame := _read_regular_rows(body, separator, len(header))) is not None:
        return frame, pl.int_range(frame.height, eager=True) + header_end + 1
    rows, lines = [], []
    for line, cells in _records(path, body, separator, header_end + 1):
        if not "".join(cells).strip():
            continue
        if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
            raise InputError(
                f"{path}, line {line}: the header has {len(header)} cells and this row {len(cells)}; "
                f"give each column one cell, and quote a cell that holds {separator!r}."
            )
        rows.append(cells[: len(header)])
        lines.append(line)
    return pl.DataFrame(rows, schema, orient="row"), pl.Series(lines, dtype=pl.Int64)


def _read_regular_rows(body: str, separator: str, width: int) -> pl.DataFrame | None:
    """This is the fast path. It returns None if polars might not read the rows as `csv` does."""
    if ' "' in body and re.search(f'[\n{separator}] +"', "\n" + body):
        return None
    try:
        frame = pl.read_csv(body.encode(), has_header=False, separator=separator, infer_schema=False)
    except (PolarsError, PanicException):
        return None
    # Fewer rows than lines means a cell with a line break, or a stray quote that swallowed rows.
    if frame.height != body.count("\n") + (not body.endswith("\n")):
        return None
    # polars pads a short row with nulls, so only the count of separators reveals such a row.
    is_blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series()
    empty_lines = len(re.findall(r"\n(?=\n)", "\n" + body)) if is_blank.any() else 0
    separators = (frame.height - empty_lines) * (frame.width - 1)
    if '"' in body:
        separators += sum(int(column.str.count_matches(separator, literal=True).sum()) for column in frame)
    has_extra_cells = any(column.count() for column in frame.get_columns()[width:])
    if frame.width < width or has_extra_cells or body.count(separator) != separators:
        return None
    return frame[:, :width]
