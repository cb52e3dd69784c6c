"""The sharding and the batch at which one side of a comparison does best."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.base.errors import InputError
from tokenroof.codesign.points import point_of
from tokenroof.codesign.targets import (
    budget_shares,
    replicas_within,
    require_known,
    targets_of,
    waiting_share,
)
from tokenroof.deploy.library import Library
from tokenroof.planning.replica_configs import ReplicaConfig, replica_configs
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.estimator import Evaluation, Points, answer

# Every batch up to about 80, and then steps of 1.3%.
_BATCHES = np.unique(np.rint(np.geomspace(1, 65536, 880)))
_TIE_DIGITS = 9

Rank = tuple[float, ...]  # the least is the best


def at_its_best(scenario: Scenario, library: Library) -> Scenario:
    """The best within the targets and the budget, or else the nearest to them. Given options stay."""
    point_of(scenario, library)  # which refuses what `estimate` would
    ranked = [
        each
        for shape in replica_configs(scenario, library, scenario.longest_context)
        for each in _ranked(scenario, shape, library)
    ]
    return min(ranked, key=lambda each: each[0])[1] if ranked else scenario


def _ranked(scenario: Scenario, shape: ReplicaConfig, library: Library) -> Iterator[tuple[Rank, Scenario]]:
    """The shape at its best batch."""
    scenario = scenario.updated(shape.options)
    batches = _batches(scenario, shape)
    points = Points.of(scenario).take(np.zeros(len(batches), dtype=np.intp))._replace(concurrency=batches)
    for outcome in answer(scenario, points, library):
        if isinstance(outcome, Evaluation):
            keys = np.broadcast_arrays(*_keys(scenario, outcome))
            best = np.lexsort(keys[::-1])[0]
            batch = int(outcome.concurrency[best])
            yield tuple(key[best] for key in keys), scenario.updated({"concurrency": batch})


def _batches(scenario: Scenario, shape: ReplicaConfig) -> Values:
    """Those whose caches fit whole, so that none counts on preemption being free."""
    if scenario.concurrency:
        return np.array([float(scenario.concurrency)])
    most = shape.memory.sequences(scenario.input_tokens + scenario.output_tokens)
    return np.unique(np.minimum(_BATCHES, max(most, 1.0)))


def _keys(scenario: Scenario, outcome: Evaluation) -> list[Values]:
    """What to minimise, in order: passing the budget, queueing, missing a target, and then the objective."""
    figures, deployment = outcome.figures, outcome.memory.deployment
    devices, hardware = deployment.sharding.devices, deployment.device.name
    shares = budget_shares(scenario, deployment, figures["usd_per_hour"])
    misses = []
    for target in targets_of(scenario):
        require_known(figures[target.figure], target.option, hardware)
        misses.append(target.miss(figures[target.figure]))
    waiting = waiting_share(figures["running_requests"], outcome.concurrency)
    # Where the price is unknown, any rent would rank them by the devices' time.
    usd = figures["usd_per_million_output_tokens"]
    cost = np.where(np.isnan(usd), devices / figures["output_tok_s"], usd)
    objective = {
        "cost": cost,
        "devices": devices,
        "energy": figures["energy_j_per_output_token"],
        "carbon": figures["gco2e_per_million_output_tokens"],
        "traffic": 1 / (figures["output_tok_s"] * (np.maximum(replicas_within(shares), 1) if shares else 1)),
    }[scenario.objective]
    if np.isnan(objective).any():
        lacking = "TDP" if deployment.device.tdp is None else "embodied carbon"
        raise InputError(
            f"the objective {scenario.objective} needs the {lacking} of {hardware}; state it in a hardware "
            "file, or choose another objective."
        )
    over_budget, missed = (reduce(np.maximum, each, 1.0) for each in (shares.values(), misses))
    ranks = (over_budget, np.exp(waiting), missed, objective, cost, devices)
    return [np.round(np.log(each), _TIE_DIGITS) for each in ranks]
