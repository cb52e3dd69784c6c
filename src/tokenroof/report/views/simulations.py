"""The view of `simulate`. Its charts are summaries, so their size does not grow with the run."""

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.report import simulations as words
from tokenroof.report.numbers import counted, dollars, duration, energy, number
from tokenroof.report.origins import call_behind
from tokenroof.report.views import charts
from tokenroof.report.views.deployments import cost_notes
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View
from tokenroof.serving.result import OverTime, Simulation, times_of
from tokenroof.serving.statistics import Distribution

_PERCENTILES = np.concatenate([np.arange(99.0), np.linspace(99, 100, 11)])
_MOST_INTERVALS, _FEWEST_IN_AN_INTERVAL = 50, 10
_LONGEST_IN_MS = 5000
_TIME = "Time (s)"


def view(run: Simulation) -> View:
    pools = Table(words.pool_rows(run))
    if not run.fits:
        nothing = f"None of the {counted(run.requests, 'request')} could be served."
        return View(
            f"Does not fit: {words.subject(run)}", [], [Section("Fleet", [nothing, pools])], run.warnings
        )

    call, (times, measured) = call_behind(run), times_of(run)
    ttft_limit, tpot_limit = (call.question.ttft_ms, call.question.tpot_ms) if call else (None, None)
    latencies = [
        ("TTFT", measured.ttft_ms, times.ttft_ms, ttft_limit),
        ("TPOT", measured.tpot_ms, times.tpot_ms, tpot_limit),
    ]
    latencies = [each for each in latencies if np.isfinite(each[1]).any()]
    distributions = [_distribution(name, values, limit) for name, values, _, limit in latencies]
    distributions.append(_distribution("End to end", measured.e2e_ms, None))
    timelines = [_timeline(times.arrived, name, values, limit) for name, _, values, limit in latencies]
    timelines += _loads(run.over_time)
    traffic = f"{words.workload(run)}." + f" The figures are of {words.measured(run)}." * bool(run.warmup_s)
    sections = [
        Section("Latency", [traffic, *distributions, Table(words.latency_rows(run))]),
        Section("Over time", timelines),
        Section("Fleet", [pools, *words.tiers(run), _totals(run)]),
    ]
    notes = cost_notes(run.price_note, run.carbon_note)
    return View(_headline(run), _figures(run), sections, [*run.warnings, *notes])


def _headline(run: Simulation) -> str:
    """The rate served counts the wait for the last request, so it can read as a failure to keep up."""
    subject, wait = words.subject(run), f"a p90 TTFT of {duration(run.ttft_ms.p90)}"
    verdict = str(run.verdict).capitalize() + ", but the run is too short to judge" * (not run.conclusive)
    if run.offered_requests_per_s and not run.overloaded and run.completed == run.requests:
        return f"{verdict}: {subject} at {number(run.offered_requests_per_s, 'requests/s')}, with {wait}"
    return f"{verdict}: {subject} serves {number(run.requests_per_s, 'requests/s')}, with {wait}"


def _figures(run: Simulation) -> list[Figure]:
    def latency(name: str, spread: Distribution) -> list[Figure]:
        others = f"p50 {duration(spread.p50)}, p99 {duration(spread.p99)}"
        return [] if spread.p90 is None else [Figure(f"{name}, p90", duration(spread.p90), others)]

    hourly = "" if run.usd_per_hour is None else f"{dollars(run.usd_per_hour)} an hour"
    period = "in the steady state" if run.warmup_s else "until the last one ends"
    served = f"{number(run.requests_per_s, 'requests/s')}, {period}"
    figures = [
        *latency("TTFT", run.ttft_ms),
        *latency("TPOT", run.tpot_ms),
        Figure("Throughput", number(run.output_tok_s, "tok/s"), served),
        Figure("Completed", f"{run.completed:,}", f"of {counted(run.requests, 'request')}"),
        Figure("A million output tokens", dollars(run.usd_per_million_output_tokens), hourly),
    ]
    if run.share_within_limits is not None:
        goodput = number(run.goodput_requests_per_s, "requests/s")
        figures.append(Figure("Within the limits", f"{run.share_within_limits:.1%}", goodput))
    return figures


