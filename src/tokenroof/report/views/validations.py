"""The view of `validate`: predicted against measured, and the errors."""

import math

import polars as pl

from tokenroof.calibration.validation import Validation
from tokenroof.report.numbers import counted
from tokenroof.report.scores import LEGEND, group_tables, headline, overall_rows, scored, short_names
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View

METRICS = {
    "tpot_ms": ("TPOT", "ms"),
    "output_tok_s": ("throughput", "output tokens/s"),
    "ttft_ms": ("TTFT", "ms"),
    "e2e_ms": ("end-to-end time", "ms"),
    "power_w_per_device": ("power", "W a device"),
    "energy_j_per_output_token": ("energy", "J an output token"),
}
# A browser draws more than this slowly.
MOST_MARKERS = 10_000
_MOST_REASONS = 50


def view(result: Validation) -> View:
    drawn = [chart for metric in METRICS if (chart := _chart(result.frame, metric))]
    reading = "A point on the dashed line is predicted exactly. Colour and shape show the engine."
    reasons = [(reason, f"{rows:,}") for reason, rows in result.unanswered.items()][:_MOST_REASONS]
    sections = [
        Section("Errors", [Table(overall_rows(result)), LEGEND]),
        Section("Predicted against measured", [reading, *drawn] if drawn else []),
        Section("Errors by group", list(map(Table, group_tables(result)))),
        Section("Unanswered", [Table([("The commonest reasons", "rows"), *reasons])] if reasons else []),
    ]
    figures = [
        Figure(f"{title}: median error", f"{errors.median:.1%}", f"over {counted(errors.rows, 'row')}")
        for title, errors in scored(result).items()
    ]
    return View(headline(result), figures, sections, result.warnings)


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
    return Chart(title, [charts.guide("", ends, ends), *markers], charts.layout(x, y, 400, showlegend=True))


def _markers(rows: pl.DataFrame, engine: str, place: int, unit: str) -> charts.Json:
    models = short_names(rows["model"].unique().to_list())
    hovers = [
        f"{models[model]} on {device} {source}\nmeasured {x:,.4g}, predicted {y:,.4g} {unit}"
        for model, device, source, x, y in rows.select("model", "hardware", "source", "x", "y").iter_rows()
    ]
    return charts.markers(engine, rows["x"], rows["y"], place, hovers, 5 if rows.height > 50 else 8)
