"""One search, from a scenario to its plans."""

import math

from tokenroof.base.arrays import known
from tokenroof.base.workers import Advance, Workers
from tokenroof.deploy.library import Library
from tokenroof.deploy.summary import replica_settings, tier_uses
from tokenroof.deploy.warnings import price_note
from tokenroof.planning.designs import Group
from tokenroof.planning.device_choices import offer_of
from tokenroof.planning.explanations import check_trace_fills, plan_warnings, why, why_not
from tokenroof.planning.frontiers import frontier
from tokenroof.planning.goal import Goal, goal_of
from tokenroof.planning.launch_commands import launch_command
from tokenroof.planning.power_budgets import power_budget, power_warnings
from tokenroof.planning.replica_configs import ReplicaConfig
from tokenroof.planning.replica_counts import score
from tokenroof.planning.result import Plan, PlannedPool, Plans
from tokenroof.planning.search import PLANS, Search
from tokenroof.planning.trials import Trial
from tokenroof.scenario.parsers import MOST_REQUESTS, written
from tokenroof.scenario.scenario import Scenario


def plan(scenario: Scenario, library: Library, workers: Workers, progress: Advance | None = None) -> Plans:
    stored = library.model(scenario.model_copy(update={"weight_dtype": None}))
    stored_dtype = stored.weight_dtype
    question, shapes, warnings = offer_of(goal_of(scenario, library))
    search = Search(question, shapes, workers, progress or (lambda done, total: None))
    search.run()
    ranked = search.best()
    if ranked:
        check_trace_fills(question, ranked[0])
    plain = next((trial for trial in ranked if trial.design.kind == "aggregated"), None)
    miss = None if ranked else search.nearest_miss()
    shown = ranked[:PLANS] or ([miss] if miss else [])
    plans = [_plan(question, trial, ranked[0] if ranked else None, plain, stored_dtype) for trial in shown]

    budget = None
    if scenario.low_priority_share and plain:
        budget = power_budget(question, plain, scenario.low_priority_share)
        warnings += power_warnings(question, budget)
        if plain is not ranked[0]:
            warnings.append("The power budget is for the best aggregated plan.")
    if not shapes:
        warnings.append(
            "No sharding on these devices holds the model and its longest request; see `tokenroof fit`."
        )
    groups = [group for trial in shown for group in trial.design.groups]
    return Plans(
        model=stored.name,
        fits=bool(ranked),
        objective=question.objective,
        percentile=scenario.percentile,
        plans=plans if ranked else [],
        nearest_miss=plans[0] if miss else None,
        frontier=frontier(question, shapes),
        power_budget=budget,
        designs_estimated=search.designs,
        designs_simulated=len(search.rough),
        price_basis=scenario.price_basis,
        price_note=_price_note(question, groups[0].shape) if groups else None,
        warnings=list(dict.fromkeys([*warnings, *plan_warnings(question, shown, stored_dtype)])),
    )


def _plan(question: Goal, trial: Trial, best: Trial | None, plain: Trial | None, stored_dtype: str) -> Plan:
    design, footing = trial.design, trial.footing
    scenario = design.scenario(question, trial.counts, trial.load, min(trial.requests, MOST_REQUESTS))
    accepted = question.accepted
    # A steady fleet that keeps up serves what it is offered, which a run shows only up to chance.
    keeps_up = question.steady and not trial.overloaded
    rate = trial.load * float(accepted.mean()) if keeps_up else trial.requests_per_s
    mean_output = float(question.sample.output_tokens[accepted].sum() / max(accepted.sum(), 1))
    tokens_per_hour = rate * mean_output / design.groups[0].shape.site.paid_hours(1.0)
    saving = None
    if design.kind == "mixed" and plain:
        saving = 1 - score(question, trial) / score(question, plain)
    binding = None if best else _binding_limit(question, trial)
    return Plan(
        kind=design.kind,
        why=why(question, trial, best, plain) if best else why_not(question, trial, str(binding)),
        devices=footing.devices,
        usd_per_hour=known(footing.usd_per_hour),
        ttft_ms=known(trial.latencies["ttft_ms"]),
        tpot_ms=known(trial.latencies["tpot_ms"]),
        requests_per_s=rate,
        usd_per_million_output_tokens=known(footing.usd_per_hour * 1e6 / (tokens_per_hour or math.nan)),
        power_kw=known(footing.power_kw),
        provisioned_kw=known(footing.provisioned_kw),
        gco2e_per_hour=known(footing.operational_g_per_hour + footing.embodied_g_per_hour),
        operational_gco2e_per_hour=known(footing.operational_g_per_hour),
        saving_over_single_type=saving,
        binding_limit=binding,
        pools=[
            _pool(question, group, count, stored_dtype)
            for group, count in zip(design.groups, trial.counts, strict=True)
        ],
        scenario={written(name): value for name, value in scenario.given().items()},
    )


def _pool(question: Goal, group: Group, replicas: int, stored_dtype: str) -> PlannedPool:
    deployment = group.shape.memory.deployment
    full_batch = deployment.sampled_sequences * deployment.sharding.ranks
    return PlannedPool(
        **vars(replica_settings(deployment)),
        role=group.role,
        replicas=replicas,
        max_num_seqs=deployment.sampled_sequences,
        placement=tier_uses(group.shape.memory, full_batch, question.lengths()[0].context),
        launch_command=launch_command(
            question.scenario, deployment, group.role, stored_dtype, _context(question, group.shape)
        ),
    )


def _context(question: Goal, shape: ReplicaConfig) -> int:
    """Room above the longest request that was seen, where the model and the memory allow it."""
    longest, most = question.longest_context, shape.memory.deployment.model.max_context or math.inf
    rounded = min(2 ** math.ceil(math.log2(longest)), max(most, longest))
    roomy = question.scenario.max_model_len is None and shape.memory.sequences_per_rank(rounded) >= 1
    return int(rounded) if roomy else longest


def _binding_limit(question: Goal, trial: Trial) -> str:
    """A budget binds if it stopped the fleet from growing while requests still had to wait."""
    design = trial.design
    if passed := design.exceeded(question, trial.counts, trial.watts):
        return passed
    worst = max(trial.misses, key=trial.misses.__getitem__, default="")
    could_meet = all(group.carrying.miss <= 1 for group in design.groups)
    full = design.exceeded(question, (*trial.counts[:-1], trial.counts[-1] + 1))
    if trial.rejected:
        return "max_model_len"
    return full if full and (could_meet or trial.overloaded) else worst or "max_devices"


def _price_note(question: Goal, shape: ReplicaConfig) -> str:
    return price_note(question.scenario.updated(shape.options), shape.memory.deployment, shape.site)
