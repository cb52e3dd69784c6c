"""The view of `whatif`."""

from collections.abc import Mapping
from dataclasses import replace

from tokenroof.codesign.designs import badness
from tokenroof.codesign.result import Design, Gains, Sensitivity, WhatIf
from tokenroof.report import whatif_wording as wording
from tokenroof.report.numbers import dollars, duration, number
from tokenroof.report.views import charts
from tokenroof.report.views.deployments import cost_notes, memory_chart, remedy_section, tier_charts
from tokenroof.report.views.parts import Action, Chart, Figure, Section, Table, View
from tokenroof.steady.estimate import Estimate

Parts = list[str | Table | Chart]

_MOST_ROWS, _MOST_LABELS = 200, 6


def view(result: WhatIf) -> View:
    sections = [
        Section("Next step", _way_to_break_even(result)) if result.fits else remedy_section(result.remedies),
        Section("Design space", _design_space(result) if result.designs else []),
        Section("Before and after" if result.change else "As it is", _comparison(result)),
        Section(
            "Break-even", [*wording.break_even_sentences(result.break_even)] if result.break_even else []
        ),
        Section("Sensitivity", _sensitivity(result.sensitivity) if result.sensitivity else []),
        Section("What a target needs", _needs(result)),
        Section("Placement", _placement(result)),
    ]
    notes = cost_notes(result.after.price_note, result.after.carbon_note) if result.after else []
    figures = _figures(result.after, result.gains) if result.after else []
    return View(
        wording.answer(result),
        _best_designs(result) or figures,
        sections,
        [*result.warnings, *notes],
        findings=list(wording.findings(result)),
    )


def _way_to_break_even(result: WhatIf) -> Parts:
    if not result.no_break_even_reason or result.before or result.objective:
        return []
    rows = [
        ("To find a break-even price",),
        ("Give each side its own sharding: --optimize, with no --tp or --pp",),
    ]
    return [Table(rows, [None, Action("Apply", {"optimize": True, "tp": None, "pp": None})])]


def _figures(after: Estimate, gains: Gains | None) -> list[Figure]:
    values = {
        "tpot": "none" if after.tpot_ms is None else duration(after.tpot_ms),
        "per_usd": number(after.output_tokens_per_usd),
        "per_watt": number(after.output_tokens_per_joule),
        "per_gco2e": number(after.output_tokens_per_gco2e),
    }
    hourly = "" if after.usd_per_hour is None else f"{dollars(after.usd_per_hour)} an hour"
    figures = [Figure("Devices", f"{after.devices:,}", hourly)]
    for key, value in values.items():
        name, gain = wording.GAIN_NAMES[key], wording.times(getattr(gains, key, None))
        figures.append(Figure(name[0].upper() + name[1:], value, gain and f"{gain} as good as before"))
    return figures


def _best_designs(result: WhatIf) -> list[Figure]:
    frontier = [each for each in result.designs if each.on_frontier]
    figures = []
    for key in result.frontier_axes if frontier and result.frontier_axes else ():
        best = min(frontier, key=lambda each: badness(each, key))
        figures.append(Figure(f"Best: {wording.AXIS_NAMES[key]}", number(getattr(best, key)), best.name))
    return figures


def _comparison(result: WhatIf) -> Parts:
    if not (result.before or result.after):
        return []
    parts: Parts = [f"{wording.basis(result)}.", Table(wording.comparison_rows(result))]
    return [*parts, _gain_chart(result.gains)] if result.gains else parts


def _gain_chart(gains: Gains) -> Chart:
    known = {name: gain for key, name in wording.GAIN_NAMES.items() if (gain := getattr(gains, key))}
    traces = [
        charts.bars("gain", known.values(), texts=map(wording.times, known.values()), showlegend=False),
        charts.guide("", [1, 1], [-1, len(known)]),
    ]
    layout = charts.bar_layout("After over before (times as good)", list(known))
    return Chart("What the change buys", traces, layout, "Right of the dashed line, the change wins.")


def _sensitivity(sensitivity: Mapping[str, Sensitivity]) -> Parts:
    shown = ("ttft_percent", "tpot_percent", "cost_percent")
    traces = [
        charts.bars(wording.SENSITIVITY_NAMES[key], values, place)
        for place, key in enumerate(shown)
        if None not in (values := [getattr(each, key) for each in sensitivity.values()])
    ]
    names = charts.name_axis([wording.RESOURCE_NAMES[resource] for resource in sensitivity])
    layout = charts.layout(charts.axis("Change for 1% more (%)", zeroline=True), names)
    chart = Chart("What each resource is worth", traces, layout, wording.SENSITIVITY_NOTE)
    return [chart, Table(wording.sensitivity_rows(sensitivity))]


def _needs(result: WhatIf) -> Parts:
    return [
        Table([(target, "needs, with the rest as it is"), *answers])
        for target, answers in wording.need_answers(result.needs).items()
    ]


def _placement(result: WhatIf) -> Parts:
    return [
        replace(chart, title=f"{name}: {chart.title.lower()}") if result.change else chart
        for name, side in wording.sides(result).items()
        if side
        for chart in tier_charts(side) or [memory_chart(side)]
    ]


def _design_space(result: WhatIf) -> Parts:
    listed = wording.designs_shown(result, _MOST_ROWS)
    rest = len(result.designs) - len(listed)
    note = wording.frontier_note(result) + f" The table leaves out {rest:,} that are off it." * bool(rest)
    return [*_frontier_charts(result), note, Table(wording.design_rows(result, listed))]


def _frontier_charts(result: WhatIf) -> list[Chart]:
    assert result.frontier_axes
    x, y = result.frontier_axes
    drawn = [each for each in result.designs if getattr(each, x) and getattr(each, y)]
    if not drawn:
        return []

    def values(designs: list[Design], key: str) -> list[float]:
        return [getattr(each, key) for each in designs]

    frontier = sorted((each for each in drawn if each.on_frontier), key=lambda each: getattr(each, x))
    groups = {
        "within the limits": [each for each in drawn if not each.missed and not each.uncosted],
        "price or power unchanged": [each for each in drawn if not each.missed and each.uncosted],
        "misses a limit": [each for each in drawn if each.missed],
    }
    traces = [charts.guide("frontier", values(frontier, x), values(frontier, y))]
    for place, (name, designs) in enumerate(groups.items()):
        if designs:
            hovers = [f"{each.name}\n{each.sharding}, {each.concurrency:,} in flight" for each in designs]
            traces.append(charts.markers(name, values(designs, x), values(designs, y), place, hovers, 10))
    for each in drawn:
        if len(drawn) <= _MOST_LABELS or each is result.designs[0]:
            traces.append(charts.note(f" {each.name} ", getattr(each, x), getattr(each, y)))
    across, up = (charts.log_axis(wording.AXIS_NAMES[key], values(drawn, key)) for key in (x, y))
    return [Chart("Designs and their frontier", traces, charts.layout(across, up, showlegend=True))]
