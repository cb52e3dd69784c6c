"""Errors as rows of text, for the terminal and for pages."""

from pathlib import PurePath

from tokenroof.calibration.scores import Errors
from tokenroof.calibration.validation import Scores, Validation
from tokenroof.report.layout import Rows

TITLES = {"speed": "Speed", "ttft": "TTFT", "power": "Power", "energy": "Energy"}
LEGEND = (
    "Error is |predicted / measured - 1|, and a row with no answer counts as 100%. Speed is TPOT in a closed "
    "loop, and otherwise throughput. A positive bias means that the prediction is slower, or uses more. "
    "In band is the share of rows inside their 80% interval."
)
_COLUMNS = ("rows", "answered", "median", "mean", "p90", "bias", "in band")


def scored(scores: Scores) -> dict[str, Errors]:
    """By title, for the figures that were measured."""
    return {title: errors for name, title in TITLES.items() if (errors := getattr(scores, name))}


def headline(result: Validation) -> str:
    medians = ", ".join(f"{title} {errors.median:.1%}" for title, errors in scored(result).items())
    return f"{result.answered:,} of {result.rows:,} rows answered. Median error: {medians}."


def overall_rows(result: Validation) -> Rows:
    return [("Overall", *_COLUMNS), *((title, *_cells(each)) for title, each in scored(result).items())]


def group_tables(result: Validation) -> list[Rows]:
    """A table for each figure and grouping. One with a single group would repeat the overall row."""
    groupings = {
        "source": result.by_source,
        "model": result.by_model,
        "hardware": result.by_hardware,
        "engine": result.by_engine,
    }
    tables = []
    for title in scored(result):
        for label, groups in groupings.items():
            names = short_names(list(groups))
            rows = [
                (names[name], *_cells(errors))
                for name, scores in groups.items()
                if (errors := scored(scores).get(title))
            ]
            if len(rows) > 1:
                tables.append([(f"{title} by {label}", *_COLUMNS), *rows])
    return tables


def short_names(names: list[str]) -> dict[str, str]:
    """Config files without their folders, if that leaves them distinct."""
    short = {name: PurePath(name).stem if name.endswith(".json") else name for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}


def _cells(errors: Errors) -> tuple[str, ...]:
    return (
        f"{errors.rows:,}",
        f"{errors.answered:,}",
        *(f"{each:.1%}" for each in (errors.median, errors.mean, errors.p90)),
        "-" if errors.bias is None else f"{errors.bias:+.1%}",
        "-" if errors.band_coverage is None else f"{errors.band_coverage:.0%}",
    )