def _totals(run: Simulation) -> Table:
    rows = [
        ("Requests", words.outcomes(run)),
        ("Price", words.price(run)[0]),
        ("Energy", energy(run.energy_j_per_output_token, run.power_w_per_device)),
        ("Carbon", words.carbon(run)[0]),
    ]
    return Table([("Whole run", duration(run.duration_s * 1e3)), *rows])


def _unit(milliseconds: Values) -> tuple[str, float]:
    """With the milliseconds in it."""
    return ("s", 1e3) if np.nanmax(milliseconds) > _LONGEST_IN_MS else ("ms", 1.0)


def _distribution(name: str, milliseconds: Values, limit: float | None) -> Chart:
    values = np.nanpercentile(milliseconds, _PERCENTILES)
    hovers = [f"p{rank:g}: {duration(value)}" for rank, value in zip(_PERCENTILES, values, strict=True)]
    unit, size = _unit(milliseconds)
    traces = [charts.line(name, values / size, _PERCENTILES, hovers=hovers, showlegend=False)]
    if limit:
        traces.append(charts.guide(f"limit, {duration(limit)}", [limit / size] * 2, [0, 100]))
    layout = charts.layout(
        charts.log_axis(f"{name} ({unit})", [*values / size, limit and limit / size]),
        charts.axis("Requests as fast or faster (%)"),
        300,
    )
    return Chart(f"{name}: distribution", traces, layout)


def _timeline(arrived: Values, name: str, milliseconds: Values, limit: float | None) -> Chart:
    """Over groups of equally many requests, so that a lull leaves no percentile to a handful."""
    known = np.flatnonzero(np.isfinite(milliseconds))
    in_order = known[np.argsort(arrived[known], kind="stable")]
    groups = np.array_split(in_order, int(np.clip(known.size // _FEWEST_IN_AN_INTERVAL, 1, _MOST_INTERVALS)))
    unit, size = _unit(milliseconds)
    seconds = [arrived[group].mean() for group in groups]
    traces = [
        charts.markers(
            f"p{rank}",
            seconds,
            (np.percentile(milliseconds[each], rank) / size for each in groups),
            place,
            size=5,
            mode="lines+markers",
        )
        for place, rank in enumerate((50, 90))
    ]
    if limit:
        traces.append(charts.guide(f"limit, {duration(limit)}", [0, seconds[-1]], [limit / size] * 2))
    layout = charts.layout(charts.axis("Arrival (s)"), charts.axis(f"{name} ({unit})"), 300)
    caption = f"Each point is over about {counted(len(groups[0]), 'request')} that arrived in a row."
    return Chart(f"{name} by arrival", traces, layout, caption)


def _loads(series: OverTime) -> list[Chart]:
    seconds = (np.arange(len(series.kv_use)) + 0.5) * series.interval_s

    def chart(title: str, unit: str, *traces: charts.Json) -> Chart:
        return Chart(title, traces, charts.layout(charts.axis(_TIME), charts.axis(unit), 300))

    running = charts.line("running", seconds, series.running_requests)
    queued = charts.line(
        "queued", seconds, series.queued_requests, line={"color": charts.colour(1), "dash": "dot"}
    )
    used = charts.line("KV in use", seconds, (100 * each for each in series.kv_use))
    drawn = [
        chart("Requests running and queued", "In the fleet (requests)", running, queued),
        chart("KV cache in use", "Share of the capacity (%)", used),
    ]
    if series.power_w:
        drawn.append(chart("Power", "All devices (W)", charts.line("power", seconds, series.power_w)))
    return drawn
