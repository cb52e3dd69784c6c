"""The report of `estimate`: one screen that leads with the answer."""

from collections.abc import Callable

from tokenroof.report.deployments import (
    carbon_texts,
    lengths_text,
    memory_lines,
    remedy_lines,
    settings_lines,
    subject,
)
from tokenroof.report.layout import BLANK, INDENT, Lines, labelled, prose, warnings
from tokenroof.report.numbers import UNKNOWN, counted, dollars, duration, energy, number, share
from tokenroof.report.steps import operator_lines, step_lines
from tokenroof.steady.estimate import Estimate

_LOADS = {"closed": "{} in flight", "static": "one batch of {}", "offline": "an endless queue, {} at a time"}
LIMITS = {
    "memory": "memory bandwidth",
    "communication": "communication between devices",
    "overhead": "overhead: launches, the host and waiting",
    "power": "the power cap",
    "kv_capacity": "KV capacity: it holds too few requests",
    "max_num_seqs": "--max-num-seqs: it admits too few requests",
    "max_num_batched_tokens": "--max-num-batched-tokens: its steps are too small",
}
_ANSWER_WIDTH = 15


def lines(estimate: Estimate, width: int) -> Lines:
    if estimate.fits:
        yield from prose(subject(estimate), width, "bold")
    else:
        yield from prose(f"Does not fit: {subject(estimate)}", width, "bold red")
    yield from prose(workload(estimate), width)
    yield BLANK
    yield from _speed(estimate, width) if estimate.fits else remedy_lines(estimate.remedies, width)
    yield BLANK
    yield from memory_lines(estimate, width)
    yield BLANK
    if estimate.fits:
        yield from step_lines(estimate.steps)
        yield BLANK
        yield from labelled("Price", *price(estimate), width=width)
        yield from labelled("Break-even", break_even(estimate), width=width)
        yield from labelled(
            "Energy", energy(estimate.energy_j_per_output_token, estimate.power_w_per_device), width=width
        )
        yield from labelled("Carbon", *carbon(estimate), width=width)
    yield from settings_lines(estimate, width)
    yield from warnings(estimate.warnings, width)
    for step in (each for each in estimate.steps if each.operators):
        yield BLANK
        yield from operator_lines(step, width)


def workload(estimate: Estimate) -> str:
    load = _LOADS[estimate.mode].format(counted(estimate.concurrency, "request"))
    lengths = lengths_text(estimate.input_tokens, estimate.output_tokens, estimate.cached_tokens)
    return f"{lengths}, {load} ({estimate.mode})"


def _speed(estimate: Estimate, width: int) -> Lines:
    def answer(label: str, value: str, *notes: str) -> Lines:
        text = f"{value:<{_ANSWER_WIDTH - 2}}  {'; '.join(filter(None, notes))}"
        for place, line in enumerate(labelled(label, text, width=width)):
            if not place:
                line.stylize("bold cyan", INDENT, INDENT + len(value))
            yield line

    band = band_text(estimate.ttft_ms_low, estimate.ttft_ms_high, duration)
    yield from answer("TTFT", duration(estimate.ttft_ms), band, f"median {duration(estimate.ttft_p50_ms)}")
    if estimate.tpot_ms is None:
        yield from answer("TPOT", "none", "there is one output token")
    else:
        band = band_text(estimate.tpot_ms_low, estimate.tpot_ms_high, duration)
        yield from answer(
            "TPOT", duration(estimate.tpot_ms), band, number(1e3 / estimate.tpot_ms, "tok/s a user")
        )
    band = band_text(estimate.output_tok_s_low, estimate.output_tok_s_high, number)
    each = number((estimate.output_tok_s or 0) / estimate.devices, "a device") if estimate.devices > 1 else ""
    yield from answer("Throughput", number(estimate.output_tok_s, "tok/s"), band, each)
    yield from answer("End to end", duration(estimate.e2e_ms), number(estimate.requests_per_s, "requests/s"))
    yield from labelled(
        "Limited by", LIMITS.get(estimate.bottleneck or "", str(estimate.bottleneck)), width=width
    )
    yield from labelled("Speculation", *speculation(estimate), width=width)
    yield from labelled("Queue", queue(estimate), width=width, style="bold yellow")


def waiting_requests(estimate: Estimate) -> int:
    return estimate.concurrency - round(estimate.running_requests or 0)


def queue(estimate: Estimate) -> str:
    """Empty if nothing waits."""
    waiting = waiting_requests(estimate)
    running = estimate.concurrency - waiting
    return f"{counted(running, 'request')} running and {waiting:,} waiting" if waiting else ""


def speculation(estimate: Estimate) -> list[str]:
    if (gain := estimate.speculation) is None:
        return []
    end = gain.stops_helping_at_concurrency
    return [
        f"{gain.speedup:.2f}x the throughput of plain decoding; {gain.tokens_per_round:.2f} tokens a round",
        f"the best draft is {counted(gain.best_draft_tokens, 'token')}, for {gain.best_speedup:.2f}x",
        "it helps at any concurrency" if end is None else f"it stops helping at concurrency {end:,}",
    ]


def band_text(low: float | None, high: float | None, shown: Callable[[float], str]) -> str:
    return "" if low is None or high is None else f"80% band {shown(low)} to {shown(high)}"


def price(estimate: Estimate) -> list[str]:
    if estimate.usd_per_million_output_tokens is None:
        return [UNKNOWN]
    return [
        f"{dollars(estimate.usd_per_million_output_tokens)} a million output tokens, prompts included; "
        f"{dollars(estimate.usd_per_hour)} an hour",
        f"or {dollars(estimate.prefill_usd_per_million_tokens)} a million in (prefill) "
        f"plus {dollars(estimate.decode_usd_per_million_tokens)} a million out (decode)",
        estimate.price_note,
    ]


def break_even(estimate: Estimate) -> str:
    if estimate.break_even_utilization is None:
        return ""
    if estimate.break_even_utilization > 1:
        return "never: the API is cheaper at any utilization"
    return f"cheaper than the API above {share(estimate.break_even_utilization)} utilization"


def carbon(estimate: Estimate) -> list[str]:
    return carbon_texts(
        estimate.gco2e_per_million_output_tokens,
        estimate.operational_gco2e_per_million_output_tokens,
        estimate.carbon_note,
        estimate.embodied_gco2e_per_million_output_tokens,
    )
