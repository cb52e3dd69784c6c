"""The view of `calibrate`."""

import math

from tokenroof.calibration.calibration import Calibration, MeasuredPoint
from tokenroof.report import calibrations as words
from tokenroof.report.numbers import counted, number
from tokenroof.report.scores import scored
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View
from tokenroof.report.views.validations import METRICS, MOST_MARKERS, parity_chart


def view(result: Calibration) -> View:
    after = scored(result.after)
    figures = [
        Figure(f"{title}: median error", f"{after[title].median:.1%}", f"{before.median:.1%} before the fit")
        for title, before in scored(result.before).items()
    ]
    by_metric = {metric: [each for each in result.points if each.metric == metric] for metric in METRICS}
    drawn = [_chart(metric, points) for metric, points in by_metric.items() if points]
    points: list[str | Table] = []
    for setup, rows in words.point_tables(result.points).items():
        points += [setup, Table(rows)]
    sections = [
        Section("Predicted against measured", ["A point on the dashed line is predicted exactly.", *drawn]),
        *(Section(title, [Table(rows)]) for title, rows in words.factor_tables(result).items()),
        Section("Points", points + [words.CUT_SHORT] * (len(result.points) > words.MOST_POINTS)),
    ]
    if result.profile:
        sections.append(Section("Profile", [f"Use it with --profile {result.profile}"]))
    return View(words.headline(result), figures, sections, result.warnings)


def _chart(metric: str, points: list[MeasuredPoint]) -> Chart:
    shown = points[:: math.ceil(2 * len(points) / MOST_MARKERS)]
    measured = [point.measured for point in shown]
    hovers = [
        f"{each.input_tokens:,} in, {each.output_tokens:,} out, {counted(each.concurrency, 'user')}\n"
        f"measured {number(each.measured)}: {each.verdict}\n"
        f"predicted {number(each.before)} before, {number(each.after)} after"
        for each in shown
    ]
    traces = [
        charts.markers("before the fit", measured, (point.before for point in shown), 1, hovers),
        charts.markers("after", measured, (point.after for point in shown), 0, hovers),
    ]
    return parity_chart(metric, traces, len(shown), len(points))
