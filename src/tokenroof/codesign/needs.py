"""How much of a hardware resource a target needs, or that no amount is enough."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from tokenroof.codesign.points import Point, point_of
from tokenroof.codesign.resources import LATENCIES, figures_of, rescaled, resources_of
from tokenroof.codesign.result import Need
from tokenroof.codesign.targets import Target, require_known, targets_of
from tokenroof.deploy.deployments import deployment_of
from tokenroof.deploy.library import Library
from tokenroof.deploy.variants import with_chosen_settings
from tokenroof.scenario.scenario import Scenario

# A search moves in increments of 0.14%, up to 1,024 times either way. Higher is a better device.
_INCREMENTS_PER_DOUBLING = 512
_LAST_INCREMENT = 10 * _INCREMENTS_PER_DOUBLING
_STRIDE = 2 * _INCREMENTS_PER_DOUBLING

Probe = Callable[[int], Point]


def needs(scenario: Scenario, point: Point, library: Library) -> list[Need]:
    """The sharding and the memory utilization are held, or raising them would hide a small memory."""
    deployment = point.memory.deployment if point.metrics else deployment_of(scenario, library)
    scenario = with_chosen_settings(scenario, replace(deployment, sharding=point.sharding))
    if not point.metrics:
        return [_capacity_to_fit(scenario, _probe(scenario, "capacity", library))]
    probes = {resource: _probe(scenario, resource, library) for resource in _in_use(point)}
    found = []
    for target in targets_of(scenario):
        require_known(point.metrics[target.metric], target.option, deployment.device.name)
        found += [_need(target, resource, probe) for resource, probe in probes.items()]
    return found


def _in_use(point: Point) -> Iterator[str]:
    resources = resources_of(point.memory.deployment.device)
    return (each for each in resources if point.sharding.devices > 1 or not each.startswith("link_"))


def _factor(resource: str, increment: int) -> float:
    return float(2 ** ((-increment if resource in LATENCIES else increment) / _INCREMENTS_PER_DOUBLING))


def _probe(scenario: Scenario, resource: str, library: Library) -> Probe:
    return cache(
        lambda increment: point_of(
            scenario, library, rescaled(library.device(scenario), resource, _factor(resource, increment))
        )
    )


def _need(target: Target, resource: str, probe: Probe) -> Need:
    running = probe(0).metrics["running_requests"]

    def meets(increment: int) -> bool:
        metrics = probe(increment).metrics
        # A smaller memory would shorten steps by making requests wait, which meets no target.
        if not metrics or (resource == "capacity" and metrics["running_requests"] < running * (1 - 1e-9)):
            return False
        return bool(target.ratio(metrics[target.metric]) <= 1)

    increment = _least_increment(meets)
    point = probe(increment)
    return _need_at(
        target.metric, target.limit, resource, increment, meets(increment), point, point.known(target.metric)
    )


def _capacity_to_fit(scenario: Scenario, probe: Probe) -> Need:
    users = scenario.concurrency or 1

    def held(increment: int) -> float:
        return float(probe(increment).memory.sequences(scenario.longest_context))

    increment = _least_increment(lambda each: held(each) >= users)
    return _need_at(
        "max_concurrency",
        users,
        "capacity",
        increment,
        held(increment) >= users,
        probe(increment),
        held(increment),
    )


def _least_increment(meets: Callable[[int], bool]) -> int:
    """Moves away from the present device until the answer changes, and then bisects the last stride."""
    present = meets(0)
    stride = -_STRIDE if present else _STRIDE
    end = 0
    while abs(end) < _LAST_INCREMENT:
        start, end = end, end + stride
        if meets(end) != present:
            increments = range(min(start, end) + 1, max(start, end) + 1)
            return increments[bisect_left(increments, True, key=meets)]
    return end


def _need_at(
    target: str, limit: float, resource: str, increment: int, met: bool, point: Point, reached: float | None
) -> Need:
    bounded = met and increment > -_LAST_INCREMENT
    return Need(
        target=target,
        limit=limit,
        resource=resource,
        factor=_factor(resource, increment) if bounded else None,
        met=met,
        figures=figures_of(point.memory.deployment.device, resource) if bounded else {},
        reached=reached,
        bottleneck=point.bottleneck,
    )
