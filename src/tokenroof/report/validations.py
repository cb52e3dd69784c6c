"""The report of `validate`."""

from tokenroof.calibration.validation import Validation
from tokenroof.report.layout import BLANK, Lines, labelled, prose, table, warnings
from tokenroof.report.numbers import counted
from tokenroof.report.scores import LEGEND, group_tables, headline, overall_rows

_MOST_REASONS = 10


def lines(result: Validation, width: int) -> Lines:
    yield from prose(headline(result), width, "bold")
    for rows in (overall_rows(result), *group_tables(result)):
        yield BLANK
        yield from table(rows, "<" + ">" * (len(rows[0]) - 1))
    yield BLANK
    yield from prose(LEGEND, width, "dim")
    reasons = [f"{counted(count, 'row')}: {reason}" for reason, count in result.unanswered.items()]
    if len(reasons) > _MOST_REASONS + 1:
        reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS} more reasons, which --json gives"]
    if reasons or result.warnings:
        yield BLANK
    yield from labelled("Unanswered", *reasons, width=width, style="bold yellow")
    yield from warnings(result.warnings, width)
