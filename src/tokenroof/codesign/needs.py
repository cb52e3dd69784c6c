"""Inverse questions: how much of a resource a target needs, or that no amount would do."""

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
from tokenroof.deploy.pools import pinned
from tokenroof.scenario.scenario import Scenario

# A search moves in notches of 0.14%, up to 1,024 times either way. A higher notch is a better device.
_NOTCHES_A_DOUBLING = 512
_LAST_NOTCH = 10 * _NOTCHES_A_DOUBLING
_STRIDE = 2 * _NOTCHES_A_DOUBLING

Probe = Callable[[int], Point]


def needs(scenario: Scenario, point: Point, library: Library) -> list[Need]:
    """At the point's sharding. The utilization is held, or a small memory would be excused by raising it."""
    deployment = point.memory.deployment if point.figures else deployment_of(scenario, library)
    scenario = pinned(scenario, replace(deployment, sharding=point.sharding))
    if not point.figures:
        return [_capacity_to_fit(scenario, _probe(scenario, "capacity", library))]
    probes = {resource: _probe(scenario, resource, library) for resource in _in_use(point)}
    found = []
    for target in targets_of(scenario):
        require_known(point.figures[target.figure], target.option, deployment.device.name)
        found += [_need(target, resource, probe) for resource, probe in probes.items()]
    return found


def _in_use(point: Point) -> Iterator[str]:
    resources = resources_of(point.memory.deployment.device)
    return (each for each in resources if point.sharding.devices > 1 or not each.startswith("link_"))


def _factor(resource: str, notch: int) -> float:
    return float(2 ** ((-notch if resource in LATENCIES else notch) / _NOTCHES_A_DOUBLING))


def _probe(scenario: Scenario, resource: str, library: Library) -> Probe:
    return cache(
        lambda notch: point_of(
            scenario, library, rescaled(library.device(scenario), resource, _factor(resource, notch))
        )
    )


def _need(target: Target, resource: str, probe: Probe) -> Need:
    running = probe(0).figures["running_requests"]

    def meets(notch: int) -> bool:
        figures = probe(notch).figures
        # A smaller memory would shorten steps by making requests wait, which meets no target.
        if not figures or (resource == "capacity" and figures["running_requests"] < running * (1 - 1e-9)):
            return False
        return bool(target.miss(figures[target.figure]) <= 1)

    notch = _least_notch(meets)
    point = probe(notch)
    return _answer(
        target.figure, target.limit, resource, notch, meets(notch), point, point.known(target.figure)
    )


def _capacity_to_fit(scenario: Scenario, probe: Probe) -> Need:
    users = scenario.concurrency or 1

    def held(notch: int) -> float:
        return float(probe(notch).memory.sequences(scenario.longest_context))

    notch = _least_notch(lambda each: held(each) >= users)
    return _answer(
        "max_concurrency", users, "capacity", notch, held(notch) >= users, probe(notch), held(notch)
    )


def _least_notch(meets: Callable[[int], bool]) -> int:
    """Walks away from the present device until the verdict turns, and bisects that stride."""
    present = meets(0)
    stride = -_STRIDE if present else _STRIDE
    end = 0
    while abs(end) < _LAST_NOTCH:
        start, end = end, end + stride
        if meets(end) != present:
            notches = range(min(start, end) + 1, max(start, end) + 1)
            return notches[bisect_left(notches, True, key=meets)]
    return end


def _answer(
    target: str, limit: float, resource: str, notch: int, met: bool, point: Point, reached: float | None
) -> Need:
    bounded = met and notch > -_LAST_NOTCH
    return Need(
        target=target,
        limit=limit,
        resource=resource,
        factor=_factor(resource, notch) if bounded else None,
        met=met,
        figures=figures_of(point.memory.deployment.device, resource) if bounded else {},
        reached=reached,
        bottleneck=point.bottleneck,
    )
