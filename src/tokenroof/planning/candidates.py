"""The pools that a plan may use: every sharding and dtype, with the batch limits that are worth a try."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from tokenroof.cost.memory import memory_budget
from tokenroof.cost.parallelism import Sharding, most_devices, possible_tp, sharding_fault
from tokenroof.deploy.fleet import Pool, Role
from tokenroof.deploy.library import Library
from tokenroof.deploy.pools import stated_pool
from tokenroof.planning.goal import Goal
from tokenroof.scenario.parsers import listed
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.capacity import Capacity

_NOT_ESTIMATED = Capacity(*[math.nan] * 5)
_STAGES = (1, 2, 4, 8, 16)
# A replica is not made wider than this many scale-up domains, unless it would not fit otherwise.
_MOST_DOMAINS, _MOST_DEVICES = 4, 72
_LEAST_BATCH_LIMIT, _BATCH_MARGIN = 8, 0.85


@dataclass(frozen=True, kw_only=True)
class Candidate(Pool):
    """A pool that a plan may use."""

    options: Mapping[str, Any]  # the options that describe its replicas in a scenario
    available: float  # how many of its devices the user can get
    capacity: Capacity = _NOT_ESTIMATED

    @property
    def hardware(self) -> str:
        return self.deployment.device.name

    @property
    def config(self) -> tuple[object, ...]:
        """The replica config, without the batch limits."""
        return self.hardware, self.dtypes, self.deployment.sharding

    @property
    def dtypes(self) -> tuple[str, str]:
        """The dtypes of its weights and of its KV cache."""
        return self.deployment.model.weight_dtype, self.deployment.kv_dtype.name

    def holds(self, context: int) -> bool:
        return bool(self.memory.sequences_per_rank(context) >= 1)

    def estimated(self, goal: Goal, role: Role = "both") -> "Candidate":
        """This pool in this role, with its estimated capacity for the goal's traffic."""
        return replace(self, role=role, capacity=goal.capacity(replace(self, role=role)))

    def with_limits(self, **limits: int) -> "Candidate":
        changed = self.redeployed(
            token_budget=limits.get("max_num_batched_tokens", self.deployment.token_budget),
            max_sequences=limits.get("max_num_seqs", self.deployment.max_sequences),
        )
        return replace(changed, options={**self.options, **limits})


def candidate_pools(
    base: Scenario, library: Library, longest_context: int, available: float = math.inf
) -> Iterator[Candidate]:
    """Every sharding and dtype that holds the longest request. A given option is not varied."""
    for weight_dtype, kv_dtype in product(listed(base.weight_dtype), listed(base.kv_dtype)):
        chosen = {
            "hardware": base.hardware,
            "weight_dtype": weight_dtype,
            "kv_dtype": kv_dtype,
            "usd_per_device_hour": base.usd_per_device_hour,
        }
        scenario = base.updated(chosen)
        deployment, pool = stated_pool(scenario, library)
        device, widest = deployment.device, None
        for sharding in sorted(_shardings(scenario, library), key=lambda each: (each.devices, each.pp)):
            if sharding.devices > min(widest or math.inf, most_devices(device)):
                break
            memory = memory_budget(replace(deployment, sharding=sharding))
            if memory.sequences_per_rank(longest_context) >= 1:
                widest = widest or max(
                    min(_MOST_DOMAINS * device.domain, _MOST_DEVICES), 2 * sharding.devices
                )
                splits = {name: getattr(sharding, name) for name in ("tp", "pp", "ep", "dp_attention")}
                options = {name: value for name, value in (chosen | splits).items() if value is not None}
                yield Candidate(**vars(pool(memory=memory)), options=options, available=available)


def batch_limits(goal: Goal, pool: Candidate) -> Iterator[Candidate]:
    """First the engine's batch limits, raised to the batch that it could serve. Then others worth a try."""
    deployment = pool.deployment
    per_rank = pool.capacity.batch / deployment.sharding.ranks
    sequences = goal.max_num_seqs or max(
        deployment.sampled_sequences, min(2 ** math.ceil(math.log2(per_rank)), deployment.token_budget)
    )
    open_tiers = len(deployment.device.tiers) > 1 and not goal.max_num_seqs
    if open_tiers and pool.memory.slows(
        sequences * deployment.sharding.ranks, 1.0, goal.lengths()[0].context
    ):
        # Tiers are laid out for a full batch, so room for more than the limits allow would slow every step.
        sequences = min(sequences, math.ceil(per_rank * _BATCH_MARGIN))
    yield (usual := pool.with_limits(max_num_seqs=sequences))
    if goal.searches_token_budget:
        # A large step serves a burst sooner, and a small one stalls the others less.
        for budget in (deployment.token_budget * 2, deployment.token_budget // 4):
            yield usual.with_limits(max_num_batched_tokens=budget)
    if (
        goal.max_num_seqs is None
        and "tpot_ms" in goal.slo.limits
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
