"""A deployment's memory budget: what is left for KV, and how many sequences that holds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tokenroof.architectures.blocks import Attention, Experts
from tokenroof.architectures.model import Model
from tokenroof.base.arrays import Values
from tokenroof.cost.deployment import Deployment
from tokenroof.cost.footprint import Footprint, stage_footprints
from tokenroof.cost.placement import Placement, place, room_for, tiers_for
from tokenroof.cost.read_costs import read_costs_of
from tokenroof.devices.device import TensorClass, Tier

# Reserves are measured on 80 GB GPUs. Software for a small on-chip memory must use less, so they are
# assumed never to pass this share of the tier.
_MOST_RESERVED = 0.25
_NOTICEABLE = 1.05
_KV_SLACK = 1.1  # for the error in those reserves


@dataclass(frozen=True, slots=True)
class StageBudget:
    """The bytes of each device in one pipeline stage."""

    footprint: Footprint
    activations: float  # at their peak
    runtime: float  # the engine's own buffers
    kv: float  # below zero where the rest does not fit
    kv_and_corpus: float


@dataclass(frozen=True)
class MemoryBudget:
    deployment: Deployment
    room: Mapping[Tier, float]  # what the engine may use of each tier
    stages: tuple[StageBudget, ...]

    @property
    def holds_weights(self) -> bool:
        return all(stage.kv >= 0 for stage in self.stages)

    def sequences_per_rank(self, context: Values) -> Values:
        """How many sequences of this context fit in one rank's KV cache. It need not be a whole number."""
        deployment = self.deployment
        if deployment.kv_tokens is None:
            block = deployment.engine.kv_block_tokens
            paged = np.ceil(context / block) * block
            held = reduce(np.minimum, (_sequences(stage, paged) for stage in self.stages))
            return np.maximum(held, 0.0)
        return self.holds_weights * deployment.kv_tokens / deployment.sharding.ranks / context

    def sequences(self, context: Values) -> Values:
        """How many whole sequences of this context the replica holds at once."""
        return np.floor(self.sequences_per_rank(context)) * self.deployment.sharding.ranks

    def tokens(self, context: float) -> int:
        """The replica's capacity in tokens, when its sequences have this context."""
        return round(float(self.sequences_per_rank(context)) * self.deployment.sharding.ranks * context)

    def overstates_capacity(self, context: Values) -> Values:
        """Whether the stated KV capacity is more than the memory holds, even at 100% utilization."""
        deployment = self.deployment
        if deployment.kv_tokens is None:
            return np.zeros(np.shape(context), dtype=bool)
        whole = memory_budget(replace(deployment, kv_tokens=None, memory_utilization=1.0))
        return self.sequences_per_rank(context) > _KV_SLACK * whole.sequences_per_rank(context)

    def kv_capacity(self, context: float) -> float:
        """The bytes of KV cache on a device of the fullest stage, for sequences of this context."""
        deployment, stage = self.deployment, self.tightest(context)
        size = stage.footprint.per_sequence(context)
        if deployment.kv_tokens and stage.kv > 0:
            return float(deployment.kv_tokens / deployment.sharding.ranks * size / context)
        return (
            float(_sequences(stage, context) * size) if stage.footprint.corpus and stage.kv > 0 else stage.kv
        )

    def tightest(self, context: float) -> StageBudget:
        return min(self.stages, key=lambda stage: stage.kv if stage.kv < 0 else _sequences(stage, context))

    def slows(self, sequences: Values, than: float, context: float, below_main: bool = False) -> Values:
        """Whether some class of bytes is read more slowly beside the KV of so many sequences.

        With `below_main`, the rate of the main memory is never counted as slower.
        """
        many, few = (read_costs_of(self.placement(each, context)) for each in (sequences, than))
        least = below_main / self.deployment.device.main_memory.delivered_bandwidth
        slower = (
            many[tensor_class].seconds_per_byte > _NOTICEABLE * max(read.seconds_per_byte, least)
            for tensor_class, read in few.items()
        )
        return reduce(np.logical_or, slower, np.zeros(np.shape(sequences), dtype=bool))

    def placement(self, sequences: Values, context: Values) -> Placement:
        """The KV cache is placed first, then weights and any corpus. Experts go last, as a step reads few.

        Every stage is taken to be laid out like the fullest.
        """
        stage = min(self.stages, key=lambda stage: stage.kv)
        per_rank = np.ceil(sequences / self.deployment.sharding.ranks)
        sizes: dict[TensorClass, Values] = {
            "activations": stage.activations + stage.runtime,
            "kv": np.minimum(per_rank * stage.footprint.per_sequence(context), max(stage.kv, 0.0)),
            "weights": stage.footprint.weights,
        }
        if stage.footprint.corpus or stage.footprint.shared_corpus:
            held = np.minimum(per_rank, np.maximum(_sequences(stage, context), 0.0))
            sizes["kv"] = held * stage.footprint.per_sequence(context)
            sizes["corpus"] = held * stage.footprint.corpus + stage.footprint.shared_corpus
        sizes["experts"] = stage.footprint.experts
        return place(self.deployment.device, self.room, sizes)


