"""What a plan is asked for: the traffic, the limits, the budget and the objective."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.base.errors import InputError
from tokenroof.deploy.library import Library
from tokenroof.scenario.options.traffic import ClusterOptions
from tokenroof.scenario.scenario import Scenario
from tokenroof.serving.pools import context_limit
from tokenroof.serving.traffic import requests_of, traffic_of
from tokenroof.steady.modes import Lengths
from tokenroof.workloads import transforms
from tokenroof.workloads.requests import Requests

MOST_REQUESTS = 60_000  # in one simulation of generated traffic
_SEARCHED = set(ClusterOptions.model_fields) - {"router", "prefix_caching", "spill_to"}


@dataclass(frozen=True)
class Goal:
    scenario: Scenario
    library: Library
    sample: Requests  # the trace, or as many generated requests as a simulation may take
    load: float | None  # requests a second, or clients in a closed loop; None asks for the most traffic
    objective: str
    seeded: bool  # whether another seed gives other traffic
    counts_embodied: bool = False  # whether every device's footprint is known, so that carbon can include it

    @property
    def closed(self) -> bool:
        return self.scenario.concurrency is not None

    @property
    def steady(self) -> bool:
        """Whether the traffic is generated at a rate, so that it is judged without ramp-up and drain."""
        return not (self.closed or self.scenario.trace)

    @property
    def quantile(self) -> float:
        return self.scenario.percentile / 100

    @property
    def limits(self) -> Mapping[str, float]:
        given = {"ttft_ms": self.scenario.ttft_ms, "tpot_ms": self.scenario.tpot_ms}
        return {name: limit for name, limit in given.items() if limit}

    @cached_property
    def longest_context(self) -> int:
        scenario = self.scenario
        model = self.library.model(scenario.model_copy(update={"weight_dtype": None}))
        return scenario.max_model_len or min(int(self.sample.contexts.max()), context_limit(scenario, model))

    @cached_property
    def accepted(self) -> Values:
        """Which of the sample's requests are within the longest context."""
        return self.sample.contexts <= self.longest_context

    @cached_property
    def hit_share(self) -> float:
        """Of prompt tokens, the most that could hit a cache."""
        sample = self.sample
        if not self.scenario.prefix_caching:
            return 0.0
        hits = 0 if sample.cached_tokens is None else int(sample.cached_tokens.sum())
        if sample.prefixes:
            repeats = sum(map(len, sample.prefixes)) - len(
                {block for each in sample.prefixes for block in each}
            )
            hits = max(hits, repeats * sample.block_tokens)
        return min(hits / int(sample.input_tokens.sum()), 1.0)

    def lengths(self, rows: Values = True) -> tuple[Lengths, float]:
        """The means of these requests, and the prompt length at the asked percentile."""
        rows = rows & (self.accepted | ~np.any(rows & self.accepted))
        inputs = self.sample.input_tokens[rows]
        prompt, output = (float(round(each.mean())) for each in (inputs, self.sample.output_tokens[rows]))
        cached = min(math.floor(prompt * self.hit_share), prompt - 1)
        return Lengths(prompt, output, cached), float(np.quantile(inputs, self.quantile, method="lower"))

    def traffic(self, load: float, count: int, scale: float) -> Requests:
        """For this share of a fleet. A trace is always played whole."""
        scenario = self.scenario
        if not scenario.trace:
            changes = {"concurrency": math.ceil(load - 1e-9)} if self.closed else {"rate": load}
            if scenario.router == "prefix-affinity" and self.sample.prefixes:  # replicas share them out
                changes["prefixes"] = math.ceil(len(set(self.sample.prefixes)) * scale)
            return requests_of(scenario.model_copy(update=changes | {"requests": count}))
        if self.load is not None:
            return self.sample
        return transforms.at_rate(self.sample, load, scenario.burstiness, scenario.seed)


def goal_of(scenario: Scenario, library: Library) -> Goal:
    for name in sorted(scenario.model_fields_set & _SEARCHED):
        raise InputError(f"plan chooses {name.replace('_', '-')} itself; drop it, or use simulate.")
    budgeted = scenario.max_devices or scenario.max_usd_per_hour or scenario.max_kw or scenario.available
    has_load = scenario.rate or scenario.concurrency or scenario.trace
    objective = scenario.objective if has_load or "objective" in scenario.model_fields_set else "traffic"
    if objective != "traffic" and not has_load:
        raise InputError(
            f"the objective {objective} needs traffic; give --rate, --concurrency or --trace, or drop "
            "--objective for the most traffic that a budget serves."
        )
    if objective == "traffic" and (
        not budgeted or scenario.rate or scenario.rate_scale or scenario.concurrency
    ):
        raise InputError(
            "give the traffic with --rate, --concurrency or --trace; or, for the most traffic that a budget "
            "serves, give --max-devices, --max-usd-per-hour or --max-kw and no rate."
        )
    changes: dict[str, float] = {} if scenario.trace else {"requests": MOST_REQUESTS}
    if objective == "traffic":
        changes["rate"] = 1.0
    sample, seeded = traffic_of(scenario.model_copy(update=changes))
    load = None
    if objective != "traffic" and not (load := scenario.concurrency or scenario.rate or sample.rate):
        raise InputError("the trace's requests all arrive at once; add --rate or --concurrency.")
    return Goal(scenario, library, sample, load, objective, seeded)
