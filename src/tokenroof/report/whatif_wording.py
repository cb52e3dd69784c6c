"""The sentences and table rows of a `whatif`, which its terminal report and its page share."""

from collections.abc import Callable, Iterator, Mapping
from itertools import starmap

from tokenroof.codesign.result import BreakEven, Design, Need, Sensitivity, WhatIf
from tokenroof.report.deployments import lengths_text, sharding_parts
from tokenroof.report.estimates import waiting_requests
from tokenroof.report.layout import Rows
from tokenroof.report.limit_names import limit_name
from tokenroof.report.numbers import counted, dollars, duration, number
from tokenroof.scenario.parsers import spelt
from tokenroof.steady.estimate import Estimate

RESOURCE_NAMES = {
    "compute": "FLOP/s",
    "bandwidth": "memory bandwidth",
    "capacity": "memory capacity",
    "link_bandwidth": "link bandwidth",
    "link_latency": "link latency",
    "read_latency": "read latency",
}
SENSITIVITY_NAMES = {
    "ttft_percent": "TTFT",
    "tpot_percent": "TPOT",
    "throughput_percent": "Throughput",
    "cost_percent": "Cost",
}
GAIN_NAMES = {
    "ttft": "TTFT",
    "tpot": "TPOT",
    "per_device": "tok/s a device",
    "per_usd": "tokens a dollar",
    "per_watt": "tok/s a watt",
    "per_gco2e": "tokens a gCO2e",
}
AXIS_NAMES = {
    "ttft_ms": "TTFT (ms)",
    "tpot_ms": "TPOT (ms)",
    "output_tok_s": "a replica's tok/s",
    "budget_output_tok_s": "tok/s within the budget",
    "usd_per_million_output_tokens": "$ a million tokens",
    "output_tokens_per_joule": "tok/s a watt",
}
SENSITIVITY_NOTE = "Percent change for each percent more of a resource, at this sharding and price."

_OBJECTIVES = {
    "cost": "lowest cost a token",
    "devices": "fewest devices",
    "energy": "least energy a token",
    "carbon": "least carbon a token",
    "traffic": "most tokens a second",
}
_TARGETS: Mapping[str, tuple[str, Callable[[float | None], str]]] = {
    "ttft_ms": ("TTFT of {} or less", duration),
    "tpot_ms": ("TPOT of {} or less", duration),
    "output_tok_s": ("{} or more", lambda value: number(value, "tok/s")),
    "usd_per_million_output_tokens": ("{} a million tokens or less", dollars),
    "max_concurrency": ("Room for {}", lambda value: counted(value or 0, "request")),
}
_MOST_NAMED = 2


def headline(result: WhatIf) -> str:
    change = f" with {' and '.join(result.change)}" if result.change else ""
    return f"{'' if result.fits else 'Does not fit: '}{result.model} on {result.hardware}{change}"


def answer(result: WhatIf) -> str:
    """The headline, with what the change buys."""
    misses = len(result.missed_targets) * (not result.designs)
    return _gain(result) + f"; it misses {counted(misses, 'target')}" * bool(misses)


def findings(result: WhatIf) -> Iterator[str]:
    """The bad news, which a reader must not have to look for."""
    subject = "After the change, it" if result.change else "As it is, it"
    for miss in result.missed_targets:
        target, show = _TARGETS[miss.target]
        wanted = target.format(show(miss.limit))
        yield f"{subject} misses a target: {wanted}. It reaches {show(miss.reached)}."
    if result.no_break_even_reason:
        yield f"There is no break-even price: {result.no_break_even_reason}."


def _gain(result: WhatIf) -> str:
    if frontier := [each.name for each in result.designs if each.on_frontier]:
        designs = counted(len(result.designs), "design")
        best = " and ".join(frontier) if len(frontier) <= _MOST_NAMED else f"{len(frontier):,}"
        return f"{headline(result)}: of {designs}, {best} {'are' if frontier[1:] else 'is'} on the frontier"
    if result.gains is None:
        return headline(result) + ": it now fits" * bool(result.change and result.fits)
    gains = {"the speed": result.gains.tpot, "the tokens a dollar": result.gains.per_usd}
    return ": ".join(
        filter(
            None,
            [headline(result), ", ".join(f"{times(gain)} {name}" for name, gain in gains.items() if gain)],
        )
    )


def basis(result: WhatIf) -> str:
    """The workload, and how the sides were sharded."""
    if (side := result.after or result.before) is None:
        return ""
    lengths = f"{lengths_text(side.input_tokens, side.output_tokens, side.cached_tokens)} ({side.mode})"
    if result.objective:
        return f"{lengths}; {'each side ' * bool(result.change)}at its {_OBJECTIVES[result.objective]}"
    return lengths + "; both sides at one sharding" * bool(result.change and result.fits)


def sides(result: WhatIf) -> dict[str, Estimate | None]:
    return {"Before": result.before, "After": result.after} if result.change else {"As it is": result.after}


def times(gain: float | None) -> str:
    return "" if gain is None else f"{number(gain)}x"


