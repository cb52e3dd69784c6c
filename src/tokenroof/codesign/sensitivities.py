"""How far latency, throughput and cost move with each resource, at a fixed sharding."""

import math

from tokenroof.base.arrays import known
from tokenroof.codesign.points import Point, point_of
from tokenroof.codesign.resources import rescaled, resources_of
from tokenroof.codesign.result import Sensitivity
from tokenroof.deploy.library import Library
from tokenroof.deploy.variants import with_chosen_settings
from tokenroof.scenario.scenario import Scenario

_STEP = 1.01
_METRICS = {
    "ttft_percent": "ttft_ms",
    "tpot_percent": "tpot_ms",
    "throughput_percent": "output_tok_s",
    "cost_percent": "usd_per_million_output_tokens",
}


def sensitivities(scenario: Scenario, point: Point, library: Library) -> dict[str, Sensitivity]:
    """The token budget and the utilization are held, since their defaults jump with capacity."""
    deployment = point.memory.deployment
    scenario = with_chosen_settings(scenario, deployment).updated(
        {"max_num_batched_tokens": deployment.token_budget}
    )
    return {
        resource: _sensitivity(scenario, point, resource, library)
        for resource in resources_of(deployment.device)
    }


def _sensitivity(scenario: Scenario, point: Point, resource: str, library: Library) -> Sensitivity:
    def at(factor: float) -> Point:
        return point_of(scenario, library, rescaled(library.device(scenario), resource, factor))

    if resource != "capacity":
        step, low, high = _STEP**2, at(1 / _STEP), at(_STEP)
    else:
        # One-sided, since less may not fit.
        step, low, high = _STEP, point, at(_STEP)
        if point.kv_limited or _fills_memory(scenario, point):
            step = _step_of_whole_sequences(point, high)
            high = at(step)
        # Where the engine's default batch limit jumps, so do its buffers.
        jumps = high.memory.deployment.sampled_sequences != point.memory.deployment.sampled_sequences
        if jumps and (less := at(1 / step)).metrics:
            low, high = less, point
    slopes = {
        name: known(round(math.log(high.metrics[key] / low.metrics[key]) / math.log(step), 6) + 0.0)
        for name, key in _METRICS.items()
    }
    return Sensitivity(**slopes, step_percent=round((step - 1) * 100, 6))


def _fills_memory(scenario: Scenario, point: Point) -> bool:
    """An offline run with no concurrency takes as many requests as the KV cache holds."""
    unlimited = scenario.mode == "offline" and scenario.concurrency is None
    return unlimited and point.concurrency >= point.memory.sequences(point.held_context)


def _step_of_whole_sequences(point: Point, larger: Point) -> float:
    """A batch grows as a staircase. A step that adds whole sequences has the staircase's mean slope."""
    before, after = (float(each.memory.sequences_per_rank(point.held_context)) for each in (point, larger))
    added = after - before
    return 1 + (_STEP - 1) * math.ceil(added) / added if added > 0 else _STEP
