"""The view of `reason`."""

from collections.abc import Sequence

from tokenroof.reasoning.result import Reasoning
from tokenroof.report import reasoning_wording as wording
from tokenroof.report.numbers import counted, dollars, number
from tokenroof.report.views import charts
from tokenroof.report.views.deployments import cost_notes
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View

Parts = list[str | Table | Chart]

_COMPARED = {"flops": "FLOPs", "eflops": "eFLOPs", "usd": "dollars", "energy_j": "joules", "e2e_s": "seconds"}


def view(result: Reasoning) -> View:
    sections = []
    if result.graded:
        sections += [Section("Accuracy for a budget", _frontier(result)), Section("Models", _models(result))]
    if result.strategies:
        sections.append(Section("Strategies", _strategies(result)))
    notes = [f"A byte read counts as {number(result.ridge_flops_per_byte)} eFLOPs."]
    if result.hardware:
        notes += [f"The replica runs {wording.load(result)}.", *cost_notes(result.price_note)]
    headline, figures = _frontier_lead(result) if result.graded else _strategy_lead(result)
    return View(headline, figures, sections, [*result.warnings, *notes])


def _strategy_lead(result: Reasoning) -> tuple[str, list[Figure]]:
    """Of the strategy that `flops` and `eflops` are about."""
    main = result.strategies[(result.samples or 1) > 1]
    figures = [
        Figure("FLOPs", wording.amount(main.flops), "parameters only"),
        Figure("eFLOPs", wording.amount(main.eflops), "with attention and its reads"),
    ]
    if main.fits:
        alone = f"{wording.seconds(main.alone_first_visible_token_s)} alone"
        figures += [
            Figure("Price", dollars(main.usd), "a problem"),
            Figure("First visible token", wording.seconds(main.first_visible_token_s), alone),
        ]
    if not result.fits:
        return f"Does not fit: {wording.subject(result)}", figures
    chains = f"{counted(result.samples or 1, 'chain')} of {result.output_tokens:,} tokens"
    if main.fits:
        price = f"{dollars(main.usd)} and " * (main.usd is not None)
        return f"{wording.subject(result)}: {price}{wording.seconds(main.e2e_s)} for {chains}", figures
    ratio = number(main.eflops / main.flops)
    return f"{wording.subject(result)}: for {chains}, eFLOPs are {ratio} times FLOPs", figures


def _frontier_lead(result: Reasoning) -> tuple[str, list[Figure]]:
    best = max(result.frontier, key=lambda point: (point.accuracy, -point.budget))
    if best.model is None:
        return "No problem can be answered within these budgets", []
    budget, unit = wording.amount(best.budget, result.cost), wording.COST_NAMES[str(result.cost)]
    strategy = wording.strategy_name(best.strategy, best.samples, best.length_cap_tokens)
    figures = [
        Figure("Best accuracy", wording.percent(best.accuracy), f"{best.model}, {strategy}"),
        Figure("Its budget", budget, f"{unit} a problem"),
        Figure("Problems", f"{result.graded[0].problems:,}", result.task or ""),
    ]
    proviso = ", given a perfect verifier" if best.strategy == "best-of-n" else ""
    within = wording.budget(best.budget, result)
    return f"{best.model} reaches {best.accuracy:.1%} within {within}{proviso}", figures


def _strategies(result: Reasoning) -> Parts:
    legend = Table([("strategy", "what it does"), *((e.strategy, e.description) for e in result.strategies)])
    chart: Parts = [_comparison_chart(result)] if len(result.strategies) > 1 else []
    costs = Table(wording.strategy_rows(result))
    return [f"{wording.lengths(result)}.", *chart, costs, wording.overtaking(result), legend]


def _comparison_chart(result: Reasoning) -> Chart:
    chain, *others = result.strategies
    traces = []
    for place, (key, name) in enumerate(_COMPARED.items()):
        if whole := getattr(chain, key):
            times = [getattr(each, key) and getattr(each, key) / whole for each in others]
            texts = [f"{number(each)}x" if each else "" for each in times]
            traces.append(charts.bars(name, times, place, texts))
    layout = charts.layout(
        charts.axis("Cost of a problem (times that of one chain)"),
        charts.name_axis([each.strategy for each in others]),
        height=130 + 18 * (len(traces) + 1) * len(others),
    )
    traces.append(charts.guide("", [1, 1], [-1, len(others)]))
    return Chart("Costs side by side", traces, layout, "The dashed line is one chain.")


def _frontier(result: Reasoning) -> Parts:
    points = sorted(result.frontier, key=lambda point: point.budget)
    budgets = [point.budget for point in points]
    lows, highs = (
        _percents([getattr(each, key) for each in points]) for key in ("accuracy_low", "accuracy_high")
    )
    traces = []
    if None not in lows:
        grey = {"fillcolor": charts.GREY}
        traces.append(charts.band("95% interval of the best", (budgets, lows), (budgets, highs)) | grey)
    for place, name in enumerate(each.model for each in result.graded):
        accuracies = [point.accuracy_by_model[name] for point in points]
        hovers = [
            f"{name}\n{each:.1%} within {wording.budget(budget, result)}"
            for budget, each in zip(budgets, accuracies, strict=True)
        ]
        traces.append(_curve(name, budgets, accuracies, place, hovers))
    chart = Chart("Accuracy against budget", traces, _layout("Budget", budgets, result), wording.FRONTIER_KEY)
    changes = [f"{sentence}." for sentence in wording.winner_sentences(result)]
    table = Table(wording.frontier_rows(result))
    return [f"{wording.frontier_title(result)}.", chart, *([" ".join(changes)] if changes else []), table]


def _models(result: Reasoning) -> Parts:
    traces, costs = [], []
    for place, graded in enumerate(result.graded):
        for left_out, dash in (("majority-vote", "solid"), ("best-of-n", "dot")):
            shown = [e for e in graded.accuracies if e.strategy != left_out and not e.length_cap_tokens]
            if dash == "dot" and len(shown) == 1:
                continue
            spent = [getattr(each, str(result.cost)) for each in shown]
            hovers = [
                f"{graded.model}, {wording.strategy_name(each.strategy, each.samples, None)}\n"
                f"{each.accuracy:.1%} {wording.interval(each.accuracy_low, each.accuracy_high)}"
                for each in shown
            ]
            curve = _curve(graded.model, spent, [each.accuracy for each in shown], place, hovers, dash)
            traces.append(curve | {"showlegend": dash == "solid", "legendgroup": str(place)})
            costs += spent
    caption = "Solid lines are best of N, and dotted ones a majority vote. No budget applies."
    chart = Chart("Accuracy against mean cost", traces, _layout("Mean cost", costs, result), caption)
    return [chart, Table(wording.graded_rows(result)), wording.GRADED_KEY]


def _curve(
    name: str, x: charts.Numbers, y: Sequence[float], place: int, hovers: list[str], dash: str = "solid"
) -> charts.Json:
    line = {"color": charts.colour(place), "dash": dash}
    return charts.markers(name, x, _percents(y), place, hovers, 6, mode="lines+markers", line=line)


def _percents(shares: Sequence[float | None]) -> list[float | None]:
    return [each and 100 * each for each in shares]


def _layout(name: str, costs: charts.Numbers, result: Reasoning) -> charts.Json:
    x = charts.log_axis(f"{name} of a problem ({wording.COST_NAMES[str(result.cost)]})", costs)
    if result.cost != "usd":
        x["ticktext"] = [wording.amount(tick) for tick in x["tickvals"]]
    return charts.layout(x, charts.axis("Accuracy (%)"), showlegend=True)
