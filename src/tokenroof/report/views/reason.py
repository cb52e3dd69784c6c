"""The view of `reason`: strategies side by side, and the accuracy that each budget buys."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from tokenroof.base.units import format_bytes, format_si
from tokenroof.reasoning.comparison import StrategyCost
from tokenroof.reasoning.result import Reasoning
from tokenroof.report import charts
from tokenroof.report.bottlenecks import bottleneck_name
from tokenroof.report.numbers import UNKNOWN, counted, dollars, duration, number, scientific, share, times
from tokenroof.report.parts import Chart, Facts, Figure, PageOnly, Table, View, ViewPart
from tokenroof.report.views.deployments import lengths_text

_COST_NAMES = {
    "flops": "FLOPs",
    "eflops": "eFLOPs",
    "usd": "dollars",
    "energy_j": "joules",
    "e2e_s": "seconds",
}
_MORE = "--samples, --verifier, --beam-width, --chunk-tokens and --turns each add a strategy."
_TIMES_NOTE = "First visible is the time to the first token that the user sees. "
_FRONTIER_NOTE = (
    "A problem that costs more than the budget goes unanswered and counts as wrong. Intervals come from "
    "resampling the problems, and wins is the share of resamples in which no other model does better."
)
_MODELS_NOTE = (
    "A model saturates at the number of samples after which one more adds under half a point. Under a cap, "
    "a sample that is cut off is as right as its last probe, and without probes is wrong."
)


def view(result: Reasoning) -> View:
    ridge = number(result.ridge_flops_per_byte)
    assumed = {"Ridge": f"{ridge} FLOPs per byte; eFLOPs count each byte read as that many FLOPs"}
    if result.hardware:
        load = f"{counted(result.concurrency, 'sequence')} in flight" if result.concurrency else ""
        assumed |= {"Load": load or "as many sequences as fit", "Price": result.price_note or ""}
    else:
        assumed["Hardware"] = "none; --hardware adds seconds, dollars and joules"
    sections: dict[str, Sequence[ViewPart]] = {
        "Accuracy for a budget": _frontier(result) if result.graded else [],
        "Models": [PageOnly(lambda: [_models_chart(result)]), _models(result)] if result.graded else [],
        "Strategies": _strategies(result) if result.strategies else [],
        "Basis": [Facts(assumed)],
    }
    headline, highlights = _frontier_lead(result) if result.graded else _strategy_lead(result)
    return View(headline, sections, result.warnings, "plain" if result.fits else "bad", highlights=highlights)


def _strategy_lead(result: Reasoning) -> tuple[str, list[Figure]]:
    """Of the strategy that `flops` and `eflops` are about."""
    main = result.strategies[(result.samples or 1) > 1]
    figures = [
        Figure("FLOPs", scientific(main.flops), "parameters only"),
        Figure("eFLOPs", scientific(main.eflops), "with attention and its reads"),
    ]
    if main.fits:
        alone = f"{_seconds(main.alone_first_visible_token_s)} alone"
        figures += [
            Figure("Price", dollars(main.usd), "per problem"),
            Figure("First visible token", _seconds(main.first_visible_token_s), alone),
        ]
    if not result.fits:
        return f"Does not fit: {_subject(result)}", figures
    chains = f"{counted(result.samples or 1, 'chain')} of {result.output_tokens:,} tokens"
    if main.fits:
        price = f"{dollars(main.usd)} and " * (main.usd is not None)
        return f"{_subject(result)}: {price}{_seconds(main.e2e_s)} for {chains}", figures
    ratio = number(main.eflops / main.flops)
    return f"{_subject(result)}: for {chains}, eFLOPs are {ratio} times FLOPs", figures


def _frontier_lead(result: Reasoning) -> tuple[str, list[Figure]]:
    best = max(result.frontier, key=lambda point: (point.accuracy, -point.budget))
    if best.model is None:
        return "No problem can be answered within these budgets", []
    budget, unit = _amount(best.budget, result.cost), _COST_NAMES[str(result.cost)]
    strategy = _strategy_name(best.strategy, best.samples, best.length_cap_tokens)
    figures = [
        Figure("Best accuracy", f"{best.accuracy:.1%}", f"{best.model}, {strategy}"),
        Figure("Its budget", budget, f"{unit} per problem"),
        Figure("Problems", f"{result.graded[0].problems:,}", result.task or ""),
    ]
    proviso = ", given a perfect verifier" if best.strategy == "best-of-n" else ""
    within = _budget(best.budget, result)
    return f"{best.model} reaches {best.accuracy:.1%} within {within}{proviso}", figures


def _subject(result: Reasoning) -> str:
    return f"{result.model} on {result.hardware}" if result.hardware else str(result.model)


def _amount(value: float, cost: str | None) -> str:
    return dollars(value) if cost == "usd" else scientific(value)


def _budget(value: float, result: Reasoning) -> str:
    unit = "" if result.cost == "usd" else f" {_COST_NAMES[str(result.cost)]}"
    return f"{_amount(value, result.cost)}{unit} per problem"


def _seconds(value: float | None) -> str:
    return duration(value and value * 1e3)


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"{low:.0%} to {high:.0%}"


def _strategy_name(strategy: str | None, samples: int | None, cap: int | None) -> str:
    names = {"best-of-n": f"best of {samples or 'N'}", "majority-vote": f"vote of {samples or 'N'}"}
    return names.get(strategy or "", strategy or "") + (f", cap {cap:,}" if cap else "")


def _strategies(result: Reasoning) -> list[ViewPart]:
    def when(tokens: int | None) -> str:
        if tokens is None:
            return "never"
        return "from the first token" if tokens == 1 else f"at {tokens:,} output tokens"

    overtaking = (
        f"Attention overtakes the parameters {when(result.attention_overtakes_in_eflops_tokens)} in eFLOPs, "
        f"and {when(result.attention_overtakes_in_flops_tokens)} in FLOPs."
    )
    lengths = lengths_text(result.input_tokens, result.output_tokens or 0)
    of = f" of {_subject(result)}" if result.graded else ""  # otherwise the headline names it
    title = f"Costs per problem{of}, with {lengths}"
    legend = {
        each.strategy: each.description + f"; limited by {bottleneck_name(each.bottleneck)}" * bool(each.fits)
        for each in result.strategies
    }
    several = len(result.strategies) > 1
    return [
        PageOnly(lambda: [_comparison_chart(result)] if several else []),
        Table(_strategy_rows(result), title=title, note=_TIMES_NOTE * bool(result.hardware) + overtaking),
        Facts(legend if several else legend | {"More": _MORE}),
    ]


def _strategy_rows(result: Reasoning) -> list[list[str]]:
    """A column for each strategy."""
    counts: dict[str, Callable[[StrategyCost], str]] = {
        "": lambda each: each.strategy,
        "Tokens": lambda each: f"{each.generated_tokens:,}",
        "FLOPs": lambda each: scientific(each.flops),
        "eFLOPs": lambda each: scientific(each.eflops),
        "KV read": lambda each: format_bytes(each.kv_read_bytes),
        "Peak KV": lambda each: format_bytes(each.peak_kv_bytes),
    }
    real: list[tuple[str, Callable[[StrategyCost], str]]] = [
        ("Price", lambda each: dollars(each.usd)),
        ("Energy", lambda each: UNKNOWN if each.energy_j is None else format_si(each.energy_j, "J")),
        ("Device time", lambda each: _seconds(each.device_s)),
        ("First visible", lambda each: _seconds(each.first_visible_token_s)),
        ("  if alone", lambda each: _seconds(each.alone_first_visible_token_s)),
        ("End to end", lambda each: _seconds(each.e2e_s)),
        ("  if alone", lambda each: _seconds(each.alone_e2e_s)),
        ("Batch", lambda each: number(each.running_sequences)),
        ("Devices", lambda each: f"{each.devices:,}"),
    ]
    rows = [[label, *map(shown, result.strategies)] for label, shown in counts.items()]
    for label, shown in real if result.hardware else ():
        rows.append([label, *(shown(each) if each.fits else "does not fit" for each in result.strategies)])
    return rows


def _comparison_chart(result: Reasoning) -> Chart:
    chain, *others = result.strategies
    traces = []
    for place, (key, name) in enumerate(_COST_NAMES.items()):
        if whole := getattr(chain, key):
            ratios = [getattr(each, key) and getattr(each, key) / whole for each in others]
            traces.append(charts.bars(name, ratios, place, map(times, ratios)))
    layout = charts.layout(
        charts.axis("Cost per problem (times that of one chain)"),
        charts.name_axis([each.strategy for each in others]),
        height=130 + 18 * (len(traces) + 1) * len(others),
    )
    traces.append(charts.guide("", [1, 1], [-1, len(others)]))
    return Chart("Costs side by side", traces, layout, "The dashed line is one chain.")


def _frontier(result: Reasoning) -> list[ViewPart]:
    task = f" of {result.task}" if result.task else ""
    title = (
        f"Accuracy for a budget in {_COST_NAMES[str(result.cost)]} per problem: "
        f"{counted(result.graded[0].problems, 'problem')}{task}, {result.policy} policy"
    )
    rows = [
        (
            _amount(point.budget, result.cost),
            point.model or "none",
            _strategy_name(point.strategy, point.samples, point.length_cap_tokens),
            f"{point.accuracy:.1%}",
            _interval(point.accuracy_low, point.accuracy_high),
            share(point.answered_share),
            "" if point.win_share is None else share(point.win_share),
        )
        for point in result.frontier
    ]
    header = ("budget", "model", "strategy", "accuracy", "95% interval", "answered", "wins")
    changes = [
        f"{each.after} takes over from {each.before} between {_amount(each.last_budget, result.cost)} "
        f"and {_amount(each.budget, result.cost)}."
        for each in result.winner_changes
    ]
    table = Table([header, *rows], "><<>", title, _FRONTIER_NOTE)
    return [PageOnly(lambda: [_frontier_chart(result)]), table, Facts({"Winner": changes})]


def _models(result: Reasoning) -> Table:
    """A column for each model. Not every model has every row, so a row's key starts with its rank."""
    cells = defaultdict[tuple[int, float, str], dict[str, str]](dict)
    for graded in result.graded:
        model = graded.model
        cells[0, 0, "Mean tokens"][model] = f"{graded.mean_output_tokens:,.0f}"
        for size, accuracy in graded.pass_at_k.items():
            cells[1, int(size), f"pass@{size}"][model] = f"{accuracy:.1%}"
        cells[2, 0, "Saturates at"][model] = f"{graded.saturation_samples or 'not yet'}"
        if graded.majority_vote is not None:
            cells[3, math.inf, "Vote of all"][model] = f"{graded.majority_vote:.1%}"
        for each in graded.accuracies:
            cap = each.length_cap_tokens
            if each.strategy == "majority-vote" and each.samples > 2 and not cap:
                cells[3, each.samples, f"Vote of {each.samples}"][model] = f"{each.accuracy:.1%}"
            if each.samples == 1 and cap:
                cells[4, cap, f"Cap {cap:,}"][model] = f"{each.accuracy:.1%}"
    names = [graded.model for graded in result.graded]
    rows = [(key[-1], *(cells[key].get(name, "") for name in names)) for key in sorted(cells)]
    return Table([("", *names), *rows], note=_MODELS_NOTE)


