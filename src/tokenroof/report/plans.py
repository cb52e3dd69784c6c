"""The report of `plan`: what to rent, why, and how to start it."""

from collections.abc import Sequence

from tokenroof.base.arrays import thinned
from tokenroof.planning.power_budgets import PowerBudget
from tokenroof.planning.result import FrontierPoint, Plan, PlannedPool, Plans
from tokenroof.report.deployments import decoding_parts, hardware_of, several_tiers, sharding_parts
from tokenroof.report.layout import BLANK, Lines, heading, labelled, prose, table, warnings
from tokenroof.report.numbers import counted, dollars, duration, number, share

_MOST_FRONTIER_POINTS = 6
_PLAN_INDENT = 4


def lines(result: Plans, width: int) -> Lines:
    yield from prose(headline(result), width, "bold" if result.plans else "bold red")
    yield from prose(search(result), width)
    for place, plan in enumerate(result.plans, 1):
        yield BLANK
        yield from _plan(f"{place}.", plan, result.objective, width)
    if result.nearest_miss:
        yield from (BLANK, heading("The nearest miss"))
        yield from _plan("", result.nearest_miss, result.objective, width)
    if result.plans:
        yield from _launch(result.plans[0].pools)
    if result.power_budget:
        yield BLANK
        yield from labelled("Power", *power_budget(result.power_budget), width=width)
    if result.frontier:
        yield from (BLANK, heading("Speed against price, for one replica kept busy"))
        yield from _frontier(result.frontier)
    if result.price_note or result.warnings:
        yield BLANK
    yield from labelled("Prices", result.price_note or "", width=width)
    yield from warnings(result.warnings, width)


def headline(result: Plans) -> str:
    if not result.plans:
        return f"No plan meets the limits for {result.model}"
    best = result.plans[0]
    price = "" if best.usd_per_hour is None else f" for {dollars(best.usd_per_hour)} an hour"
    return f"{result.model} on {devices_of(best)}: {number(best.requests_per_s, 'requests/s')}{price}"


def search(result: Plans) -> str:
    return (
        f"Objective: {result.objective}. Of {counted(result.designs_estimated, 'design')}, "
        f"{result.designs_simulated:,} simulated. Latencies are at p{result.percentile:g}."
    )


def devices_of(plan: Plan) -> str:
    counts = dict.fromkeys((pool.hardware for pool in plan.pools), 0)
    for pool in plan.pools:
        counts[pool.hardware] += pool.replicas * pool.tp * pool.pp
    return " and ".join(f"{count:,} x {hardware}" for hardware, count in counts.items())


def _plan(label: str, plan: Plan, objective: str, width: int) -> Lines:
    yield from prose(f"{label:<{_PLAN_INDENT}}{plan_title(plan)}", width, "bold")
    yield from labelled("", *plan_details(plan, objective), width=width, indent=_PLAN_INDENT)


def plan_title(plan: Plan) -> str:
    title = [devices_of(plan), plan.kind]
    if plan.usd_per_hour is not None:
        title.append(f"{dollars(plan.usd_per_hour)} an hour")
    return ", ".join(title)


def plan_details(plan: Plan, objective: str) -> list[str]:
    saving = plan.saving_over_single_type
    mixing = ""
    if saving is not None and saving > 0:
        mixing = f"Mixing devices saves {share(saving)} over the best single type."
    pools = (text for pool in plan.pools for text in (_pool(pool), *several_tiers(pool.placement)))
    texts = (plan.why, mixing, _figures(plan, objective), *pools)
    return list(filter(None, texts))


def _figures(plan: Plan, objective: str) -> str:
    carbon = plan.gco2e_per_hour or plan.operational_gco2e_per_hour
    figures = (
        (plan.ttft_ms, f"TTFT {duration(plan.ttft_ms)}"),
        (plan.tpot_ms, f"TPOT {duration(plan.tpot_ms)}"),
        (objective == "traffic", number(plan.requests_per_s, "requests/s")),
        (plan.usd_per_million_output_tokens, f"{dollars(plan.usd_per_million_output_tokens)} a million out"),
        (plan.power_kw, number(plan.power_kw, "kW")),
        (carbon, number(carbon, "gCO2e/h")),
    )
    return ", ".join(text for known, text in figures if known)


def _pool(pool: PlannedPool) -> str:
    parts = [
        *sharding_parts(pool),
        f"{pool.weight_dtype} weights",
        f"{pool.kv_dtype} KV",
        *decoding_parts(pool),
        f"batch {pool.max_num_seqs:,}",
    ]
    return f"{replicas_of(pool)}: {', '.join(parts)}"


def replicas_of(pool: PlannedPool) -> str:
    noun = "replica" if pool.role == "both" else f"{pool.role} replica"
    return f"{counted(pool.replicas, noun)} on {hardware_of(pool)}"


def _launch(pools: Sequence[PlannedPool]) -> Lines:
    """A command is never wrapped, so that it can be pasted."""
    for pool in pools:
        if pool.launch_command:
            yield from (BLANK, heading(f"Start {replicas_of(pool)}"), heading(pool.launch_command, "cyan"))


def power_budget(budget: PowerBudget) -> list[str]:
    latencies = {
        "TTFT": (budget.ttft_ms, budget.capped_ttft_ms),
        "TPOT": (budget.tpot_ms, budget.capped_tpot_ms),
    }
    slowing = ", ".join(
        f"{name} from {duration(free)} to {duration(capped)}"
        for name, (free, capped) in latencies.items()
        if free
    )
    return [
        f"{number(budget.budget_kw, 'kW')} holds {counted(budget.replicas_at_tdp, 'replica')} at TDP, and "
        f"{budget.replicas_with_capping:,} with capping, which peak at {number(budget.peak_kw, 'kW')}",
        f"low priority is capped {share(budget.low_priority_capped_share)} of the time, "
        f"and all {share(budget.all_capped_share)}",
        f"the cap of {number(budget.cap_w, 'W')} takes {slowing}" if slowing else "",
    ]


def replica_at(point: FrontierPoint) -> str:
    return ", ".join([point.hardware, *sharding_parts(point), point.weight_dtype])


def _frontier(points: Sequence[FrontierPoint]) -> Lines:
    rows = [
        (
            number(point.tok_s_per_user),
            dollars(point.usd_per_million_output_tokens),
            f"{point.concurrency:,}",
            replica_at(point),
        )
        for point in thinned(points, _MOST_FRONTIER_POINTS)
    ]
    return table([("tok/s a user", "a million out", "users", "replica"), *rows], ">>><")
