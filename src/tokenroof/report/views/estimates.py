"""The view of `estimate`."""

from tokenroof.base.units import format_bytes
from tokenroof.report.deployments import memory_parts, sharding_parts, subject
from tokenroof.report.estimates import (
    band_text,
    break_even,
    carbon,
    price,
    queue,
    speculation,
    workload,
)
from tokenroof.report.limit_names import limit_name
from tokenroof.report.numbers import counted, dollars, duration, energy, number
from tokenroof.report.origins import call_behind
from tokenroof.report.views.deployments import (
    cost_notes,
    memory_chart,
    remedy_section,
    settings_table,
    step_chart,
    tier_charts,
)
from tokenroof.report.views.load_curves import load_charts
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View
from tokenroof.report.views.rooflines import operator_table, roofline
from tokenroof.steady.curves import explained_steps
from tokenroof.steady.estimate import Estimate


def view(estimate: Estimate) -> View:
    memory = [memory_chart(estimate), *tier_charts(estimate)]
    settings = Section("Workload and settings", [f"{workload(estimate)}.", settings_table(estimate)])
    if not estimate.fits:
        sizes = [
            Figure("Weights", format_bytes(estimate.weights_bytes_per_device), "a device"),
            Figure("Memory", format_bytes(estimate.capacity_bytes_per_device), "a device"),
        ]
        sections = [remedy_section(estimate.remedies), Section("Where the memory goes", memory), settings]
        return View(f"Does not fit: {subject(estimate)}", sizes, sections, estimate.warnings)

    steps, curves, roofs = estimate.steps, list[Chart](), list[Chart]()
    if call := call_behind(estimate):
        curves = load_charts(estimate, call.question, call.library)
        steps = explained_steps(call.question, call.library)
        dtypes = (estimate.weight_dtype, estimate.kv_dtype)
        roofs = [roofline(call.library.device(call.question), steps, dtypes)]
    sections = [
        Section("Speed, throughput and price", curves),
        Section("Speculation", [f"{'; '.join(speculation(estimate))}."] if estimate.speculation else []),
        Section("What limits it", [*roofs, *memory, *map(step_chart, steps)]),
        Section("Workload, settings and costs", [*settings.parts, _costs(estimate)]),
        Section("Operators, on one device", [operator_table(step) for step in steps if step.operators]),
    ]
    return View(
        _headline(estimate),
        _figures(estimate),
        sections,
        [*estimate.warnings, *cost_notes(estimate.price_note, estimate.carbon_note)],
        summary=_summary(estimate),
    )


def _headline(estimate: Estimate) -> str:
    speed = f"{duration(estimate.ttft_ms)} to the one token"
    if estimate.tpot_ms is not None:
        speed = f"{number(1e3 / estimate.tpot_ms, 'tokens/s')} a user at concurrency {estimate.concurrency:,}"
    if waiting := queue(estimate):
        speed = f"only {waiting}, so TTFT is {duration(estimate.ttft_ms)}"
    return f"{subject(estimate)}: {speed}, limited by {limit_name(estimate.bottleneck)}"


def _figures(estimate: Estimate) -> list[Figure]:
    hourly = "" if estimate.usd_per_hour is None else f"{dollars(estimate.usd_per_hour)} an hour"
    return [
        Figure(
            "TTFT",
            duration(estimate.ttft_ms),
            band_text(estimate.ttft_ms_low, estimate.ttft_ms_high, duration),
        ),
        Figure("TPOT", "none", "there is one output token")
        if estimate.tpot_ms is None
        else Figure(
            "TPOT",
            duration(estimate.tpot_ms),
            band_text(estimate.tpot_ms_low, estimate.tpot_ms_high, duration),
        ),
        Figure(
            "Throughput",
            number(estimate.output_tok_s, "tok/s"),
            band_text(estimate.output_tok_s_low, estimate.output_tok_s_high, number),
        ),
        Figure("End to end", duration(estimate.e2e_ms), number(estimate.requests_per_s, "requests/s")),
        Figure("A million output tokens", dollars(estimate.usd_per_million_output_tokens), hourly),
        Figure("Devices", f"{estimate.devices:,}", ", ".join(sharding_parts(estimate))),
        *_memory(estimate),
    ]


def _memory(estimate: Estimate) -> list[Figure]:
    parts, capacity = memory_parts(estimate), format_bytes(estimate.capacity_bytes_per_device)
    used = parts["weights"] + parts["KV in use"] + parts["working"]
    weights = f"of {capacity}; the weights take {format_bytes(parts['weights'])}"
    room = counted(estimate.max_concurrency, "request")
    return [
        Figure("Memory used per device", format_bytes(used), weights),
        Figure("KV cache holds", room, counted(estimate.kv_tokens, "token")),
    ]


def _summary(estimate: Estimate) -> list[Figure]:
    return [
        Figure("TTFT", duration(estimate.ttft_ms)),
        Figure("TPOT", duration(estimate.tpot_ms)),
        Figure("tok/s", number(estimate.output_tok_s)),
        Figure("$/1M out", dollars(estimate.usd_per_million_output_tokens)),
        Figure("Devices", f"{estimate.devices:,}"),
    ]


def _costs(estimate: Estimate) -> Table:
    rows = {
        "Price": "; ".join(price(estimate)[:2]),
        "Break-even": break_even(estimate),
        "Energy": energy(estimate.energy_j_per_output_token, estimate.power_w_per_device),
        "Carbon": carbon(estimate)[0],
    }
    return Table([("Cost", "amount"), *((name, text) for name, text in rows.items() if text)])
