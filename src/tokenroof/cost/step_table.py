"""A step's cost as tables in whole picoseconds, for a simulator that has no formulas for operators."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import add

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.cost.deployment import Deployment
from tokenroof.cost.footprint import Footprint
from tokenroof.cost.read_costs import ReadCost
from tokenroof.cost.step import Batch
from tokenroof.cost.step_terms import Terms, summed, terms_of
from tokenroof.devices.device import TensorClass

TICKS_PER_S = 10**12


@dataclass(frozen=True, slots=True)
class DeviceTicks:
    """The terms in the counts, for the whole pipeline or for its slowest stage."""

    width: int
    tokens: Sequence[int]
    pooled_tokens: Sequence[int]
    logits: Sequence[int]
    rounds: Sequence[int]
    pooled_rounds: Sequence[int]
    per_sequence: int
    per_prompt: int
    any_decode: int
    any_prefill: int
    beside_prefill: float
    per_load: int  # attention's time is a load times this

    def own_decode(self, decodes: int) -> int:
        """A rank's own work in a step of pure decode, less attention's load."""
        plain = self.tokens[self.width * decodes] + self.logits[decodes] + self.per_sequence * decodes
        return plain + self.any_decode + self.rounds[decodes]

    def pooled(self, decodes: int, prefill_tokens: int) -> int:
        """The work that all ranks share."""
        return self.pooled_tokens[self.width * decodes + prefill_tokens] + self.pooled_rounds[decodes]


@dataclass(frozen=True, slots=True)
class ContextTable:
    """One sequence's attention load and cache, by its context. Both are linear between the edges."""

    decode_load: Sequence[int]  # of the step that brings the context to this length
    prefill_load: Sequence[float]  # of prefilling up to here from nothing
    restart_load: Sequence[float]  # added for a chunk that starts here: its read of the cache, less the above
    cache_bytes: Sequence[int]  # in whole pages, with any recurrent state
    edges: Sequence[int]  # the last context of each linear piece
    pieces: Sequence[
        tuple[int, int, int]
    ]  # each one's edge, its rise in load a token, and the bytes of a page
    page_tokens: int


@dataclass(frozen=True)
class StepTable:
    terms: Terms
    whole: DeviceTicks
    slowest_stage: DeviceTicks
    host: Sequence[int]
    streaming: Sequence[int]
    launching: int
    contexts: ContextTable

    @cached_property
    def lone(self) -> DeviceTicks:
        """For a replica of one batch, whose own work then includes what ranks would share."""
        whole = self.whole
        tokens = list(map(add, whole.tokens, whole.pooled_tokens))
        return replace(whole, tokens=tokens, rounds=list(map(add, whole.rounds, whole.pooled_rounds)))

    @cached_property
    def pure_decode(self) -> Sequence[int]:
        """The devices' ticks for a lone batch of each size, less attention's load."""
        return [self.lone.own_decode(size) for size in range(len(self.lone.rounds))]


def tabulate(
    deployment: Deployment,
    reads: Mapping[TensorClass, ReadCost],
    footprint: Footprint,
    typical: Batch,
    longest_context: int,
) -> StepTable:
    terms = terms_of(deployment, reads, typical)
    # A stage's share of attention must be a whole number of loads, or sums of steps would not be exact.
    per_load = len(deployment.model.layers) if deployment.sharding.pp > 1 else 1
    attention = summed(terms.per_decode_token.values())
    stage_share = attention.slowest_stage / attention.seconds if attention.seconds else 0.0
    return StepTable(
        terms=terms,
        whole=_device_ticks(terms, "seconds", per_load),
        slowest_stage=_device_ticks(terms, "slowest_stage", round(per_load * stage_share)),
        host=_ticks(terms.host),
        streaming=_ticks(terms.streaming),
        launching=round(terms.launching * TICKS_PER_S),
        contexts=_contexts(
            terms, TICKS_PER_S / per_load, footprint, deployment.engine.kv_block_tokens, longest_context
        ),
    )


def _device_ticks(terms: Terms, part: str, per_load: int) -> DeviceTicks:
    curves = (terms.tokens, terms.pooled_tokens, terms.logits, terms.rounds, terms.pooled_rounds)
    tokens, pooled_tokens, logits, rounds, pooled_rounds = (_ticks(getattr(each, part)) for each in curves)
    scalars = (terms.per_sequence, terms.per_prompt, terms.any_decode, terms.any_prefill)
    per_sequence, per_prompt, any_decode, any_prefill = (
        round(getattr(each, part) * TICKS_PER_S) for each in scalars
    )
    return DeviceTicks(
        terms.width, tokens, pooled_tokens, logits, rounds, pooled_rounds, per_sequence, per_prompt,
        any_decode, any_prefill, terms.beside_prefill, per_load,
    )  # fmt: skip


def _contexts(
    terms: Terms, loads_per_s: float, footprint: Footprint, page: int, longest: int
) -> ContextTable:
    context = np.arange(longest + 2.0)
    decode, prefill, reread = (
        np.zeros(len(context), dtype=np.int64),
        np.zeros(len(context)),
        np.zeros(len(context)),
    )
    edges = {len(context)}
    loads = {pattern: round(each.seconds * loads_per_s) for pattern, each in terms.per_decode_token.items()}
    for pattern, load in loads.items():
        pairs = pattern.pairs(context)
        decode += load * np.diff(pairs, prepend=0.0).astype(np.int64)
        prefill += terms.per_prefill_pair[pattern].seconds * loads_per_s * pairs
        reread += terms.per_prefill_token[pattern].seconds * loads_per_s * pattern.stored(context)
        edges.update(pattern.edges(len(context)))

    page_sizes = {pattern: round(size * page) for pattern, size in footprint.kv_per_token.items()}
    cache = np.full(len(context), round(footprint.state), dtype=np.int64)
    for pattern, size in page_sizes.items():
        cache += size * np.ceil(pattern.stored(context) / page).astype(np.int64)
    cache[0] = 0
    ends = sorted(edges)
    return ContextTable(
        decode_load=array("q", decode.tobytes()),
        prefill_load=array("d", prefill.tobytes()),
        restart_load=array("d", (reread - prefill).tobytes()),
        cache_bytes=array("q", cache.tobytes()),
        edges=ends,
        pieces=[
            (
                end,
                sum(load for pattern, load in loads.items() if pattern.widens_until(end)),
                sum(size for pattern, size in page_sizes.items() if pattern.stores_until(end)),
            )
            for end in ends
        ],
        page_tokens=page,
    )


def _ticks(seconds: Values) -> list[int]:
    if not np.any(seconds):
        return [0] * len(seconds)
    return [int(each) for each in np.rint(seconds * TICKS_PER_S).tolist()]
