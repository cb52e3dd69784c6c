"""The view of `plan`."""

from collections.abc import Sequence

from tokenroof.planning.result import FrontierPoint, Plan, Plans
from tokenroof.report import plans as words
from tokenroof.report.numbers import counted, dollars, duration, number
from tokenroof.report.origins import call_behind
from tokenroof.report.views import charts
from tokenroof.report.views.deployments import cost_notes
from tokenroof.report.views.load_curves import PRICE, USER_SPEED
from tokenroof.report.views.parts import Action, Chart, Command, Figure, Section, Table, View

# The field that each objective ranks by, with its axis.
_RANKED_BY = {
    "cost": ("usd_per_hour", "Price (USD an hour)"),
    "devices": ("devices", "Size (devices)"),
    "energy": ("power_kw", "Power (kW)"),
    "carbon": ("operational_gco2e_per_hour", "Carbon to run (gCO2e an hour)"),
    "traffic": ("requests_per_s", "Traffic (requests/s)"),
}


def view(result: Plans) -> View:
    best = result.plans[0] if result.plans else result.nearest_miss
    labelled = {str(place): plan for place, plan in enumerate(result.plans, 1)}
    drawn = [_ranking(labelled, result.objective)] if labelled else []
    if result.frontier:
        drawn.append(_frontier(result.frontier, labelled))
    pools = [pool for plan in result.plans[:1] for pool in plan.pools]
    commands = [
        Command(words.replicas_of(pool), pool.launch_command) for pool in pools if pool.launch_command
    ]
    budget = words.power_budget(result.power_budget) if result.power_budget else []
    details = [_details(f"#{label}: ", plan, result.objective) for label, plan in labelled.items()]
    if best and not labelled:
        details = [_details("", best, result.objective)]
    sections = [
        Section(
            "Plans, best first" if labelled else "The nearest miss" if best else "The search",
            [words.search(result), *details],
        ),
        Section("The choices", drawn),
        Section("How to start the best plan", commands),
        Section("Power budget", [f"{text[0].upper()}{text[1:]}." for text in budget if text]),
    ]
    return View(
        words.headline(result),
        _figures(best, result) if best else [],
        sections,
        [*result.warnings, *cost_notes(result.price_note)],
    )


def _details(label: str, plan: Plan, objective: str) -> Table:
    rows = [(label + words.plan_title(plan),), *zip(words.plan_details(plan, objective))]
    return Table(rows, [Action("Check in Simulate", plan.scenario, "simulate")])


def _figures(plan: Plan, result: Plans) -> list[Figure]:
    call = call_behind(result)
    figures = [
        Figure("Devices" if result.fits else "Nearest miss", f"{plan.devices:,}", words.devices_of(plan)),
        Figure("An hour", dollars(plan.usd_per_hour), number(plan.requests_per_s, "requests/s")),
    ]
    for name, option in (("TTFT", "ttft_ms"), ("TPOT", "tpot_ms")):
        limit = getattr(call.question, option) if call else None
        if (value := getattr(plan, option)) is not None:
            note = f"the limit is {duration(limit)}" if limit else ""
            figures.append(Figure(f"{name}, p{result.percentile:g}", duration(value), note))
    return [*figures, Figure("A million output tokens", dollars(plan.usd_per_million_output_tokens))]


def _ranking(plans: dict[str, Plan], objective: str) -> Chart:
    field, title = _RANKED_BY[objective]
    if objective == "carbon" and all(plan.gco2e_per_hour for plan in plans.values()):
        field, title = "gco2e_per_hour", "Carbon (gCO2e an hour)"
    values = [getattr(plan, field) for plan in plans.values()]
    names = [
        f"#{label}: {' + '.join(dict.fromkeys(pool.hardware for pool in plan.pools))}"
        for label, plan in plans.items()
    ]
    texts = [f"{value:,}" if isinstance(value, int) else number(value) for value in values]
    return Chart(
        "Plans that meet the limits",
        [charts.bars(objective, values, texts=texts)],
        charts.bar_layout(title, names),
    )


def _frontier(points: Sequence[FrontierPoint], plans: dict[str, Plan]) -> Chart:
    def coordinates(some: Sequence[FrontierPoint]) -> tuple[list[float], list[float]]:
        return [each.tok_s_per_user for each in some], [each.usd_per_million_output_tokens for each in some]

    speeds, prices = coordinates(points)
    traces = [charts.guide("", speeds, prices, "solid")]
    for place, hardware in enumerate(dict.fromkeys(point.hardware for point in points)):
        own = [point for point in points if point.hardware == hardware]
        traces.append(charts.markers(hardware, *coordinates(own), place, map(_hover, own)))
    caption = "For one replica kept busy, by the estimate: no other is both faster and cheaper."
    best = plans.get("1")
    if best and best.tpot_ms and (price := best.usd_per_million_output_tokens):
        traces.append(charts.highlight("best plan", 1e3 / best.tpot_ms, price, words.plan_title(best)))
        speeds, prices = [*speeds, 1e3 / best.tpot_ms], [*prices, price]
        caption += " The plan is drawn at its percentile, and also pays for the time that it stands idle."
    axes = charts.log_axis(USER_SPEED, speeds), charts.log_axis(PRICE, prices)
    return Chart(
        "The frontier of speed against price", traces, charts.layout(*axes, 400, showlegend=True), caption
    )


def _hover(point: FrontierPoint) -> str:
    return (
        f"{words.replica_at(point)}\n{counted(point.concurrency, 'user')} at "
        f"{number(point.tok_s_per_user, 'tokens/s')}\n"
        f"{dollars(point.usd_per_million_output_tokens)} a million out"
    )
