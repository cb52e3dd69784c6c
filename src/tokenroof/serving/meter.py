"""Turns the segments that a pool's replicas have run into energy, KV use and gaps between tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.cost.decode_methods import PLAIN
from tokenroof.cost.power import draw, idle_watts
from tokenroof.cost.step_table import TICKS_PER_S
from tokenroof.cost.step_terms import summed
from tokenroof.serving.core.replica import Replica
from tokenroof.serving.core.request_log import SEGMENT_FIELDS
from tokenroof.serving.engine_pools import EnginePool


class Segments(NamedTuple):
    """An entry for each. Counts are those of one of its steps."""

    replica: Values
    start_s: Values
    end_s: Values
    steps: Values
    tokens: Values
    decodes: Values
    gaps: Values  # decodes whose last token came from the step before
    active_watts: Values  # of the mean device, above idle
    kv_use: Values  # a share of the capacity, in its last step
    kv_growth: Values  # of that, what its earlier steps added


class Meter:
    def __init__(self, pool: EnginePool, replicas: Sequence[Replica]) -> None:
        self.pool, self.replicas = pool, replicas
        self._parts: list[Segments] = []

    def read(self) -> None:
        """Take what the replicas have written since the last time."""
        counts = [len(replica.segments) // (8 * len(SEGMENT_FIELDS)) for replica in self.replicas]
        raw = np.frombuffer(b"".join(replica.segments for replica in self.replicas))
        for replica in self.replicas:
            del replica.segments[:]
        row = dict(zip(SEGMENT_FIELDS, raw.reshape(-1, len(SEGMENT_FIELDS)).T, strict=True))
        row["tokens"], row["gaps"] = row["prefill_tokens"] + row["decodes"], row["decodes"] - row["resumed"]
        start, end = row["start"] / TICKS_PER_S, row["end"] / TICKS_PER_S
        watts = self._active_watts(row, np.maximum(end - start, 1e-12) / row["steps"])
        pool = self.pool
        capacity = max(pool.capacity * pool.deployment.sharding.ranks, 1)
        per_token = 0.0 if pool.policy.reserves_output else pool.footprint.growing_per_token
        kv_use = row["kv_bytes"] / capacity
        kv_growth = np.minimum(row["decodes"] * (row["steps"] - 1) * (per_token / capacity), kv_use)
        small = (row["steps"], row["tokens"], row["decodes"], row["gaps"], watts, kv_use, kv_growth)
        replica_numbers = np.repeat(np.arange(len(counts), dtype=np.int16), counts)
        self._parts.append(
            Segments(replica_numbers, start, end, *(each.astype(np.float32) for each in small))
        )

    @property
    def segments(self) -> Segments:
        if len(self._parts) > 1:
            self._parts = [Segments(*map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]

    def _active_watts(self, row: dict[str, Values], step_s: Values) -> Values:
        """From the replica's mean batch in each segment."""
        pool, table = self.pool, self.pool.table
        terms, sharding = table.terms, pool.deployment.sharding
        lanes = np.clip(
            np.ceil(row["decodes"] / sharding.ranks) + (row["tokens"] > row["decodes"]), 1, sharding.pp
        )
        batches = lanes * sharding.ranks
        tokens, decodes = (np.ceil(row[name] / batches).astype(np.intp) for name in ("tokens", "decodes"))
        tokens, decodes = (np.minimum(each, pool.policy.token_budget) for each in (tokens, decodes))
        pooled, pooled_decodes = (
            np.minimum(np.ceil(row[name] / lanes), pool.policy.token_budget * sharding.ranks).astype(np.intp)
            for name in ("tokens", "decodes")
        )
        tokens, pooled = tokens + (terms.width - 1) * decodes, pooled + (terms.width - 1) * pooled_decodes
        seconds_per_load = table.whole.per_load / TICKS_PER_S / batches
        attention = [
            (summed(slopes.values()), row[load] * seconds_per_load)
            for slopes, load in (
                (terms.per_decode_token, "decode_load"),
                (terms.per_prefill_pair, "prefill_load"),
            )
        ]

        def spent(part: str) -> Values:
            total = getattr(terms.tokens, part)[tokens] + getattr(terms.pooled_tokens, part)[pooled]
            total = total + getattr(terms.logits, part)[decodes] + getattr(terms.per_sequence, part) * decodes
            if pool.deployment.decoding != PLAIN:
                total += (
                    getattr(terms.rounds, part)[decodes] + getattr(terms.pooled_rounds, part)[pooled_decodes]
                )
            if terms.per_prompt.seconds:  # a step that prefills is taken to end one prompt
                total += getattr(terms.per_prompt, part) * (row["tokens"] > row["decodes"]) / batches
            for slope, seconds in attention:
                if slope.seconds:
                    total = total + seconds * (getattr(slope, part) / slope.seconds)
            return total * lanes / sharding.pp

        compute_share, bandwidth_share = pool.device_shares
        busy = np.minimum(spent("seconds"), step_s) * compute_share
        seconds, joules = draw(
            pool.deployment,
            step_s,
            busy,
            spent("memory") * bandwidth_share,
            spent("compute") * compute_share,
            spent("added_joules") * bandwidth_share,
        )
        return joules / seconds - idle_watts(pool.deployment)
