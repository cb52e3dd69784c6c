"""A fleet's make-up, and what given numbers of its replicas cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tokenroof.cost.power import idle_watts
from tokenroof.planning.goal import Goal
from tokenroof.planning.replica_configs import ReplicaConfig, Throughput
from tokenroof.scenario.options.traffic import PlanOptions
from tokenroof.scenario.parsers import MOST_REPLICAS
from tokenroof.scenario.scenario import Scenario

ReplicaCounts = tuple[int, ...]  # replicas, by group

# How much more than its estimate a replica might carry, and how much less it might draw.
OPTIMISM = 1.05
_LEAST_POWER_SHARE = 0.8


class Group(NamedTuple):
    role: str  # "both", "prefill" or "decode"
    shape: ReplicaConfig
    carrying: Throughput
    shares: tuple[float, ...] = ()  # in a mixed fleet, of each size of prompt


class FleetCost(NamedTuple):
    """What a fleet takes. NaN is unknown."""

    devices: int
    usd_per_hour: float
    provisioned_kw: float
    power_kw: float  # of the devices, while they serve
    operational_g_per_hour: float
    embodied_g_per_hour: float

    def score(self, question: Goal) -> float:
        """Lower is better. Fleets that serve the most traffic are told apart by their size."""
        carbon = self.operational_g_per_hour + (self.embodied_g_per_hour if question.counts_embodied else 0.0)
        scores = {"cost": self.usd_per_hour, "energy": self.power_kw, "carbon": carbon}
        return scores.get(question.objective, self.devices)


@dataclass(frozen=True)
class FleetDesign:
    groups: tuple[Group, ...]
    size_edges: tuple[int, ...] = ()

    @property
    def kind(self) -> str:
        if self.groups[0].role == "prefill":
            return "disaggregated"
        return "mixed" if len(self.groups) > 1 else "aggregated"

    def least_counts(self, question: Goal, load: float) -> ReplicaCounts:
        """Below which the estimate says that it cannot work."""
        rate = load
        if question.closed:  # clients spend nearly all their time decoding
            last = self.groups[-1].carrying
            rate = load * last.rate / last.load
        loads = [rate if group.role == "prefill" else load for group in self.groups]
        return tuple(
            max(1, math.ceil(each / OPTIMISM / group.carrying.load))
            for each, group in zip(loads, self.groups, strict=True)
        )

    def most_load(self, counts: ReplicaCounts) -> float:
        return OPTIMISM * min(
            count * group.carrying.load for count, group in zip(counts, self.groups, strict=True)
        )

    def footing(self, counts: ReplicaCounts, watts: Sequence[float] | None = None) -> FleetCost:
        """`watts` are those of each group's mean device."""
        rows = []
        for place, (group, count) in enumerate(zip(self.groups, counts, strict=True)):
            shape, site = group.shape, group.shape.site
            devices, serving = (
                count * shape.devices,
                watts[place] if watts else group.carrying.watts * _LEAST_POWER_SHARE,
            )
            mean = site.mean_watts(serving, idle_watts(shape.memory.deployment))
            each = (
                site.usd_per_hour(mean),
                shape.kilowatts / shape.devices,
                serving / 1000,
                site.operational_g_per_hour(mean),
                site.embodied_g_per_hour,
            )
            rows.append((devices, *(devices * float(figure) for figure in each)))
        return FleetCost(*map(sum, zip(*rows, strict=True)))

    def exceeded(
        self, question: Goal, counts: ReplicaCounts, watts: Sequence[float] | None = None
    ) -> str | None:
        """The option whose budget these counts pass, if any."""
        scenario, footing = question.scenario, self.footing(counts, watts)
        taken: dict[str, int] = {}
        for group, count in zip(self.groups, counts, strict=True):
            taken[group.shape.hardware] = taken.get(group.shape.hardware, 0) + count * group.shape.devices
        over = {
            "max_devices": footing.devices > (scenario.max_devices or math.inf),
            "max_usd_per_hour": footing.usd_per_hour > (scenario.max_usd_per_hour or math.inf) * (1 + 1e-9),
            "max_kw": footing.provisioned_kw > (scenario.max_kw or math.inf) * (1 + 1e-9),
            "available": any(taken[group.shape.hardware] > group.shape.available for group in self.groups),
            "replicas": sum(counts) > MOST_REPLICAS,
        }
        return next((name for name, passed in over.items() if passed), None)

    def scenario(self, question: Goal, counts: ReplicaCounts, load: float, requests: int | None) -> Scenario:
        """What `simulate` takes to replay this fleet."""
        searched = {*PlanOptions.model_fields, "hardware", "weight_dtype", "kv_dtype"}
        options = {name: value for name, value in question.scenario.given().items() if name not in searched}
        if question.closed:
            options["concurrency"] = math.ceil(load - 1e-9)
        elif question.load is None or not question.scenario.trace:
            options["rate"] = load
        if not question.scenario.trace:  # with a rate and no count, `simulate` runs until it is steady
            options["requests"] = requests if question.closed else None
        return Scenario().updated(options | self._options(counts))

    def _options(self, counts: ReplicaCounts) -> dict[str, Any]:
        first, last = self.groups[0].shape.options, self.groups[-1].shape.options
        if self.kind == "aggregated":
            return {**first, "replicas": counts[0]}
        if self.kind == "disaggregated":
            # All are stated, or the prefill pool would take the decode pool's.
            deployment = self.groups[0].shape.memory.deployment
            prefill = {**first, "max_num_batched_tokens": deployment.token_budget}
            prefill.pop("kv_dtype", None)
            return {**last, "replicas": counts[1], "prefill_replicas": counts[0], "prefill": prefill}
        fleet = [
            {**group.shape.options, "replicas": count, "shares": list(group.shares)}
            for group, count in zip(self.groups, counts, strict=True)
        ]
        return {"fleet": fleet, "size_edges": list(self.size_edges)}
