"""From a scenario to its pools of replicas."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tokenroof.architectures.model import Model
from tokenroof.base.errors import InputError, unknown_name
from tokenroof.base.units import format_bytes
from tokenroof.cost.deployment import Deployment
from tokenroof.cost.economics import Site
from tokenroof.cost.footprint import Footprint
from tokenroof.cost.memory import MemoryBudget, memory_budget
from tokenroof.cost.placement import has_spilled
from tokenroof.cost.read_costs import readings
from tokenroof.cost.step import Batch
from tokenroof.cost.step_table import TICKS_PER_S, StepTable, tabulate
from tokenroof.deploy.candidates import Candidate, candidates, first_where, smallest_for
from tokenroof.deploy.deployments import deployment_of
from tokenroof.deploy.library import Library
from tokenroof.deploy.sites import site_of
from tokenroof.devices.device import Device, Tier
from tokenroof.devices.scaled_copies import share_of
from tokenroof.devices.technologies.registry import tier_added_by
from tokenroof.scenario.options.replica import DeploymentOptions
from tokenroof.scenario.parsers import is_override, spelt
from tokenroof.scenario.scenario import Scenario, option_name
from tokenroof.serving.core.kv_cache import KvCache, PrefixBlocks
from tokenroof.serving.core.running_batch import Policy
from tokenroof.serving.tier_layout import tier_layout_of
from tokenroof.workloads.requests import Requests

# Tables have an entry for each context length and each count of tokens in a step.
LONGEST_CONTEXT = 12_000_000
MOST_STEP_TOKENS = 2_000_000
# Prefill is limited by compute, so it is assumed to take only this much of its share of the memory bandwidth.
_PREFILL_BANDWIDTH_USE = 0.5
_POOL_OPTIONS = {*DeploymentOptions.model_fields, "power_cap_w", "usd_per_device_hour", "purchase_usd"} - {
    "model",
    "set",
    "attention",
    "image_tokens",
    "images",
}


@dataclass(frozen=True)
class EnginePool:
    """Identical replicas."""

    role: str  # "both", "prefill", "decode" or "mixed"
    replicas: int
    scenario: Scenario
    memory: MemoryBudget
    site: Site
    footprint: Footprint  # of the stage with the least room
    capacity: int  # bytes of KV on each of that stage's devices
    laid_out_for: float  # sequences
    mean_context: float  # of the requests within the limit on context
    table: StepTable
    policy: Policy
    spill: Tier | None
    warnings: tuple[str, ...]
    shares: tuple[float, float] = (1.0, 1.0)  # of each device's compute and memory bandwidth

    @property
    def deployment(self) -> Deployment:
        return self.memory.deployment

    @property
    def longest_context(self) -> int:
        """The longest cache that fits, of those in the table; -1 if the weights do not."""
        fitting = bisect_right(self.table.contexts.cache_bytes, self.capacity) - 1
        return min(fitting, context_limit(self.scenario, self.deployment.model) - 1)

    def stores(self, block_tokens: int) -> list[KvCache]:
        sizes = self.footprint.kv_per_token
        shared = math.floor(block_tokens * self.footprint.growing_per_token)
        kept = max(1, math.floor(block_tokens * sum(sizes.values())))
        blocks = PrefixBlocks(block_tokens, shared, kept)
        if self.spill:
            ticks = round(kept / self.spill.delivered_bandwidth * TICKS_PER_S)
            blocks = replace(blocks, spill_blocks=int(self.spill.capacity // kept), spill_ticks=ticks)
        return [KvCache(self.capacity, blocks) for _ in range(self.deployment.sharding.ranks)]

    def cache_blocks(self, block_tokens: int) -> int:
        """The most prefix blocks that one replica keeps, in all its ranks and tiers."""
        stores = self.stores(block_tokens)
        return sum(each.capacity // each.blocks.kept_bytes + each.blocks.spill_blocks for each in stores)


def context_limit(scenario: Scenario, model: Model) -> int:
    """An engine rejects what passes --max-model-len, which by default is the limit in the model's config."""
    return min(scenario.max_model_len or model.max_context or LONGEST_CONTEXT, LONGEST_CONTEXT)


