"""The report of `simulate`: one screen that leads with the answer."""

from collections import Counter
from collections.abc import Callable, Sequence

from tokenroof.report.deployments import (
    carbon_texts,
    decoding_parts,
    hardware_of,
    lengths_text,
    several_tiers,
    sharding_parts,
)
from tokenroof.report.layout import BLANK, Lines, Rows, labelled, prose, sparkline, table, warnings
from tokenroof.report.numbers import UNKNOWN, counted, dollars, duration, energy, number, share
from tokenroof.serving.result import OverTime, Simulation

_SPARKLINE_WIDTH = 25


def lines(run: Simulation, width: int) -> Lines:
    if not run.fits:
        yield from prose(f"Does not fit: {subject(run)}", width, "bold red")
        yield from prose(f"None of the {counted(run.requests, 'request')} could be served.", width)
        yield BLANK
        yield from warnings(run.warnings, width)
        return
    colour = "red" if run.overloaded else "green" if run.conclusive else "yellow"
    yield from prose(run.verdict_note, width, f"bold {colour}")
    yield from prose(subject(run), width, "bold")
    yield from prose(workload(run), width)
    yield BLANK
    yield from table(latency_rows(run), "<>>>>")
    yield BLANK
    yield from labelled("Throughput", throughput(run), width=width)
    yield from labelled("Goodput", goodput(run), width=width)
    yield from labelled("Requests", outcomes(run), width=width)
    yield from labelled("Measured", measured(run), width=width)
    yield BLANK
    yield from table(pool_rows(run), "<<>><")
    yield from labelled("Tiers", *tiers(run), width=width)
    yield BLANK
    yield from _over_time(run.over_time, run.duration_s)
    yield BLANK
    yield from labelled("Price", *price(run), width=width)
    yield from labelled("Energy", energy(run.energy_j_per_output_token, run.power_w_per_device), width=width)
    yield from labelled("Carbon", *carbon(run), width=width)
    yield from warnings((text for text in run.warnings if text != run.verdict_note), width)


def subject(run: Simulation) -> str:
    counts = Counter[str]()
    for pool in run.pools:
        counts[hardware_of(pool)] += pool.replicas * pool.tp * pool.pp
    if len(counts) == 1:  # whose pools may share their devices
        counts = Counter(dict.fromkeys(counts, run.devices))
    return f"{run.model} on {' and '.join(f'{count:,} x {name}' for name, count in counts.items())}"


def workload(run: Simulation) -> str:
    rate = run.offered_requests_per_s
    load = f" at {number(rate)} a second" if rate else ""
    inputs, outputs = (round(total / run.completed) for total in (run.input_tokens, run.output_tokens))
    return f"{counted(run.requests, 'request')}{load}, on average {lengths_text(inputs, outputs)}"


def latency_rows(run: Simulation) -> Rows:
    figures = {
        "TTFT": run.ttft_ms,
        "TPOT": run.tpot_ms,
        "Token gaps": run.token_gap_ms,
        "End to end": run.e2e_ms,
    }
    rows = [
        (
            name,
            *(
                "-" if value is None else duration(value)
                for value in (each.mean, each.p50, each.p90, each.p99)
            ),
        )
        for name, each in figures.items()
    ]
    return [("Latency", "mean", "p50", "p90", "p99"), *rows]


def throughput(run: Simulation) -> str:
    return f"{number(run.output_tok_s, 'tok/s')}; {number(run.requests_per_s, 'requests/s')}"


def goodput(run: Simulation) -> str:
    if run.share_within_limits is None:
        return ""
    return (
        f"{number(run.goodput_requests_per_s, 'requests/s')}; {run.share_within_limits:.1%} meet the limits"
    )


def outcomes(run: Simulation) -> str:
    return (
        f"{run.completed:,} completed, {run.rejected:,} rejected; {counted(run.preemptions, 'preemption')}; "
        f"prefix hit rate {share(run.prefix_hit_rate)}"
    )


def measured(run: Simulation) -> str:
    """Empty if the figures are of the whole run."""
    if not run.warmup_s:
        return ""
    start, end = (duration(each * 1e3) for each in (run.warmup_s, run.warmup_s + run.measured_s))
    return f"{counted(run.measured_requests, 'request')} from {start} to {end}, without ramp-up and drain"


def tiers(run: Simulation) -> list[str]:
    return [
        f"{pool.role}, " * (len(run.pools) > 1) + text
        for pool in run.pools
        for text in several_tiers(pool.placement)
    ]


def pool_rows(run: Simulation) -> Rows:
    rows = [
        (
            f"  {pool.role}",
            f"{pool.replicas:,} on {pool.hardware}",
            share(pool.busy_share),
            share(pool.peak_kv_use),
            ", ".join(
                [
                    pool.engine,
                    *sharding_parts(pool),
                    pool.weight_dtype,
                    f"{pool.kv_dtype} KV",
                    *decoding_parts(pool),
                ]
            ),
        )
        for pool in run.pools
    ]
    return [("Pools", "replicas", "busy", "peak KV", "settings"), *rows]


def _over_time(series: OverTime, duration_s: float) -> Lines:
    def row(name: str, values: Sequence[float], shown: Callable[[float], str], least: float) -> Sequence[str]:
        peak = max(values)
        return f"  {name}", sparkline(values, max(peak, least), _SPARKLINE_WIDTH), shown(peak)

    rows = [
        row("queue", series.queued_requests, lambda peak: counted(peak, "request"), 1.0),
        row("KV use", series.kv_use, share, 1.0),
    ]
    if series.power_w:
        rows.append(row("power", series.power_w, lambda peak: number(peak, "W"), 1.0))
    return table([("Over time", f"0 to {duration(duration_s * 1e3)}", "peak"), *rows], "<<<")


def price(run: Simulation) -> list[str]:
    if run.usd_per_hour is None:
        return [UNKNOWN]
    each = dollars(run.usd_per_million_output_tokens)
    return [f"{each} a million output tokens; {dollars(run.usd_per_hour)} an hour", run.price_note]


def carbon(run: Simulation) -> list[str]:
    return carbon_texts(
        run.gco2e_per_million_output_tokens, run.operational_gco2e_per_million_output_tokens, run.carbon_note
    )
