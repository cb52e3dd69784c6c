"""Writes a frame to a file atomically."""

from pathlib import Path
from typing import BinaryIO

import polars as pl
from polars.exceptions import PanicException, PolarsError

from tokenroof.base.errors import InputError
from tokenroof.base.files import check_destination, replacing
from tokenroof.base.tables.table import FORMULA, PLAIN_NUMBER, as_text

_ROWS_PER_WRITE = 200_000


def check_table_path(path: Path) -> None:
    """Refuses a path that `write_table` cannot write. Call this before the work that fills the table."""
    if path.suffix.lower() not in (".csv", ".jsonl", ".ndjson", ".parquet"):
        raise InputError(f"cannot tell which format {path} should have; end it in .csv, .jsonl or .parquet.")
    check_destination(path)


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Writes the table in the format that the suffix names. After an error, `path` is unchanged."""
    check_table_path(path)
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            if path.suffix.lower() == ".parquet":
                frame.write_parquet(file)
            else:
                _write_text(frame, file, as_csv=path.suffix.lower() == ".csv")
        except (PolarsError, PanicException) as error:
            raise InputError(f"cannot write {path}: {error}; choose another path or format.") from None


def _write_text(frame: pl.DataFrame, file: BinaryIO, as_csv: bool) -> None:
    """Writes in slices, because the text of 20 million rows is many times as large as their frame."""
    for start in range(0, max(frame.height, 1), _ROWS_PER_WRITE):
        rows = frame.slice(start, _ROWS_PER_WRITE)
        if as_csv:
            _spreadsheet_safe(rows).write_csv(file, include_header=not start)
        else:
            rows.write_ndjson(file)


def _spreadsheet_safe(frame: pl.DataFrame) -> pl.DataFrame:
    columns = []
    for column, name in zip(frame, _escaped(pl.Series(frame.columns, dtype=pl.String)), strict=True):
        is_native = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime)
        columns.append((column if is_native else _escaped(as_text(column))).alias(name))
    return pl.DataFrame(columns)


def _escaped(cells: pl.Series) -> pl.Series:
    is_formula = cells.str.contains("^" + FORMULA)
    if is_formula.any():
        cells = ("'" + cells).zip_with(is_formula & ~cells.str.contains(PLAIN_NUMBER), cells)
    return cells.replace("", None)