def _frontier_chart(result: Reasoning) -> Chart:
    points = sorted(result.frontier, key=lambda point: point.budget)
    budgets = [point.budget for point in points]
    lows, highs = (
        _percents([getattr(each, key) for each in points]) for key in ("accuracy_low", "accuracy_high")
    )
    traces = []
    if None not in lows:
        gray = {"fillcolor": charts.GRAY}
        traces.append(charts.shaded("95% interval of the best", (budgets, lows), (budgets, highs)) | gray)
    for place, name in enumerate(each.model for each in result.graded):
        accuracies = [point.accuracy_by_model[name] for point in points]
        hovers = [
            f"{name}\n{each:.1%} within {_budget(budget, result)}"
            for budget, each in zip(budgets, accuracies, strict=True)
        ]
        traces.append(_curve(name, budgets, accuracies, place, hovers))
    return Chart("Accuracy against budget", traces, _layout("Budget", budgets, result))


def _models_chart(result: Reasoning) -> Chart:
    traces, costs = [], []
    for place, graded in enumerate(result.graded):
        for left_out, dash in (("majority-vote", "solid"), ("best-of-n", "dot")):
            shown = [e for e in graded.accuracies if e.strategy != left_out and not e.length_cap_tokens]
            if dash == "dot" and len(shown) == 1:
                continue
            spent = [getattr(each, str(result.cost)) for each in shown]
            hovers = [
                f"{graded.model}, {_strategy_name(each.strategy, each.samples, None)}\n"
                f"{each.accuracy:.1%} {_interval(each.accuracy_low, each.accuracy_high)}"
                for each in shown
            ]
            curve = _curve(graded.model, spent, [each.accuracy for each in shown], place, hovers, dash)
            traces.append(curve | {"showlegend": dash == "solid", "legendgroup": str(place)})
            costs += spent
    caption = "Solid lines are best of N, and dotted ones a majority vote. No budget applies."
    return Chart("Accuracy against mean cost", traces, _layout("Mean cost", costs, result), caption)


def _curve(
    name: str, x: charts.Numbers, y: Sequence[float], place: int, hovers: list[str], dash: str = "solid"
) -> charts.Json:
    line = {"color": charts.color(place), "dash": dash}
    return charts.markers(name, x, _percents(y), place, hovers, 6, mode="lines+markers", line=line)


def _percents(shares: Sequence[float | None]) -> list[float | None]:
    return [each and 100 * each for each in shares]


def _layout(name: str, costs: charts.Numbers, result: Reasoning) -> charts.Json:
    x = charts.log_axis(f"{name} per problem ({_COST_NAMES[str(result.cost)]})", costs)
    if result.cost != "usd":
        x["ticktext"] = [scientific(tick) for tick in x["tickvals"]]
    return charts.layout(x, charts.axis("Accuracy (%)"), showlegend=True)
