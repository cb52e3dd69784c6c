"""A device's roofline, with the operators of some steps on it."""

import math
from collections.abc import Iterable, Sequence

from tokenroof.base.units import format_bytes, format_si
from tokenroof.devices.device import Device
from tokenroof.report.limit_names import limit_name
from tokenroof.report.numbers import duration, number, share
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Chart, Table
from tokenroof.steady.step_times import OperatorTime, StepTime

_TERA = 1e12
_LEAST_LABELLED = 0.03  # of its step
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")


def roofline(device: Device, steps: Sequence[StepTime], dtypes: Iterable[str] = ()) -> Chart:
    """`steps` must have been explained. `dtypes` are those in use, whose peaks join that of bf16."""
    drawn = [(step, [each for each in step.operators if each.flops and each.bytes]) for step in steps]
    x = [_intensity(each) for _, operators in drawn for each in operators]
    y = [_rate(each) for _, operators in drawn for each in operators]
    used = " ".join(["bf16", *dtypes])
    peaks = {name: rate / _TERA for name, rate in device.compute.items() if name in used}
    if max(y, default=0) > max(peaks.values()):
        peaks = {name: rate / _TERA for name, rate in device.compute.items()}
    top = max(peaks.values())
    slopes = {tier.name: tier.delivered_bandwidth / _TERA for tier in device.tiers}
    ends = [min([1.0, *x]) / 2, max([*x, *(top / slope for slope in slopes.values())]) * 3]

    traces = []
    for place, (name, slope) in enumerate(slopes.items()):
        title, start = f"{name}, {format_si(slope * _TERA, 'B/s')}", ends[0] / 10
        traces.append(charts.guide(title, [start, top / slope], [start * slope, top], _DASHES[place % 5]))
    for tier in device.tiers:
        if tier.compute:
            corner = [ends[0] / 10, tier.compute / tier.bandwidth, ends[1] * 10]
            rates = [min(each * tier.bandwidth, tier.compute) / _TERA for each in corner]
            style = {"color": charts.colour(2), "width": 1.5}
            traces.append(charts.guide(f"{tier.name}'s own logic", corner, rates) | {"line": style})
    notes = []
    for name, peak in peaks.items():
        traces.append(charts.guide("", [peak / max(slopes.values()), ends[1] * 10], [peak, peak], "solid"))
        notes.append(charts.note(f"{name} peak", ends[1], peak * 1.05))
    traces += [_markers(step, operators, place) for place, (step, operators) in enumerate(drawn)]
    layout = charts.layout(
        charts.log_axis("Arithmetic intensity (FLOP a byte)", ends),
        charts.log_axis("Achieved rate (TFLOP/s a device)", [*y, top * 1.5, ends[0] * max(slopes.values())]),
    )
    caption = (
        "Under a slope, memory bandwidth is the limit; under the flat roof, compute is. "
        "A marker is an operator that does arithmetic, and its area is its share of the step. "
        "Point at it for its name."
    )
    spans = [high - low for low, high in (layout[side]["range"] for side in ("xaxis", "yaxis"))]
    notes += _labels(steps, spans, layout["xaxis"]["range"][1])
    return Chart(f"Roofline of {device.name}", [*traces, *notes], layout, caption)


def operator_table(step: StepTime) -> Table:
    rows = [
        (
            each.name,
            duration(each.time_ms),
            limit_name(each.limit),
            f"{each.runs:,}",
            format_si(each.flops, "FLOP") if each.flops else "-",
            format_bytes(each.bytes),
        )
        for each in sorted(step.operators, key=lambda each: -each.time_ms)
    ]
    return Table([(f"A {step.name} step", "time", "limit", "runs", "FLOPs", "bytes"), *rows])


def _labels(steps: Sequence[StepTime], spans: Sequence[float], right: float) -> list[charts.Json]:
    """For the operators that take most of the run, where there is room. `spans` are the axes', in decades."""
    shares = [
        (step.share_of_run * each.time_ms / step.time_ms, each)
        for step in steps
        for each in step.operators
        if each.flops and each.bytes and each.time_ms > _LEAST_LABELLED * step.time_ms
    ]
    labels, taken = [], list[tuple[float, float]]()
    for _, operator in sorted(shares, key=lambda pair: -pair[0]):
        x, y = math.log10(_intensity(operator)), math.log10(_rate(operator))
        if all(abs(x - at) > 0.25 * spans[0] or abs(y - up) > 0.08 * spans[1] for at, up in taken):
            taken.append((x, y))
            side = "center" if right - x < 0.4 * spans[0] else "right"
            labels.append(charts.note(operator.name, 10**x, 10 ** (y - 0.045 * spans[1]), f"bottom {side}"))
    return labels


def _markers(step: StepTime, operators: Sequence[OperatorTime], place: int) -> charts.Json:
    hovers = [
        f"{each.name}, {step.name} step\n{duration(each.time_ms)}, {share(each.time_ms, step.time_ms)} of it"
        f"\n{number(_rate(each), 'TFLOP/s')} at {number(_intensity(each))} FLOP a byte"
        f"\nlimit: {limit_name(each.limit)}"
        for each in operators
    ]
    sizes = [max(6.0, round(32 * min(each.time_ms / step.time_ms, 1) ** 0.5, 1)) for each in operators]
    x, y = map(_intensity, operators), map(_rate, operators)
    return charts.markers(f"{step.name} step", x, y, place, hovers, sizes)


def _intensity(operator: OperatorTime) -> float:
    return operator.flops / operator.bytes


def _rate(operator: OperatorTime) -> float:
    return operator.flops / _TERA / (operator.time_ms / 1e3)
