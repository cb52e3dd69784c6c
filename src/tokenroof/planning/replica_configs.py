"""The kinds of replica that a plan may use, and what the steady-state estimate says each could carry."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.cost.economics import Site
from tokenroof.cost.memory import MemoryBudget, memory_budget
from tokenroof.cost.parallelism import Sharding, most_devices, possible_tp, sharding_fault
from tokenroof.cost.power import peak_watts
from tokenroof.deploy.deployments import deployment_of
from tokenroof.deploy.library import Library
from tokenroof.deploy.sites import site_of
from tokenroof.planning.goal import Goal
from tokenroof.scenario.parsers import listed
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.metrics import speed_metrics
from tokenroof.steady.modes import Lengths, closed_loop, endless_queue

_BATCHES = np.unique(np.rint(np.geomspace(1, 16384, 90)))
_STAGES = (1, 2, 4, 8, 16)
# A replica is not made wider than this many scale-up domains, unless it would not fit otherwise.
_MOST_DOMAINS, _MOST_DEVICES = 4, 72
_LEAST_BATCH_LIMIT, _BATCH_MARGIN = 8, 0.85


class Throughput(NamedTuple):
    """What one replica manages at the largest batch whose mean latencies are within the limits."""

    load: float  # requests a second, or clients; 0 if no batch is within them
    rate: float
    batch: float
    watts: float  # of a device
    miss: float  # latency over its limit for a lone request, whichever is worst


@dataclass(frozen=True)
class ReplicaConfig:
    options: Mapping[str, Any]  # those of a scenario
    memory: MemoryBudget
    site: Site
    available: float  # of its devices

    @property
    def hardware(self) -> str:
        return self.memory.deployment.device.name

    @property
    def devices(self) -> int:
        return self.memory.deployment.sharding.devices

    @property
    def make(self) -> tuple[object, ...]:
        """What sets it apart, other than its batch limits."""
        return self.hardware, self.dtypes, self.memory.deployment.sharding

    @property
    def dtypes(self) -> tuple[str, str]:
        """Of its weights and its cache."""
        return self.memory.deployment.model.weight_dtype, self.memory.deployment.kv_dtype.name

    @property
    def can_send(self) -> bool:
        device = self.memory.deployment.device
        return bool(device.scale_out or device.scale_up)

    @property
    def kilowatts(self) -> float:
        """What must be provisioned for a replica."""
        return self.devices * (peak_watts(self.memory.deployment) + self.site.host_watts) / 1000

    def curve(self, lengths: Lengths) -> dict[str, Values]:
        """The figures of a closed loop, for each batch that runs without a queue."""
        batches = _BATCHES
        run = closed_loop(self.memory, lengths, batches)
        figures = speed_metrics(run, lengths, self.devices) | {"batch": batches}
        # The opening burst and the last stragglers are a benchmark's, not a server's.
        figures["rate"] = run.running / run.life
        runs = run.running >= batches * 0.75
        return {name: np.broadcast_to(values, batches.shape)[runs] for name, values in figures.items()}

    def carrying(self, question: Goal, role: str = "both", rows: Values = True) -> Throughput:
        lengths, long_prompt = question.lengths(rows)
        limits = {"ttft_ms": math.inf, "tpot_ms": math.inf, **question.limits}
        lone = Lengths(
            long_prompt, 1.0, np.minimum(np.floor(long_prompt * question.hit_share), long_prompt - 1)
        )
        ttft_miss = 0.0
        if role != "decode":
            ttft_miss = float(closed_loop(self.memory, lone, 1.0).ttft) * 1e3 / limits["ttft_ms"]
        if role == "prefill":
            lengths = lengths._replace(output_tokens=1.0)
            run = endless_queue(self.memory, lengths, _BATCHES[-1])
            watts = float(speed_metrics(run, lengths, self.devices)["power_w_per_device"])
            rate = float(run.requests_per_s) * (ttft_miss <= 1)
            return Throughput(rate, rate, float(run.running), watts, ttft_miss)
        if role == "decode":
            lengths = lengths._replace(cached_tokens=lengths.input_tokens - 1)
        curve = self.curve(lengths)
        tpot_misses = np.nan_to_num(curve["tpot_ms"]) / limits["tpot_ms"]
        miss = max(ttft_miss, float(tpot_misses[0]))
        # The grid is coarse, so the first batch past the limit bounds what can be carried.
        best = min(
            int(np.searchsorted(np.maximum.accumulate(tpot_misses), 1.0, "right")), len(tpot_misses) - 1
        )
        rate, batch = float(np.max(curve["rate"][: best + 1])), float(curve["batch"][best])
        if (
            question.closed and best == len(tpot_misses) - 1
        ):  # further clients may queue, within the limit on TTFT
            batch += min(rate * limits["ttft_ms"] / 1e3, float(question.load or 0))
        load = (batch if question.closed else rate) * (miss <= 1)
        return Throughput(
            load, rate, float(curve["batch"][best]), float(curve["power_w_per_device"][best]), miss
        )

    def with_limits(self, **limits: int) -> "ReplicaConfig":
        deployment = self.memory.deployment
        changed = replace(
            deployment,
            token_budget=limits.get("max_num_batched_tokens", deployment.token_budget),
            max_sequences=limits.get("max_num_seqs", deployment.max_sequences),
        )
        return replace(self, options={**self.options, **limits}, memory=memory_budget(changed))


def replica_configs(
    base: Scenario, library: Library, longest_context: int, available: float = math.inf
) -> Iterator[ReplicaConfig]:
    """Every sharding and dtype that holds the longest request. A given option is not varied."""
    for weight_dtype, kv_dtype in product(listed(base.weight_dtype), listed(base.kv_dtype)):
        chosen = {
            "hardware": base.hardware,
            "weight_dtype": weight_dtype,
            "kv_dtype": kv_dtype,
            "usd_per_device_hour": base.usd_per_device_hour,
        }
        scenario = base.updated(chosen)
        deployment = deployment_of(scenario, library)
        site, device, widest = site_of(scenario, deployment.device), deployment.device, None
        domain = device.domain
        for sharding in sorted(_shardings(scenario, library), key=lambda each: (each.devices, each.pp)):
            if sharding.devices > min(widest or math.inf, most_devices(device)):
                break
            memory = memory_budget(replace(deployment, sharding=sharding))
            if memory.sequences_per_rank(longest_context) >= 1:
                widest = widest or max(min(_MOST_DOMAINS * domain, _MOST_DEVICES), 2 * sharding.devices)
                splits = {name: getattr(sharding, name) for name in ("tp", "pp", "ep", "dp_attention")}
                options = {name: value for name, value in (chosen | splits).items() if value is not None}
                yield ReplicaConfig(options, memory, site, available)


def batch_limits(question: Goal, shape: ReplicaConfig, carrying: Throughput) -> Iterator[ReplicaConfig]:
    """The engine's limits, with room for the batch that it could carry; and then the others worth a try."""
    scenario, deployment = question.scenario, shape.memory.deployment
    per_rank = carrying.batch / deployment.sharding.ranks
    sequences = scenario.max_num_seqs or max(
        deployment.sampled_sequences, min(2 ** math.ceil(math.log2(per_rank)), deployment.token_budget)
    )
    open_tiers = len(deployment.device.tiers) > 1 and not scenario.max_num_seqs
    if open_tiers and shape.memory.slows(
        sequences * deployment.sharding.ranks, 1.0, question.lengths()[0].context
    ):
        # Tiers are laid out for a full batch, so room for more than the limits allow would slow every step.
        sequences = min(sequences, math.ceil(per_rank * _BATCH_MARGIN))
    yield (usual := shape.with_limits(max_num_seqs=sequences))
    if scenario.max_num_batched_tokens is None:
        # A large step serves a burst sooner, and a small one stalls the others less.
        for budget in (deployment.token_budget * 2, deployment.token_budget // 4):
            yield usual.with_limits(max_num_batched_tokens=budget)
    if (
        scenario.max_num_seqs is None
        and "tpot_ms" in question.limits
        and _LEAST_BATCH_LIMIT < per_rank < sequences
    ):
        # A cap on the batch holds TPOT in a burst, at the price of a queue.
        yield usual.with_limits(max_num_seqs=math.floor(per_rank * _BATCH_MARGIN))


def _shardings(scenario: Scenario, library: Library) -> Iterator[Sharding]:
    """Engines spread experts over all of a stage's devices or over none, so those are the two tried."""
    model, device, given = (
        library.model(scenario),
        library.device(scenario),
        scenario.model_fields_set,
    )
    domain = device.domain
    attentions = (
        [scenario.dp_attention]
        if "dp_attention" in given or not model.experts or scenario.cp > 1
        else [False, True]
    )
    for dp_attention, pp in product(attentions, [scenario.pp] if scenario.pp else _STAGES):
        open_tp = Sharding(1, pp, scenario.ep, dp_attention, scenario.cp)
        for tp in [scenario.tp] if scenario.tp else possible_tp(model, device, open_tp):
            spread = [tp] if dp_attention else [1, tp]
            for ep in {scenario.ep} if "ep" in given or not model.experts else set(spread):
                sharding = replace(open_tp, tp=tp, ep=ep)
                needless = (dp_attention and tp == 1 and "dp_attention" not in given) or (
                    pp > 1 and tp > domain and not scenario.tp
                )
                if not needless and sharding_fault(model, device, sharding) is None:
                    yield sharding