def pools_of(scenario: Scenario, requests: Requests, library: Library) -> list[EnginePool]:
    """In the order of their replicas' numbers, starting with the pool that requests enter."""
    if not scenario.prefill_replicas and (scenario.prefill or scenario.mixed_replicas):
        raise InputError("prefill settings and mixed replicas need a prefill pool; add --prefill-replicas N.")
    if scenario.prefill_replicas and scenario.prefill_share:
        raise InputError("prefill-replicas and prefill-share are two ways to split the phases; keep one.")
    requests = _within_limit(requests, scenario, library.model(scenario))
    if scenario.fleet:
        return _fleet(scenario, requests, library)
    main = _pool(scenario, requests, library)
    if scenario.prefill_share:
        return _side_by_side(main, scenario.prefill_share, requests)
    if not scenario.prefill_replicas:
        return [main]
    if "kv_dtype" in scenario.prefill:
        raise InputError("a cache is sent as it is, so both pools keep it in one format; give --kv-dtype.")
    sender = _differing(scenario, scenario.prefill).model_copy(
        update={"kv_dtype": main.deployment.kv_dtype.name}
    )
    prefill = _pool(sender, requests, library)
    policy = replace(prefill.policy, hands_over=True, reserves_output=False)
    pools = [
        replace(prefill, role="prefill", replicas=scenario.prefill_replicas, policy=policy),
        replace(main, role="decode"),
    ]
    return pools + [replace(main, role="mixed", replicas=scenario.mixed_replicas)] * bool(
        scenario.mixed_replicas
    )


def _within_limit(requests: Requests, scenario: Scenario, model: Model) -> Requests:
    """The lengths that pools are sized for. A request that will be rejected must not change them."""
    stated = (entry.get("max_model_len") for entry in (*scenario.fleet, scenario.prefill))
    limits = [Scenario.value_of("max_model_len", each) for each in stated if each is not None]
    within = requests.contexts <= max([context_limit(scenario, model), *limits])
    if within.all() or not within.any():
        return requests
    arrival_s = None if requests.arrival_s is None else requests.arrival_s[within]
    return Requests(arrival_s, requests.input_tokens[within], requests.output_tokens[within])


def _pool(scenario: Scenario, requests: Requests, library: Library) -> EnginePool:
    deployment, spill = deployment_of(scenario, library), None
    if scenario.spill_to:
        device, spill = _without_tier(deployment.device, scenario.spill_to)
        deployment = replace(deployment, device=device)
    if deployment.token_budget * deployment.decoding.width > MOST_STEP_TOKENS:
        raise InputError(
            f"max-num-batched-tokens is over the limit of {MOST_STEP_TOKENS // deployment.decoding.width:,} "
            "for a simulation; lower it."
        )

    contexts, candidate = requests.contexts, _chosen(scenario, deployment, requests)
    memory, deployment = candidate.memory, candidate.memory.deployment
    sharding, typical = deployment.sharding, requests.mean_context
    stage = memory.tightest(typical)

    clients = math.ceil((scenario.concurrency or 0) / scenario.replicas / sharding.ranks)
    sequences = deployment.max_sequences or max(
        deployment.engine.default_limits(deployment.device).sequences, clients
    )
    rate = (
        None
        if deployment.max_sequences
        else requests.rate and requests.rate / scenario.replicas / sharding.ranks
    )
    tiering = tier_layout_of(
        memory, _mean_request(requests), int(contexts.max()), min(sequences, clients or sequences), rate
    )
    warnings = candidate.warnings
    if has_spilled(memory.placement(tiering.sequences, typical)):
        warnings += (
            "A full batch overflows into a slower memory tier, which sets the pace; keep that tier for "
            "evicted prefixes with --spill-to, lower --max-num-seqs, or fix the placement with `holds`.",
        )
    capacity = memory.kv_capacity(typical) * tiering.share
    if tiering.share < 1 - 1e-9:
        warnings += (
            f"KV is kept to {format_bytes(capacity)} a device, since more would push bytes into a slower "
            "tier; --kv-tokens or a larger --max-num-seqs lays the tiers out for more.",
        )
    # The tables have an entry for each context, so they end where no request can be served.
    lengths = range(1, min(int(contexts.max()), context_limit(scenario, deployment.model)) + 1)
    fitting = bisect_right(lengths, capacity, key=stage.footprint.per_sequence)
    longest = min(len(lengths), fitting + deployment.engine.kv_block_tokens)
    return EnginePool(
        role="both",
        replicas=scenario.replicas,
        scenario=scenario,
        memory=memory,
        site=site_of(scenario, deployment.device),
        footprint=stage.footprint,
        capacity=round(capacity),
        laid_out_for=tiering.sequences,
        mean_context=typical,
        table=_table(memory, stage.footprint, requests, tiering.sequences, longest),
        policy=Policy(
            deployment.token_budget,
            math.ceil(sequences / sharding.pp),
            deployment.engine.reserves_output,
            # A recurrent layer's state at the end of a prefix is not kept, so such a model never hits.
            caches_prefixes=scenario.prefix_caching and not stage.footprint.state,
        ),
        spill=spill,
        warnings=warnings,
    )