def comparison_rows(result: WhatIf) -> Rows:
    shown: dict[str, Callable[[Estimate], str]] = {
        "devices": lambda side: f"{side.devices:,}",
        "sharding": lambda side: ", ".join(sharding_parts(side)),
        "in flight": _in_flight,
        "TTFT": lambda side: duration(side.ttft_ms),
        "TPOT": lambda side: "none" if side.tpot_ms is None else duration(side.tpot_ms),
        "tok/s a device": lambda side: number((side.output_tok_s or 0) / side.devices),
        "tokens a dollar": lambda side: number(side.output_tokens_per_usd),
        "tok/s a watt": lambda side: number(side.output_tokens_per_joule),
        "tokens a gCO2e": lambda side: number(side.output_tokens_per_gco2e),
        "a million tokens": lambda side: dollars(side.usd_per_million_output_tokens),
        "limited by": lambda side: limit_name(side.bottleneck),
    }
    gains = {label: getattr(result.gains, key, None) for key, label in GAIN_NAMES.items()}
    rows = [("", *sides(result), "Gain")]
    for label, show in shown.items():
        lacking = "does not fit" if label == "devices" else ""
        cells = (show(side) if side else lacking for side in sides(result).values())
        rows.append((label, *cells, times(gains.get(label))))
    return rows if result.gains else [row[:-1] for row in rows]


def _in_flight(side: Estimate) -> str:
    waiting = waiting_requests(side)
    return f"{side.concurrency:,}" + f" ({waiting:,} wait)" * bool(waiting)


def break_even_sentences(price: BreakEven) -> Iterator[str]:
    yield (
        f"A token costs what it did at {dollars(price.usd_per_device_hour)} a device-hour "
        f"(assumed: {dollars(price.assumed_usd_per_device_hour)})."
    )
    if price.added_usd is not None:
        verb = "may add {} to" if price.added_usd >= 0 else "would have to take {} off"
        cost = f"{'saves' if price.assumed_added_usd < 0 else 'adds'} {dollars(abs(price.assumed_added_usd))}"
        yield f"The change {verb.format(dollars(abs(price.added_usd)))} a device's price (assumed: {cost})."


def sensitivity_rows(sensitivity: Mapping[str, Sensitivity]) -> Rows:
    def signed(percent: float | None) -> str:
        return "-" if percent is None else f"{percent:+.2f}" if round(percent, 2) else "0"

    rows = [
        (RESOURCE_NAMES[resource], *(signed(getattr(each, key)) for key in SENSITIVITY_NAMES))
        for resource, each in sensitivity.items()
    ]
    return [("Sensitivity", *SENSITIVITY_NAMES.values()), *rows]


def need_answers(needs: list[Need]) -> dict[str, list[tuple[str, str]]]:
    """For each target, what it needs of each resource."""
    answers: dict[str, list[tuple[str, str]]] = {}
    for need in needs:
        target, show = _TARGETS[need.target]
        if not need.met:
            limit = f", limited by {limit_name(need.bottleneck)}" if need.bottleneck else ""
            answer = f"none would do: 1,024 times better gives {show(need.reached)}{limit}"
        elif need.factor is None:
            answer = "any would do"
        else:
            answer = f"{times(need.factor)}: {', '.join(starmap(_figure, need.figures.items()))}"
        answers.setdefault(target.format(show(need.limit)), []).append(
            (RESOURCE_NAMES[need.resource], answer)
        )
    return answers


def _figure(path: str, value: str) -> str:
    amount, unit = value.split()
    words = [word for word in path.split(".")[2:] if word not in ("bandwidth", "capacity", "latency")]
    return f"{' '.join(words)} {number(float(amount), unit)}"


def design_note(design: Design) -> str:
    notes = [
        *["frontier"] * design.on_frontier,
        *(f"misses {spelt(option)}" for option in design.missed),
        *[f"same {' and '.join(design.uncosted)}"] * bool(design.uncosted),
    ]
    return design.error or "; ".join(notes)


def designs_shown(result: WhatIf, most: int) -> list[Design]:
    """Of more than `most`, only the unchanged hardware and the frontier."""
    if len(result.designs) <= most:
        return result.designs
    return [result.designs[0], *(each for each in result.designs[1:] if each.on_frontier)]


def design_rows(result: WhatIf, designs: list[Design]) -> Rows:
    assert result.frontier_axes
    latency = "ttft_ms" if "ttft_ms" in result.frontier_axes else "tpot_ms"
    columns: dict[str, Callable[[Design], str]] = {
        "Devices": lambda design: f"{design.devices:,}",
        "Batch": lambda design: f"{design.concurrency:,}",
        latency.removesuffix("_ms").upper(): lambda design: duration(getattr(design, latency)),
        "tok/s": lambda design: number(design.output_tok_s),
        "tok/J": lambda design: number(design.output_tokens_per_joule),
        "$/M": lambda design: dollars(design.usd_per_million_output_tokens),
    }
    if "budget_output_tok_s" in result.frontier_axes:
        columns["Replicas"] = lambda design: f"{design.replicas:,}"
        columns["All tok/s"] = lambda design: number(design.budget_output_tok_s)
    rows = [
        (each.name, *("" if each.error else show(each) for show in columns.values()), design_note(each))
        for each in designs
    ]
    return [("Design", *columns, ""), *rows]


def frontier_note(result: WhatIf) -> str:
    if not result.frontier_axes or not any(design.on_frontier for design in result.designs):
        return "No design is within the targets and the budget."
    varied = ", ".join(result.designs[-1].options)
    traded = " against ".join(AXIS_NAMES[key] for key in result.frontier_axes)
    return f"Designs vary {varied}. " * bool(varied) + f"The frontier trades {traded}."
