"""Converts a trace's time column to microseconds. The column may have numbers in any unit, or dates."""

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokenroof.base.errors import InputError
from tokenroof.base.tables.table import InputTable
from tokenroof.workloads.formats import UNITS_BY_COLUMN

MICROSECONDS_PER_UNIT = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}

_LOOKS_LIKE_DATE = r"\d:\d|^\d+[-/]\w+[-/]\d+|^\d{1,2}\.\d{1,2}\.\d{4}$"
_CLOCK = (
    r"(?<hour>\d{1,2}):(?<minute>[0-5]\d)(?::(?<second>[0-6]\d(?:[.,]\d+)?))?\s*(?:(?<half>[AP])\.?M\.?)?"
    r"\s*(?:Z|UTC|GMT)?(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?)?$"
)
_DATE_AND_TIME = r"(?i)^(?<date>.+?)(?:T|,?\s+)" + _CLOCK
# Without seconds, AM or PM, 15:46 may be minutes and seconds, which is how a spreadsheet shows exact times.
_TIME_OF_DAY = r"(?i)^\d{1,2}:\d\d(:\d\d|\s*[AP])"
_HOUR_US, _DAY_US = 3_600_000_000, 86_400_000_000
# The years 2010 to 2060 in Unix time. The span is under a factor of 1,000, so only one unit can fit.
_UNIX_YEARS_US = (1.262e15, 2.841e15)
# Every separator is first replaced by a dash. %y comes first because %Y would read 23 as the year 23.
_YEAR_FIRST = "%Y-%m-%d"
_DAY_FIRST = ("%d-%m-%y", "%d-%m-%Y", "%d-%B-%y", "%d-%B-%Y", "%B-%d-%Y")
_MONTH_FIRST = ("%m-%d-%y", "%m-%d-%Y")
# These are the years 2020 to 2060 in a spreadsheet's day numbers, and the days of the longest likely trace.
_SERIAL_DAYS, _MOST_SERIAL_DAYS = (43_831, 58_441), 366
_DATE_HINT = "write it as 2023-11-16 18:15:46.680, or use the file as it was before a spreadsheet saved it"


def holds_dates(table: InputTable, column: str) -> bool:
    cells = table.frame[column]
    if cells.dtype != pl.String:
        return cells.dtype.is_temporal()
    opening = cells.drop_nulls().head(9)
    return 2 * sum(bool(re.search(_LOOKS_LIKE_DATE, cell[:40])) for cell in opening) > len(opening)


def date_microseconds(table: InputTable, column: str) -> NDArray[np.int64]:
    """Returns the microseconds since the earliest date in the column."""
    cells = table.frame[column]
    if cells.dtype == pl.Time:
        return _over_midnight(table, column, cells.cast(pl.Int64) // 1000)
    if cells.dtype == pl.String and re.match(_TIME_OF_DAY, cells.drop_nulls()[0]):
        parts = cells.str.extract_groups(f"(?i)^{_CLOCK}").struct.unnest()
        clock = parts.select(pl.when(pl.col("hour").is_not_null()).then(_clock_microseconds())).to_series()
        return _over_midnight(table, column, clock)
    if cells.dtype == pl.String:
        times = cells.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False, cache=False)
        is_iso = not times.null_count() and (cells.str.find("-", literal=True) == 4).all()
        times = times if is_iso else _written_dates(table, column)
    elif cells.dtype == pl.Duration:
        times = cells.cast(pl.Duration("us"))
    else:
        times = cells.cast(pl.Datetime("us"))
    table.refuse(column, times.is_null(), f"is not a date and time; {_DATE_HINT}")
    return _from_earliest(times)


def _from_earliest(times: pl.Series) -> NDArray[np.int64]:
    microseconds = times.cast(pl.Int64).to_numpy()
    return np.asarray(microseconds - microseconds.min())