def _chosen(scenario: Scenario, deployment: Deployment, requests: Requests) -> Candidate:
    """Without --tp, the smallest replica that holds the longest request, and a closed loop's clients."""
    options, contexts = candidates(scenario, deployment, may_raise_utilization=True), requests.contexts
    if scenario.tp is not None:
        needed = scenario.max_model_len or int(contexts.min())
        return first_where(options, lambda memory: memory.sequences_per_rank(needed) >= 1)[0]
    longest = scenario.max_model_len or min(int(contexts.max()), context_limit(scenario, deployment.model))
    one_pool = not (scenario.fleet or scenario.prefill_replicas)
    clients = math.ceil((scenario.concurrency or 1) / scenario.replicas) if one_pool else 1
    return next(
        each for each, chosen in smallest_for(options, longest, clients, requests.mean_context) if chosen
    )


def _table(
    memory: MemoryBudget, footprint: Footprint, requests: Requests, sequences: float, longest: int
) -> StepTable:
    reads = readings(memory.placement(sequences, requests.mean_context), requests.mean_context)
    return tabulate(memory.deployment, reads, footprint, _mean_request(requests), longest)


def _mean_request(requests: Requests) -> Batch:
    return Batch(float(requests.input_tokens.mean()), float(requests.output_tokens.mean()))


def _side_by_side(pool: EnginePool, share: float, requests: Requests) -> list[EnginePool]:
    """semi-PD: each phase runs on its part of every device, and both use one KV store."""
    if share >= 1:
        raise InputError("prefill-share leaves no compute for decode; give a share below 1, such as 0.5.")
    if pool.deployment.sharding.dp_attention:
        raise InputError("prefill-share cannot be simulated with DP attention; drop one of them.")
    longest = len(pool.table.contexts.cache_bytes) - 2
    reading = share * _PREFILL_BANDWIDTH_USE
    pools = []
    for role, compute, bandwidth in (("prefill", share, reading), ("decode", 1 - share, 1 - reading)):
        part = replace(pool.deployment, device=share_of(pool.deployment.device, compute, bandwidth))
        table = _table(memory_budget(part), pool.footprint, requests, pool.laid_out_for, longest)
        policy = replace(pool.policy, hands_over=role == "prefill", shares_store=True, reserves_output=False)
        pools.append(replace(pool, role=role, table=table, policy=policy, shares=(compute, bandwidth)))
    return pools


def _fleet(scenario: Scenario, requests: Requests, library: Library) -> list[EnginePool]:
    if scenario.prefill_replicas or scenario.prefill_share or scenario.replicas > 1:
        raise InputError(
            "a fleet's pools state their own replicas and do both phases; drop the other cluster options."
        )
    pools, unused = [], set(scenario.model_fields_set)
    for entry in scenario.fleet:
        settings = {key: value for key, value in entry.items() if key not in ("replicas", "shares")}
        own = _differing(scenario, settings).updated({"replicas": entry.get("replicas")})
        pools.append(_pool(own, requests, library))
        unused &= {option_name(key) for key in settings if not is_override(key)}
    notes = tuple(
        f"Every pool of the fleet has its own {name}, so {spelt(name)} is not used."
        for name in sorted(unused)
    )
    return [replace(pool, warnings=pool.warnings + notes) for pool in pools]


def _differing(scenario: Scenario, settings: Mapping[str, Any]) -> Scenario:
    """The scenario of a pool with these settings of its own."""
    options = {option_name(key): value for key, value in settings.items() if not is_override(key)}
    for name in options.keys() - _POOL_OPTIONS:
        raise unknown_name("setting of a pool", name, sorted(_POOL_OPTIONS))
    changes = {key: value for key, value in settings.items() if is_override(key)}
    if any(key.startswith("model.") for key in changes):
        raise InputError("all pools run one model; change it with --set.")
    # What describes the scenario's own devices says nothing of other ones.
    inherited = scenario.given()
    if "hardware" in options and scenario.hardware not in (None, options["hardware"]):
        inherited["set"] = {key: value for key, value in scenario.set.items() if key.startswith("model.")}
        for name in ("usd_per_device_hour", "purchase_usd", "power_cap_w"):
            inherited.pop(name, None)
    if options.keys() & {"hardware", "tp", "pp"}:
        inherited.pop("kv_tokens", None)
    return Scenario().updated(inherited).updated(options | {"set": changes})


def _without_tier(device: Device, name: str) -> tuple[Device, Tier]:
    main = device.main_memory
    lower = {
        tier.name: tier
        for tier in device.tiers
        if tier.delivered_bandwidth <= main.delivered_bandwidth and tier is not main
    }
    if (tier := lower.get(tier_added_by(name))) is None:
        choices = f"choose from {', '.join(lower)}, or " if lower else ""
        new = "dram" if name.lower() == main.name else name
        raise InputError(
            f"{device.name} has no lower tier {name!r} to spill to; {choices}add one with "
            f"--set hardware.memory.{new}.capacity=... and --set hardware.memory.{new}.bandwidth=..."
        )
    return replace(device, tiers=tuple(each for each in device.tiers if each is not tier)), tier
