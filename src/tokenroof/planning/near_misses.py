"""How near a fleet can come to limits that none meets."""

import math
from collections.abc import Sequence

import numpy as np

from tokenroof.planning.designs import FleetDesign, Group
from tokenroof.planning.goal import Goal
from tokenroof.planning.replica_configs import batch_limits
from tokenroof.planning.replica_counts import Order, largest, score
from tokenroof.planning.trials import Trial, TrialRunner
from tokenroof.scenario.parsers import MOST_REPLICAS

_TRIED = 3  # of each kind of promise
_LIGHT_LOAD = 0.3  # of what a replica could carry
_NEGLIGIBLE = 1.02  # a gain in latency that is not worth twice the replicas


def by_distance(question: Goal, trials: Sequence[Trial]) -> list[Trial]:
    """The nearest first. An overloaded fleet's latency grows with the run, so its throughput counts."""

    def distance(trial: Trial) -> tuple[float, ...]:
        over_budget = trial.design.exceeded(question, trial.counts, trial.watts) is not None
        missed = trial.load / (trial.requests_per_s or 1e-9) if trial.overloaded else _missed(question, trial)
        return trial.rejected, over_budget, trial.overloaded, missed, score(question, trial)

    return sorted(trials, key=distance)


def most_promising(question: Goal, groups: Sequence[Group]) -> list[Order]:
    """The shapes that are quickest for a lone request, and those of which the budget buys the most."""
    most = {id(group): _most_replicas(question, FleetDesign((group,))) for group in groups}
    within = [group for group in groups if most[id(group)]]
    picks = sorted(groups, key=lambda group: group.shape.devices)[:1]
    if within:
        quickest = sorted(within, key=lambda group: (group.carrying.miss, group.shape.devices))
        picks = quickest[:_TRIED]
        picks += (
            quickest[0]._replace(shape=shape)
            for shape in list(batch_limits(question, quickest[0].shape, quickest[0].carrying))[1:]
            if shape.memory.sequences_per_rank(question.longest_context) >= 1
        )
    if any(most[id(group)] < MOST_REPLICAS for group in within):
        loaded = sorted(within, key=lambda group: _miss_under_load(question, group, most[id(group)]))
        picks += [group for group in loaded[:_TRIED] if not any(group is each for each in picks)]
    return [Order(question, FleetDesign((group,)), math.inf) for group in picks]


def at_its_best(order: Order) -> Trial:
    """From a light load, replicas are doubled while that helps and the budget allows."""
    question, design, _ = order
    light = 1.0 if question.closed else design.groups[0].carrying.rate * _LIGHT_LOAD
    most, load, bench = max(1, _most_replicas(question, design)), question.load, TrialRunner(question, design)
    trial = bench.trial((min(most, math.ceil(load / light)) if load else most,), load or light)
    while load and trial.counts[0] < most and not trial.rejected:
        larger = bench.trial((min(most, 2 * trial.counts[0]),), load)
        if not trial.overloaded and _missed(question, larger) * _NEGLIGIBLE > _missed(question, trial):
            break
        trial = larger
    return trial


def _missed(question: Goal, trial: Trial) -> float:
    """Each latency over its limit, multiplied together. One that is within its limit counts as 1."""
    ratios = (np.nan_to_num(trial.latencies[name]) / limit for name, limit in question.limits.items())
    return math.prod(max(float(ratio), 1.0) for ratio in ratios)


def _most_replicas(question: Goal, design: FleetDesign) -> int:
    return largest(lambda count: not design.exceeded(question, (count,)), MOST_REPLICAS)


def _miss_under_load(question: Goal, group: Group, replicas: int) -> tuple[float, float]:
    """By the estimate: each replica's load over its capacity if that is above 1, and then its latencies."""
    curve = group.shape.curve(question.lengths()[0])
    loads = np.maximum.accumulate(curve["batch" if question.closed else "rate"])
    each = (question.load or 0.0) / replicas
    ratios = (
        np.interp(each, loads, np.nan_to_num(curve[name])) / limit for name, limit in question.limits.items()
    )
    return max(each / float(loads[-1]), 1.0), math.prod(max(float(ratio), 1.0) for ratio in ratios)
