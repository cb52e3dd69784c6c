"""The requests that a scenario asks for."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tokenroof.base.errors import InputError
from tokenroof.scenario.parsers import CACHED_PAST_PROMPT, IMAGES_PAST_PROMPT, MOST_REQUESTS, spelt
from tokenroof.scenario.scenario import Scenario
from tokenroof.workloads import transforms
from tokenroof.workloads.presets import PRESETS, REQUESTS_PER_CLIENT
from tokenroof.workloads.requests import Requests
from tokenroof.workloads.synthetic import generate

SHAPE = ("input_tokens", "output_tokens", "lengths", "burstiness", "prefix_tokens", "prefixes")
FOR_TRACES = ("time_unit", "trace_block_tokens", "start_s", "end_s", "rate_scale")


def runs_until_steady(scenario: Scenario) -> bool:
    """A trace, a stated count and a closed loop are run as asked."""
    return bool(scenario.rate) and not (scenario.trace or scenario.requests)


def requests_of(scenario: Scenario) -> Requests:
    """They have no arrival times if the loop is closed."""
    return traffic_of(scenario)[0]


def traffic_of(scenario: Scenario) -> tuple[Requests, bool]:
    """The requests, and whether they depend on the seed."""
    loads = [name for name in ("rate", "rate_scale", "concurrency") if getattr(scenario, name)]
    if len(loads) > 1:
        raise InputError(f"{' and '.join(map(spelt, loads))} each set the load; keep one.")
    if scenario.trace:
        recorded = _read(scenario, Path(scenario.trace))
        requests, seeded = _shaped(scenario, recorded), recorded.arrival_s is None and bool(scenario.rate)
    else:
        requests, seeded = _generated(scenario), True
    if scenario.cascades_prefix:
        requests = replace(
            requests, prefixes=None, cached_tokens=np.minimum(requests.input_tokens, scenario.prefix_tokens)
        )
    if (scenario.image_tokens or 0) > requests.input_tokens.mean():
        raise InputError(IMAGES_PAST_PROMPT)
    if scenario.cached_tokens:
        if not scenario.trace and scenario.cached_tokens > requests.input_tokens.max():
            raise InputError(CACHED_PAST_PROMPT)
        requests = replace(requests, cached_tokens=np.minimum(requests.input_tokens, scenario.cached_tokens))
    return requests, seeded


def shape_of(scenario: Scenario) -> dict[str, Any]:
    """The lengths, burstiness and prefixes of generated traffic. Stated options win over the preset's."""
    shape = {name: getattr(scenario, name) for name in SHAPE}
    if not scenario.workload:
        return shape
    stated = {name: shape[name] for name in SHAPE if name in scenario.model_fields_set}
    return PRESETS[scenario.workload].keywords | stated


def share_of_traffic(scenario: Scenario, share: float) -> Scenario:
    """What this share of the replicas is sent, when generated traffic is dealt out evenly."""
    assert scenario.rate
    shape = shape_of(scenario)
    # A share of each burst keeps the load's relative variance, which is burstiness squared over the rate.
    changes = {"rate": scenario.rate * share, "burstiness": shape["burstiness"] * math.sqrt(share)}
    if scenario.router == "prefix-affinity":
        changes["prefixes"] = math.ceil(shape["prefixes"] * share)
    return scenario.model_copy(update=changes)


def _generated(scenario: Scenario) -> Requests:
    for name in scenario.model_fields_set.intersection(FOR_TRACES):
        raise InputError(f"{spelt(name)} applies to a trace; add --trace FILE, or drop it.")
    if not (scenario.rate or scenario.concurrency):
        raise InputError("there is no load to simulate; give --rate, --concurrency or --trace.")
    count = scenario.requests or REQUESTS_PER_CLIENT * (scenario.concurrency or 1)
    if count > MOST_REQUESTS:
        raise InputError(
            f"--concurrency {scenario.concurrency} sends {count:,} requests, {REQUESTS_PER_CLIENT} for each "
            f"client, which is over the limit of {MOST_REQUESTS:,}; lower it, or give --requests."
        )
    return generate(requests=count, seed=scenario.seed, rate=scenario.rate, **shape_of(scenario))


def _read(scenario: Scenario, path: Path) -> Requests:
    from tokenroof.workloads.traces import read_trace

    requests = read_trace(path, time_unit=scenario.time_unit, block_tokens=scenario.trace_block_tokens)
    unused = scenario.model_fields_set.intersection((*SHAPE, "workload"))
    if requests.arrival_s is None:
        unused -= {"burstiness"}
    if unused:
        note = f"The trace has its own requests, so {', '.join(map(spelt, sorted(unused)))} is not used."
        requests = replace(requests, warnings=(*requests.warnings, note))
    return requests


def _shaped(scenario: Scenario, requests: Requests) -> Requests:
    if scenario.start_s is not None or scenario.end_s is not None:
        requests = transforms.window(requests, scenario.start_s, scenario.end_s)
    if scenario.requests:
        requests = transforms.first(requests, scenario.requests)
    if scenario.concurrency:
        return replace(requests, arrival_s=None)
    if scenario.rate:
        return transforms.at_rate(requests, scenario.rate, scenario.burstiness, scenario.seed)
    if requests.arrival_s is None:
        raise InputError(f"{scenario.trace} has lengths but no arrival times; add --rate or --concurrency.")
    return transforms.scaled(requests, scenario.rate_scale) if scenario.rate_scale else requests