def memory_budget(deployment: Deployment) -> MemoryBudget:
    device, sharding, reserves = deployment.device, deployment.sharding, deployment.engine.reserves
    working = tiers_for(device, "activations")[0]
    room = {tier: tier.capacity for tier in device.tiers}
    driver = min(reserves.driver, working.capacity * 0.03)
    room[working] = (working.capacity - driver) * deployment.memory_utilization

    models = (deployment.model, *deployment.decoding.extra_models)
    by_model = (stage_footprints(model, sharding, deployment.kv_dtype) for model in models)
    rotary = _rotary_bytes(deployment.model) * reserves.rotary_table
    stages = []
    for stage, footprints in enumerate(zip(*by_model, strict=True)):
        activations = _activation_peak(deployment, has_head=stage == sharding.pp - 1)
        runtime = reserves.runtime + reserves.communication * (sharding.tp > 1)
        shrink = min(1.0, _MOST_RESERVED * working.capacity / max(activations + runtime, 1.0))
        activations, runtime = activations * shrink, runtime * shrink
        footprint = sum(footprints, start=Footprint(rotary * shrink, 0.0, {}, 0.0))
        sizes: dict[TensorClass, float] = {
            "activations": activations + runtime,
            "weights": footprint.weights,
            "experts": footprint.experts,
        }
        if footprint.shared_corpus:
            sizes["corpus"] = footprint.shared_corpus
        kv = room_for("kv", device, room, sizes)
        with_corpus = room_for("corpus", device, room, sizes) if footprint.corpus else kv
        stages.append(StageBudget(footprint, activations, runtime, kv, with_corpus))
    return MemoryBudget(deployment, room, tuple(stages))


def _sequences(stage: StageBudget, context: Values) -> Values:
    # One byte at least, because a stage of FFN layers alone keeps nothing for a sequence.
    size, corpus = np.maximum(stage.footprint.per_sequence(context), 1.0), stage.footprint.corpus
    return np.minimum(stage.kv / size, stage.kv_and_corpus / (size + corpus)) if corpus else stage.kv / size


def _rotary_bytes(model: Model) -> float:
    """The table of sines and cosines for every position, which vLLM counts among the weights."""
    dims = (
        block.latent.rotary_dim if block.latent else block.key_dim
        for block in model.layer_blocks()
        if isinstance(block, Attention)
    )
    return (model.max_context or 0) * max(dims, default=0) * model.dtype.bytes


def _activation_peak(deployment: Deployment, has_head: bool) -> float:
    """The larger of a full step through the widest block, and sampling for a full batch."""
    model, sharding, reserves = deployment.model, deployment.sharding, deployment.engine.reserves
    widest = 0.0
    for block in model.layer_blocks():
        ways = sharding.ways(block, model)
        width = sum(matrix.outputs / sharding.shards(matrix, ways) for matrix in block.matrices)
        if isinstance(block, Experts):
            width *= math.ceil(block.per_token * sharding.ranks / sharding.ep)
        widest = max(widest, width)
    per_element = deployment.token_budget * model.dtype.bytes
    sampling = has_head * deployment.sampled_sequences * model.vocabulary * reserves.per_logit
    residual = 2 * model.width * per_element
    return reserves.activations * (residual + max(1.5 * widest * per_element, sampling))
