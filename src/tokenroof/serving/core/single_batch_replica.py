"""A replica of one batch, which is most of them.

It does what `Replica` does, in one loop with no calls on the common path. That doubles a simulation's speed.
"""

from collections.abc import Sequence

from tokenroof.cost.step_table import StepTable
from tokenroof.serving.core.kv_cache import KvCache
from tokenroof.serving.core.replica import IDLE, Replica
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog, pack_segment
from tokenroof.serving.core.running_batch import TICKET_BITS, TICKET_MASK, Policy
from tokenroof.serving.core.step_timer import prefill_ticks


class SingleBatchReplica(Replica):
    def __init__(
        self, table: StepTable, policy: Policy, stores: Sequence[KvCache], lanes: int, journal: RequestLog
    ) -> None:
        super().__init__(table, policy, stores, lanes, journal)
        (self.batch,) = self.batches
        self.load = 0  # of attention, in the segment's first step
        # Unpacked in one go at each call, which is quicker than reading as many attributes.
        self.parts = (self.batch, stores[0], self.batch.decoding, self.batch.events, self.batch.page_phases)
        self.ticks = (table.lone, table.pure_decode, table.host, table.streaming, table.launching)

    def submit(self, job: Request, now: int) -> None:
        waiting = self.batch.waiting
        waiting.append(job)
        if len(waiting) == 1 or self.end == IDLE:
            self.interrupt(now)

    def advance(self, horizon: int, leaving: list[Request]) -> None:
        batch, store, decoding, events, phases = self.parts
        lone, pure_decode, host, streaming, launching = self.ticks
        page, capacity, segments = batch.page_tokens, store.capacity, self.segments
        start, now, steps = self.start, self.end, self.steps
        repeats, step = self.repeats, batch.step
        decodes, load, shares_store = len(decoding), self.load, batch.policy.shares_store
        while True:
            # End the segment.
            if repeats and steps:
                if self.grown:
                    self.take_pages()
                    self.grown = 0
                elif later := steps - 1:
                    phase = (step + 1) % page
                    store.used += later // page * batch.page_bytes + sum(phases[phase : phase + later % page])
                segments += pack_segment(start, now, steps, 0.0, decodes, 0.0, load, 0.0, store.used)
                step += steps
                if events[0] >> TICKET_BITS < step:
                    batch.finish(steps, now, leaving)
                else:
                    batch.step = step
            elif steps:
                segments += pack_segment(
                    start, now, 1.0, batch.prefill_tokens, decodes, len(batch.resumed), load,
                    batch.prefill_load, store.used,
                )  # fmt: skip
                step += 1
                batch.finish(1, now, leaving)

            # Plan the next.
            used = store.used + phases[step % page]
            if batch.partial or used > capacity or shares_store:
                repeats = batch.schedule(now)
            else:
                store.used, repeats = used, True
                if batch.waiting:
                    batch.admit(now)
                    repeats = not (batch.chunks or batch.resumed)
            start, steps = now, 1
            decodes, rise = len(decoding), batch.load_slope
            load = batch.base_load + rise * step

            # Time it.
            if batch.chunks:
                sequences = decodes + batch.chunks
                first = prefill_ticks(lone, batch, decodes, load)
                if first < launching or first < streaming[sequences]:
                    first = max(launching, streaming[sequences])
                now += first + host[sequences]
            elif decodes:
                if repeats:
                    if (event := events[0]) & TICKET_MASK in decoding:
                        steps = (event >> TICKET_BITS) - step + 1
                    else:
                        steps = batch.steps_to_event()
                    if steps > self.longest_stretch:
                        steps = self.longest_stretch
                    if store.used + batch.page_bytes * (steps // page + 1) > capacity:
                        steps = self.steps_that_fit(steps)
                first = pure_decode[decodes] + load
                if first >= streaming[decodes]:
                    first += host[decodes]
                else:
                    first, rise, steps = self.timer.line(steps)
                now += steps * first + rise * (steps * (steps - 1) >> 1)
            else:
                self.steps, self.repeats, self.end = 0, repeats, IDLE if repeats else now + 1
                return
            if now > horizon:
                self.start, self.end, self.steps = start, now, steps
                self.first_ticks, self.rise = first, rise
                self.repeats, self.load = repeats, load
                return
