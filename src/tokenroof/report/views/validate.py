"""The view of `validate`: predicted against measured, and the errors."""

import math
from collections.abc import Iterator, Mapping
from pathlib import PurePath

import polars as pl

from tokenroof.calibration.scores import Errors
from tokenroof.calibration.validation import Scores, Validation
from tokenroof.report import charts
from tokenroof.report.numbers import counted
from tokenroof.report.parts import Chart, Facts, Figure, PageOnly, Table, View, ViewPart

METRICS = {
    "tpot_ms": ("TPOT", "ms"),
    "output_tok_s": ("throughput", "output tok/s"),
    "ttft_ms": ("TTFT", "ms"),
    "e2e_ms": ("end-to-end time", "ms"),
    "power_w_per_device": ("power", "W per device"),
    "energy_j_per_output_token": ("energy", "J per output token"),
}
# A browser draws more than this slowly.
MOST_MARKERS = 10_000
_MOST_REASONS = 50
_TITLES = {"speed": "Speed", "ttft": "TTFT", "power": "Power", "energy": "Energy"}
_NOTE = (
    "Error is |predicted / measured - 1|, and a row with no answer counts as 100%. Speed is TPOT in a closed "
    "loop, and otherwise throughput. A positive bias means that the prediction is slower, or uses more. "
    "Coverage is the share of rows inside their 80% prediction interval."
)


def view(result: Validation) -> View:
    overall = scored(result)
    reasons = [f"{counted(count, 'row')}: {reason}" for reason, count in result.unanswered.items()]
    sections: dict[str, list[ViewPart]] = {
        "Errors": [_errors("Overall", overall, _NOTE)],
        "Predicted against measured": [
            PageOnly(lambda: [chart for metric in METRICS if (chart := _chart(result.frame, metric))])
        ],
        "Errors by group": list(_by_group(result)),
        "Rows with no answer": [
            Facts({"No answer": reasons[:_MOST_REASONS]}, tone="warning", most_in_terminal=10)
        ],
    }
    medians = ", ".join(f"{title} {errors.median:.1%}" for title, errors in overall.items())
    highlights = [
        Figure(f"{title}: median error", f"{errors.median:.1%}", f"over {counted(errors.rows, 'row')}")
        for title, errors in overall.items()
    ]
    headline = f"{result.answered:,} of {result.rows:,} rows answered. Median error: {medians}."
    return View(headline, sections, result.warnings, highlights=highlights)


def scored(scores: Scores) -> dict[str, Errors]:
    """By title, for the metrics that were measured."""
    return {title: errors for name, title in _TITLES.items() if (errors := getattr(scores, name))}


def short_names(names: list[str]) -> dict[str, str]:
    """Config files without their folders, if that leaves them distinct."""
    short = {name: PurePath(name).stem if name.endswith(".json") else name for name in names}
    return short if len(set(short.values())) == len(short) else {name: name for name in names}


def _by_group(result: Validation) -> Iterator[Table]:
    """A table for each metric and grouping. One with a single group would repeat the overall row."""
    for title in scored(result):
        for label in ("source", "model", "hardware", "engine"):
            groups: Mapping[str, Scores] = getattr(result, f"by_{label}")
            names = short_names(list(groups))
            errors = {
                names[name]: each for name, scores in groups.items() if (each := scored(scores).get(title))
            }
            if len(errors) > 1:
                yield _errors(f"{title} by {label}", errors)


def _errors(heading: str, errors: Mapping[str, Errors], note: str = "") -> Table:
    rows = [
        (
            name,
            f"{each.rows:,}",
            f"{each.answered:,}",
            *(f"{error:.1%}" for error in (each.median, each.mean, each.p90)),
            "-" if each.bias is None else f"{each.bias:+.1%}",
            "-" if each.band_coverage is None else f"{each.band_coverage:.0%}",
        )
        for name, each in errors.items()
    ]
    header = (heading, "rows", "answered", "median", "mean", "p90", "bias", "coverage")
    return Table([header, *rows], note=note)


def _chart(frame: pl.DataFrame, metric: str) -> Chart | None:
    pairs = frame.with_columns(x=f"measured_{metric}", y=f"predicted_{metric}").drop_nulls(["x", "y"])
    if pairs.is_empty():
        return None
    shown = pairs.gather_every(math.ceil(pairs.height / MOST_MARKERS))
    traces = []
    # Counted over the whole table, so that an engine looks the same in every chart.
    engines = frame.filter(pl.col("error").is_null())["engine"].unique().sort()
    _, unit = METRICS[metric]
    for place, engine in enumerate(engines):
        if (rows := shown.filter(engine=engine)).height:
            traces.append(_markers(rows, engine, place, unit))
    return parity_chart(metric, traces, shown.height, pairs.height)


def parity_chart(metric: str, markers: list[charts.Json], shown: int, rows: int) -> Chart:
    """The markers' x is measured, and their y predicted."""
    name, unit = METRICS[metric]
    values = [value for trace in markers for value in (*trace["x"], *trace["y"]) if value]
    ends = [min(values) / 1.1, max(values) * 1.1]
    x, y = (charts.log_axis(f"{side} {name} ({unit})", ends) for side in ("Measured", "Predicted"))
    title = f"{name[0].upper()}{name[1:]}: " + f"{shown:,} of " * (shown < rows) + counted(rows, "row")
    traces = [charts.guide("", ends, ends), *markers]
    caption = "A point on the dashed line is predicted exactly."
    return Chart(title, traces, charts.layout(x, y, 400, showlegend=True), caption)


def _markers(rows: pl.DataFrame, engine: str, place: int, unit: str) -> charts.Json:
    models = short_names(rows["model"].unique().to_list())
    hovers = [
        f"{models[model]} on {device} {source}\nmeasured {x:,.4g}, predicted {y:,.4g} {unit}"
        for model, device, source, x, y in rows.select("model", "hardware", "source", "x", "y").iter_rows()
    ]
    return charts.markers(engine, rows["x"], rows["y"], place, hovers, 5 if rows.height > 50 else 8)