def _over_midnight(table: InputTable, column: str, clock: pl.Series) -> NDArray[np.int64]:
    """Times of day have no date, so only the order of the rows can show where a new day starts."""
    table.refuse(column, clock.is_null(), "is not a time of day; write it as 18:15:46.680")
    steps = np.diff(clock.to_numpy())
    if (steps >= 0).all() or np.ptp(clock.to_numpy()) <= _HOUR_US:
        return _from_earliest(clock)
    # A log is written as requests end, so rows may be a little out of order. It may also be newest first.
    for direction in (1, -1):
        onward = (direction * steps + _HOUR_US) % _DAY_US - _HOUR_US
        if ((onward == direction * steps) | (onward < _DAY_US // 2)).all():
            return _from_earliest(pl.Series(np.cumsum(np.insert(direction * onward, 0, 0))))
    cause = (
        "is earlier than the row above, on the same day or the next; add the dates, or sort one day's rows"
    )
    table.refuse(column, clock.diff().fill_null(0) < -_HOUR_US, cause)
    return _from_earliest(clock)


def _written_dates(table: InputTable, column: str) -> pl.Series:
    """Parses dates in the formats of other programs and locales. A cell that is not a date becomes null."""
    parts = table.frame[column].str.extract_groups(_DATE_AND_TIME).struct.unnest()
    clock = parts.select(_clock_microseconds()).to_series()
    dates = parts["date"].str.replace_all(r"[-/.,\s]+", "-")
    day_first, month_first = (_days(dates, order) * _DAY_US + clock for order in (_DAY_FIRST, _MONTH_FIRST))
    if day_first.null_count() or month_first.null_count():
        return min(day_first, month_first, key=pl.Series.null_count)
    # If all rows are on one day, the order of day and month does not affect the gaps.
    if not np.array_equal(_from_earliest(day_first), _from_earliest(month_first)):
        cause = "could have the day or the month first; write dates as 2023-11-16"
        table.refuse(column, day_first != month_first, cause)
    return day_first


def _days(dates: pl.Series, order: tuple[str, ...]) -> pl.Series:
    spellings = dates.unique()
    cell = pl.lit(spellings)
    year_first = cell.str.to_date(_YEAR_FIRST, strict=False)
    year_last = pl.coalesce(cell.str.to_date(each, strict=False) for each in order)
    days = pl.select(pl.when(cell.str.contains(r"^\d{4}-")).then(year_first).otherwise(year_last))
    return dates.replace_strict(spellings, days.to_series().cast(pl.Int64), return_dtype=pl.Int64)


def _clock_microseconds() -> pl.Expr:
    """Returns the time since midnight, minus the offset of the time zone."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    afternoon = (pl.col("half").str.to_uppercase() == "P").cast(pl.Int64)
    hour = pl.coalesce(number("hour") % 12 + 12 * afternoon, number("hour"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * pl.when(sign="-").then(-1).otherwise(1)
    seconds = (hour * 60 + number("minute") - zone) * 60 + number("second")
    return pl.when(number("hour") < 24).then((seconds * 1e6).round().cast(pl.Int64))


def unix_unit(times: NDArray[np.float64]) -> str | None:
    """Returns the unit in which these numbers are Unix times between 2010 and 2060, if there is one."""
    least, most = float(times.min()), float(times.max())
    first, last = _UNIX_YEARS_US
    units = MICROSECONDS_PER_UNIT.items()
    return next((unit for unit, size in units if first <= least * size and most * size <= last), None)


def unit_of(
    table: InputTable,
    column: str,
    times: NDArray[np.float64],
    stated: str | None,
    usual: str | None,
    warnings: list[str],
) -> str:
    """Chooses the unit from, in order: the user, the size of the times, the column's name, the format."""
    named, unix = UNITS_BY_COLUMN.get(column), unix_unit(times)
    if stated:
        if named and stated not in (named, unix):
            raise InputError(
                f"{table.path} has a column {column}, and --time-unit says {stated}; "
                "drop the flag or rename the column."
            )
        if unix and stated not in (named, unix):
            warnings.append(
                f"The trace's times look like Unix time in {unix}, and are read in {stated}, as --time-unit "
                "says; drop that flag if they are Unix time."
            )
        return stated
    # A clock in a small unit that counts from boot can look like Unix time in a larger unit.
    if named and unix and MICROSECONDS_PER_UNIT[unix] > MICROSECONDS_PER_UNIT[named]:
        raise InputError(
            f"{table.path}, column {column}: the name says {named}, and the times have the size of Unix time "
            f"in {unix}; pass --time-unit {unix} or --time-unit {named}."
        )
    expected = named or usual
    if unix and unix != expected and (expected or unix != "s"):
        warnings.append(
            f"The trace's column {column} is read as Unix time in {unix} because of its size; --time-unit "
            "sets another unit."
        )
    if unit := unix or expected:
        return unit
    raise _unknown_unit(table, column, times)


def _unknown_unit(table: InputTable, column: str, times: NDArray[np.float64]) -> InputError:
    if _SERIAL_DAYS[0] < times.min() and times.max() < min(_SERIAL_DAYS[1], times.min() + _MOST_SERIAL_DAYS):
        return InputError(
            f"{table.path}, line {table.lines[0]}, column {column}: {times[0]:g} looks like a spreadsheet's "
            "count of days; format the column as dates and times, or else pass --time-unit s, ms, us or ns."
        )
    span = float(times.max()) - float(times.min())
    return InputError(
        f"{table.path}, line {table.lines[0]}, column {column}: nothing says which unit the times are in "
        f"(they span {span:g}); pass --time-unit s, ms, us or ns, or name the column arrival_s or arrival_ms."
    )
