"""The shardings and memory settings to try where a scenario leaves them open."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.cost.deployment import Deployment
from tokenroof.cost.memory import MemoryBudget, memory_budget
from tokenroof.cost.parallelism import Sharding, check_sharding, most_devices, possible_tp
from tokenroof.scenario.scenario import Scenario

RAISED_UTILIZATIONS = (0.95, 0.98)

_COMMON_TP = 16
_PIPELINE_DEPTHS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 128)


@dataclass(frozen=True)
class Candidate:
    memory: MemoryBudget
    warnings: tuple[str, ...]  # the choices that were made for the user


def candidates(
    scenario: Scenario, deployment: Deployment, may_raise_utilization: bool
) -> Iterator[Candidate]:
    """Deployments to try in order, until one fits."""
    if scenario.tp is None:
        for sharding in _by_size(deployment, may_pipeline=scenario.pp is None):
            warning = f"tp is not given: {sharding} is the smallest that fits."
            yield Candidate(memory_budget(replace(deployment, sharding=sharding)), (warning,))
        return
    check_sharding(deployment.model, deployment.device, deployment.sharding)
    yield Candidate(memory_budget(deployment), ())
    if may_raise_utilization and scenario.gpu_memory_utilization is None:
        default = deployment.memory_utilization
        for raised in (each for each in RAISED_UTILIZATIONS if each > default):
            warning = f"It does not fit at gpu-memory-utilization {default}, which is raised to {raised}."
            yield Candidate(memory_budget(replace(deployment, memory_utilization=raised)), (warning,))


def _is_compact(deployment: Deployment) -> bool:
    """Whether it is one stage on no more devices than people commonly join by tensor parallelism."""
    scale_up = deployment.device.scale_up
    return deployment.sharding.pp == 1 and deployment.sharding.tp <= max(
        _COMMON_TP, (scale_up and scale_up.size) or 0
    )


def _by_size(deployment: Deployment, may_pipeline: bool) -> Iterator[Sharding]:
    """The compact shardings first, since a pipeline is slower; and then the rest by their devices.

    The count of devices never falls, so more load never gets fewer of them.
    """
    model, device, sharding = deployment.model, deployment.device, deployment.sharding
    sizes = possible_tp(model, device, sharding)
    if not sizes:
        check_sharding(model, device, replace(sharding, tp=math.lcm(sharding.ep, sharding.cp)))
    depths = {min(pp, len(model.layers)) for pp in _PIPELINE_DEPTHS} if may_pipeline else {sharding.pp}
    shardings = (replace(sharding, tp=tp, pp=pp) for tp in sizes for pp in depths)
    joined = (each for each in shardings if each.devices <= most_devices(device))
    ranked = (
        (not _is_compact(replace(deployment, sharding=each)), each.devices, each.pp, each) for each in joined
    )
    most = 0
    for _, devices, _, each in sorted(ranked, key=lambda entry: entry[:3]):
        if devices >= most:
            most = devices
            yield each


def smallest_for(
    options: Iterable[Candidate], longest: Values, requests: Values, typical: Values
) -> Iterator[tuple[Candidate, Values]]:
    """Candidates, each with the workloads that take it. The first that names a workload is its choice.

    That is the first which holds a request of the `longest` context, and all `requests` of the `typical`
    one. If none does, it is the one that holds the most. If none holds even one, it best shows why not.
    """
    tried: list[Candidate] = []
    most: Values = 0.0
    roomiest: Values = -1
    for place, candidate in enumerate(options):
        memory, deployment = candidate.memory, candidate.memory.deployment
        wanted = np.minimum(requests, (deployment.max_sequences or np.inf) * deployment.sharding.ranks)
        held = np.maximum(memory.sequences(typical), 1.0) * (memory.sequences_per_rank(longest) >= 1)
        yield candidate, held >= wanted
        roomiest, most = np.where(held > most, place, roomiest), np.maximum(held, most)
        tried.append(candidate)
    for place, candidate in enumerate(tried):
        warning = f"tp is not given: {candidate.memory.deployment.sharding} holds the most requests."
        yield replace(candidate, warnings=(warning,)), roomiest == place
    yield _nearest(tried), True


def first_where(
    options: Iterable[Candidate], holds: Callable[[MemoryBudget], Values]
) -> tuple[Candidate, bool]:
    """The first candidate for which it holds; or else the one that best shows why not, and False."""
    tried = []
    for candidate in options:
        if holds(candidate.memory):
            return candidate, True
        tried.append(candidate)
    return _nearest(tried), False


def _nearest(tried: Sequence[Candidate]) -> Candidate:
    """Of candidates that all fail, the first that holds the weights, or else the largest."""
    return next((each for each in tried if each.memory.holds_weights), tried[-1])


def pinned(scenario: Scenario, deployment: Deployment) -> Scenario:
    """With the choices that were made for it, which another load or device might make otherwise."""
    chosen = {
        "tp": deployment.sharding.tp,
        "pp": deployment.sharding.pp,
        "gpu_memory_utilization": deployment.memory_utilization,
    }
    return scenario.model_copy(update=chosen)
