"""The views of `hardware`."""

from collections import defaultdict

from tokenroof.base.units import format_bytes, format_si
from tokenroof.deploy.device_facts import DeviceCatalog, DeviceFacts
from tokenroof.report import device_wording as wording
from tokenroof.report.device_wording import roofs
from tokenroof.report.numbers import UNKNOWN, number
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View

_TERA = 1e12
_RIDGES = (30, 300)


def view(result: DeviceFacts | DeviceCatalog) -> View:
    return _catalog(result) if isinstance(result, DeviceCatalog) else _device(result)


def _device(device: DeviceFacts) -> View:
    card = device.scorecard
    figures = [
        Figure("Dense bf16", format_si(device.compute_flops_per_s["bf16"], "FLOP/s")),
        *(
            Figure(tier.tier, format_bytes(tier.capacity_bytes), format_si(tier.bandwidth_bytes_per_s, "B/s"))
            for tier in device.memory
        ),
        Figure("Ridge", number(card.ridge_flops_per_byte, "FLOP/B"), "bf16, on the main memory"),
        Figure("TDP", number(device.tdp_w, "W")),
    ]
    facts = [(label, text) for label, texts in wording.figures(device).items() for text in texts]
    sources = [(", ".join(paths), source) for source, paths in wording.paths_by_source(device).items()]
    sections = [
        Section("Roofline", [_roofline(device), Table(wording.ridge_rows(device))]),
        Section(
            "Scorecard",
            [
                Table([("Principle", "this device"), *wording.principles(device).items()]),
                wording.reference_note(device),
            ],
        ),
        Section("Figures", [Table([("Figure", "value"), *facts])]),
        Section("Sources", [Table([("Figures", "source"), *sources]) if sources else UNKNOWN]),
    ]
    assumed = [f"These figures have no source: {', '.join(device.assumed)}."] * bool(device.assumed)
    return View(wording.headline(device), figures, sections, [*device.warnings, *assumed])


def _roofline(device: DeviceFacts) -> Chart:
    drawn, peaks = list(roofs(device)), defaultdict(list)
    for dtype, rate in device.compute_flops_per_s.items():
        peaks[float(f"{rate:.2g}")].append(dtype)
    top, fastest = max(device.compute_flops_per_s.values()), drawn[0].bandwidth
    left = min(1.0, *(roof.peak / roof.bandwidth / 10 for roof in drawn))
    right = 4 * top / min(roof.bandwidth for roof in drawn)

    traces = []
    for dtypes in peaks.values():
        peak = device.compute_flops_per_s[dtypes[0]]
        x, y = [left, peak / fastest, right], [left * fastest, peak, peak]
        traces.append(charts.guide("", x, [each / _TERA for each in y], "dot"))
        traces.append(charts.note(", ".join(dtypes), right, peak / _TERA))
    for place, roof in enumerate(drawn):
        x, y = [left, roof.peak / roof.bandwidth, right], [left * roof.bandwidth, roof.peak, roof.peak]
        hovers = [
            f"{format_si(rate, 'FLOP/s')} at {number(at, 'FLOP/B')}" for at, rate in zip(x, y, strict=True)
        ]
        name = f"{roof.name}, {format_si(roof.bandwidth, 'B/s')}"
        # Dashes let one tier show through another of the same bandwidth.
        style = {"color": charts.colour(place), "dash": "dash" if place else "solid"}
        traces.append(charts.line(name, x, [each / _TERA for each in y], place, hovers, line=style))
    rates = [1.3 * top / _TERA, *(left * roof.bandwidth / _TERA for roof in drawn)]
    layout = charts.layout(
        charts.log_axis("Arithmetic intensity (FLOP a byte)", [left, right]),
        charts.log_axis("Attainable rate (TFLOP/s)", rates),
        showlegend=True,
    )
    caption = "Coloured lines are bf16, and each bends at its ridge. Dotted lines are the peaks of each type."
    return Chart(f"Roofline of {device.name}", traces, layout, caption)


def _catalog(catalog: DeviceCatalog) -> View:
    devices = catalog.hardware
    x = [device.memory[0].bandwidth_bytes_per_s / _TERA for device in devices]
    y = [device.compute_flops_per_s["bf16"] / _TERA for device in devices]
    ends = [min(x) / 10, max(x) * 10]
    traces = [
        charts.guide(f"ridge {ridge}", ends, [ridge * end for end in ends], dash)
        for ridge, dash in zip(_RIDGES, ("dot", "dash"), strict=True)
    ]
    for place, kind in enumerate(dict.fromkeys(device.memory[0].tier for device in devices)):
        rows = [row for row, device in enumerate(devices) if device.memory[0].tier == kind]
        hovers = [wording.headline(devices[row]) for row in rows]
        traces.append(charts.markers(kind, [x[row] for row in rows], [y[row] for row in rows], place, hovers))
    layout = charts.layout(
        charts.log_axis("Memory bandwidth (TB/s)", x), charts.log_axis("Dense bf16 (TFLOP/s)", y), 420
    )
    caption = "The further a device lies up and to the left, the larger the batch that it needs to be busy."
    parts: list[str | Table | Chart] = [
        Chart("Compute against bandwidth, by kind of memory", traces, layout, caption),
        Table(wording.catalog_rows(catalog)),
        wording.CATALOG_NOTE,
    ]
    return View(f"The catalog has {len(devices)} devices", [], [Section("Devices", parts)], [])
