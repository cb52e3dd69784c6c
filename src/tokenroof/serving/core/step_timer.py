"""How long a replica's planned step takes, and how long its repeats do."""

from bisect import bisect_left
from collections.abc import Sequence
from math import floor

from tokenroof.cost.step_table import DeviceTicks, StepTable
from tokenroof.serving.core.running_batch import RunningBatch


class Timer:
    """For batches that step together: DP-attention ranks within a lane, and lanes that fill a pipeline."""

    def __init__(self, table: StepTable, lanes: Sequence[Sequence[RunningBatch]]) -> None:
        self.table, self.lanes = table, lanes

    def ticks(self, later: int = 0) -> int:
        """Of the planned step, or of the same decodes this many steps on."""
        table, longest, slowest_stage = self.table, 0, 0
        for lane in self.lanes:
            if busy := [batch for batch in lane if batch.decoding or batch.chunks]:
                sequences = max(len(batch.decoding) + batch.chunks for batch in busy)
                launching = table.launching * any(batch.chunks for batch in busy)
                overlapped = max(_on_devices(table.whole, busy, later), launching, table.streaming[sequences])
                longest = max(longest, overlapped + table.host[sequences])
                if len(self.lanes) > 1:
                    slowest_stage += _on_devices(table.slowest_stage, busy, later)
        return max(longest, slowest_stage)

    def line(self, steps: int) -> tuple[int, int, int]:
        """The first step's ticks, what each later one adds, and for how many of these steps that holds."""
        first = self.ticks()
        if steps == 1:
            return first, 0, 1
        rise = self.ticks(1) - first
        # A maximum of lines is convex: once it has left this one it never returns.
        if self.ticks(steps - 1) != first + rise * (steps - 1):
            steps = bisect_left(
                range(steps), True, key=lambda later: self.ticks(later) != first + rise * later
            )
        return first, rise, steps


def _on_devices(ticks: DeviceTicks, ranks: Sequence[RunningBatch], later: int) -> int:
    """All ranks wait for the slowest one's own work, and then share the experts."""
    decodes = prefill_tokens = 0
    for batch in ranks:
        decodes += len(batch.decoding)
        prefill_tokens += batch.prefill_tokens
    slowest = max(_rank_ticks(ticks, batch, later) for batch in ranks)
    return slowest + ticks.pooled(decodes, prefill_tokens)


def _rank_ticks(ticks: DeviceTicks, batch: RunningBatch, later: int) -> int:
    decodes, load = len(batch.decoding), batch.base_load + batch.load_slope * (batch.step + later)
    if batch.chunks:
        return prefill_ticks(ticks, batch, decodes, load)
    return ticks.own_decode(decodes) + ticks.per_load * load


def prefill_ticks(ticks: DeviceTicks, batch: RunningBatch, decodes: int, load: int) -> int:
    """A rank's own work in a step that prefills, beside these decodes and their load."""
    emitting = len(batch.emitting)
    return (
        ticks.tokens[ticks.width * decodes + batch.prefill_tokens]
        + ticks.logits[decodes + emitting]
        + ticks.rounds[decodes]
        + ticks.per_prompt * emitting
        + ticks.per_sequence * (decodes + batch.chunks)
        + (ticks.any_decode if decodes else 0)
        + ticks.any_prefill
        + ticks.per_load * (floor(load * ticks.beside_prefill) + batch.prefill_load)
        + batch.fetch_ticks
    )
