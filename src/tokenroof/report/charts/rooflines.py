"""A device's roofline, alone or with the operators of some steps on it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tokenroof.base.units import format_si
from tokenroof.devices.device import Device
from tokenroof.report import charts
from tokenroof.report.bottlenecks import bottleneck_name
from tokenroof.report.numbers import duration, number, share
from tokenroof.report.parts import Chart, Roof
from tokenroof.steady.step_times import OperatorTime, StepTime

_TERA = 1e12
_LEAST_LABELED = 0.03  # of its step


def operator_roofline(device: Device, steps: Sequence[StepTime], dtypes: Iterable[str]) -> Chart:
    """`steps` must have been explained. `dtypes` are those in use, whose peaks join that of bf16."""
    used = " ".join(["bf16", *dtypes])
    peaks = {name: rate for name, rate in device.compute.items() if name in used}
    if any(_rate(each) * _TERA > max(peaks.values()) for step in steps for each in _arithmetic(step)):
        peaks = dict(device.compute)
    roofs = [Roof(tier.name, tier.delivered_bandwidth, peaks["bf16"]) for tier in device.tiers]
    roofs += [
        Roof(f"logic in {tier.name}", tier.bandwidth, tier.compute) for tier in device.tiers if tier.compute
    ]
    return roofline(device.name, roofs, peaks, steps)


def roofline(
    name: str, roofs: Sequence[Roof], peaks: Mapping[str, float], steps: Sequence[StepTime] = ()
) -> Chart:
    operators = [each for step in steps for each in _arithmetic(step)]
    top, fastest = max(peaks.values()), roofs[0].bandwidth
    lowest_ridge = min(roof.peak / roof.bandwidth for roof in roofs)
    left = min(0.5, lowest_ridge / 10, *(_intensity(each) / 2 for each in operators))
    right = 3 * max([*(top / roof.bandwidth for roof in roofs), *map(_intensity, operators)])

    def corners(bandwidth: float, peak: float) -> tuple[list[float], list[float]]:
        return [left, peak / bandwidth, right], [each / _TERA for each in (left * bandwidth, peak, peak)]

    traces, alike = [], defaultdict(list)
    for dtype, peak in peaks.items():
        alike[f"{peak:.2g}"].append(dtype)
    for dtypes in alike.values():
        traces.append(charts.guide("", *corners(fastest, peaks[dtypes[0]]), "dot"))
        traces.append(charts.note(", ".join(dtypes), right, peaks[dtypes[0]] / _TERA))
    for place, roof in enumerate(roofs):
        x, y = corners(roof.bandwidth, roof.peak)
        hovers = [
            f"{number(rate, 'TFLOP/s')} at {number(at, 'FLOP/B')}" for at, rate in zip(x, y, strict=True)
        ]
        # Dashes let one tier show through another of the same bandwidth.
        style = {"color": charts.color(len(steps) + place), "dash": "dash" if place else "solid"}
        label = f"{roof.name}, {format_si(roof.bandwidth, 'B/s')}"
        traces.append(charts.line(label, x, y, 0, hovers, line=style))
    rates = [1.5 * top / _TERA, *(left * roof.bandwidth / _TERA for roof in roofs), *map(_rate, operators)]
    axes = (
        charts.log_axis("Arithmetic intensity (FLOP/B)", [left, right]),
        charts.log_axis("Rate per device (TFLOP/s)", rates),
    )
    traces += [_markers(step, place) for place, step in enumerate(steps)]
    traces += _labels(steps, [axis["range"][1] - axis["range"][0] for axis in axes], axes[0]["range"][1])
    caption = (
        "Memory bandwidth is the limit under a slope, and compute under a flat roof. "
        "Colored lines are bf16, and dotted lines are the peaks of each dtype."
    )
    if steps:
        caption += " A marker is an operator, sized by its share of the step. Point at it for its name."
    return Chart(f"Roofline of {name}", traces, charts.layout(*axes, showlegend=True), caption)


def _arithmetic(step: StepTime) -> list[OperatorTime]:
    return [each for each in step.operators if each.flops and each.bytes]


def _labels(steps: Sequence[StepTime], spans: Sequence[float], right: float) -> list[charts.Json]:
    """For the operators that take most of the run, where there is room. `spans` are the axes', in decades."""
    shares = [
        (step.share_of_run * each.time_ms / step.time_ms, each)
        for step in steps
        for each in _arithmetic(step)
        if each.time_ms > _LEAST_LABELED * step.time_ms
    ]
    labels, taken = [], list[tuple[float, float]]()
    for _, operator in sorted(shares, key=lambda pair: -pair[0]):
        x, y = math.log10(_intensity(operator)), math.log10(_rate(operator))
        if all(abs(x - at) > 0.25 * spans[0] or abs(y - up) > 0.08 * spans[1] for at, up in taken):
            taken.append((x, y))
            side = "center" if right - x < 0.4 * spans[0] else "right"
            labels.append(charts.note(operator.name, 10**x, 10 ** (y - 0.045 * spans[1]), f"bottom {side}"))
    return labels


def _markers(step: StepTime, place: int) -> charts.Json:
    operators = _arithmetic(step)
    hovers = [
        f"{each.name}, {step.name} step\n{duration(each.time_ms)}, {share(each.time_ms, step.time_ms)} of it"
        f"\n{number(_rate(each), 'TFLOP/s')} at {number(_intensity(each))} FLOP/B"
        f"\nlimited by {bottleneck_name(each.limit)}"
        for each in operators
    ]
    sizes = [max(6.0, round(32 * min(each.time_ms / step.time_ms, 1) ** 0.5, 1)) for each in operators]
    x, y = map(_intensity, operators), map(_rate, operators)
    return charts.markers(f"{step.name} step", x, y, place, hovers, sizes)


def _intensity(operator: OperatorTime) -> float:
    return operator.flops / operator.bytes


def _rate(operator: OperatorTime) -> float:
    return operator.flops / _TERA / (operator.time_ms / 1e3)
