"""Starts the engines of a fleet: lays out their memory, and tabulates what their steps cost."""

import math
from bisect import bisect_right
from dataclasses import dataclass, fields, replace
from typing import Any

from tokenroof.base.errors import InputError
from tokenroof.base.units import format_bytes
from tokenroof.cost.footprint import Footprint
from tokenroof.cost.memory import MemoryBudget, memory_budget
from tokenroof.cost.placement import has_spilled
from tokenroof.cost.read_costs import readings
from tokenroof.cost.step import Batch
from tokenroof.cost.step_table import TICKS_PER_S, StepTable, tabulate
from tokenroof.deploy.fleet import Fleet, Pool, Role
from tokenroof.devices.scaled_copies import share_of
from tokenroof.serving.core.kv_cache import KvCache, PrefixBlocks
from tokenroof.serving.core.running_batch import Policy
from tokenroof.serving.tier_layout import tier_layout_of
from tokenroof.workloads.requests import Requests
from tokenroof.workloads.transforms import within_context

# Tables have an entry for each context length and each count of tokens in a step.
LONGEST_CONTEXT = 12_000_000
MOST_STEP_TOKENS = 2_000_000
# Prefill is limited by compute, so it is assumed to take only this much of its share of the memory bandwidth.
_PREFILL_BANDWIDTH_USE = 0.5


@dataclass(frozen=True, kw_only=True)
class EnginePool(Pool):
    """A pool as its engine sets it up at start-up."""

    footprint: Footprint  # of the pipeline stage with the least room
    capacity: int  # bytes of KV on each device of that stage
    laid_out_for: float  # the sequences that the memory tiers are filled for
    mean_context: float  # of the requests within the limit on context
    table: StepTable
    policy: Policy
    device_shares: tuple[float, float] = (1.0, 1.0)  # of each device's compute and memory bandwidth

    @property
    def longest_context(self) -> int:
        """The longest cache that fits, of those in the table; -1 if the weights do not fit."""
        fitting = bisect_right(self.table.contexts.cache_bytes, self.capacity) - 1
        return int(min(fitting, self.context_limit - 1, LONGEST_CONTEXT - 1))

    def stores(self, block_tokens: int) -> list[KvCache]:
        sizes = self.footprint.kv_per_token
        shared = math.floor(block_tokens * self.footprint.growing_per_token)
        kept = max(1, math.floor(block_tokens * sum(sizes.values())))
        blocks = PrefixBlocks(block_tokens, shared, kept)
        if self.offload:
            ticks = round(kept / self.offload.delivered_bandwidth * TICKS_PER_S)
            blocks = replace(blocks, spill_blocks=int(self.offload.capacity // kept), spill_ticks=ticks)
        return [KvCache(self.capacity, blocks) for _ in range(self.deployment.sharding.ranks)]

    def cache_blocks(self, block_tokens: int) -> int:
        """The most prefix blocks that one replica keeps, in all its ranks and tiers."""
        stores = self.stores(block_tokens)
        return sum(each.capacity // each.blocks.kept_bytes + each.blocks.spill_blocks for each in stores)


def start_engines(fleet: Fleet[Pool], requests: Requests, clients: int | None) -> Fleet[EnginePool]:
    """Where both phases run side by side on the same devices, the one pool becomes two."""
    limit = min(max(pool.context_limit for pool in fleet.pools), LONGEST_CONTEXT)
    requests, pools = within_context(requests, limit), list[EnginePool]()
    for pool in fleet.pools:
        if pool.role == "mixed":
            pools.append(replace(pools[-1], role="mixed", replicas=pool.replicas))
            continue
        # A request is in flight for about as long as it decodes, so the decode replicas share out the load.
        replicas = fleet.pools[1].replicas if pool.role == "prefill" else pool.replicas
        pools.append(_started(pool, requests, clients or 0, replicas))
    if fleet.prefill_share:
        pools = _side_by_side(pools[0], fleet.prefill_share, requests)
    return Fleet(tuple(pools), fleet.router, fleet.size_edges, fleet.prefill_share)


def _started(pool: Pool, requests: Requests, clients: int, replicas: int) -> EnginePool:
    memory, deployment, contexts = pool.memory, pool.deployment, requests.contexts
    if deployment.token_budget * deployment.decoding.width > MOST_STEP_TOKENS:
        raise InputError(
            f"max-num-batched-tokens is over the limit of {MOST_STEP_TOKENS // deployment.decoding.width:,} "
            "for a simulation; lower it."
        )
    sharding, typical = deployment.sharding, requests.mean_context
    stage = memory.tightest(typical)
    clients = math.ceil(clients / replicas / sharding.ranks)
    sequences = deployment.max_sequences or max(
        deployment.engine.default_limits(deployment.device).sequences, clients
    )
    rate = None if deployment.max_sequences else requests.rate and requests.rate / replicas / sharding.ranks
    tiers = tier_layout_of(
        memory, _mean_request(requests), int(contexts.max()), min(sequences, clients or sequences), rate
    )
    warnings = pool.warnings
    if has_spilled(memory.placement(tiers.sequences, typical)):
        warnings += (
            "A full batch overflows into a slower memory tier, which sets the pace; keep that tier for "
            "evicted prefixes with --spill-to, lower --max-num-seqs, or fix the placement with `holds`.",
        )
    capacity = memory.kv_capacity(typical) * tiers.share
    if tiers.share < 1 - 1e-9:
        warnings += (
            f"KV is kept to {format_bytes(capacity)} a device, since more would push bytes into a slower "
            "tier; --kv-tokens or a larger --max-num-seqs lays the tiers out for more.",
        )
    # The tables have an entry for each context, so they end where no request can be served.
    lengths = range(1, int(min(contexts.max(), pool.context_limit, LONGEST_CONTEXT)) + 1)
    fitting = bisect_right(lengths, capacity, key=stage.footprint.per_sequence)
    longest = min(len(lengths), fitting + deployment.engine.kv_block_tokens)
    resolved: dict[str, Any] = {each.name: getattr(pool, each.name) for each in fields(Pool)}
    return EnginePool(
        **{**resolved, "warnings": warnings},
        footprint=stage.footprint,
        capacity=round(capacity),
        laid_out_for=tiers.sequences,
        mean_context=typical,
        table=_table(memory, stage.footprint, requests, tiers.sequences, longest),
        policy=Policy(
            deployment.token_budget,
            math.ceil(sequences / sharding.pp),
            deployment.engine.reserves_output and pool.role != "prefill",
            hands_over=pool.role == "prefill",
            # A recurrent layer's state at the end of a prefix is not kept, so such a model never hits.
            caches_prefixes=pool.prefix_caching and not stage.footprint.state,
        ),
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
    longest = len(pool.table.contexts.cache_bytes) - 2
    reading = share * _PREFILL_BANDWIDTH_USE
    pools = []
    phases: dict[Role, tuple[float, float]] = {
        "prefill": (share, reading),
        "decode": (1 - share, 1 - reading),
    }
    for role, (compute, bandwidth) in phases.items():
        part = replace(pool.deployment, device=share_of(pool.deployment.device, compute, bandwidth))
        table = _table(memory_budget(part), pool.footprint, requests, pool.laid_out_for, longest)
        policy = replace(pool.policy, hands_over=role == "prefill", shares_store=True, reserves_output=False)
        pools.append(replace(pool, role=role, table=table, policy=policy, device_shares=(compute, bandwidth)))
    return pools
