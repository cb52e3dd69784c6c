"""One engine: batches that step together, taking a stretch of pure decode in closed form."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from math import isqrt

from tokenroof.cost.step_table import StepTable
from tokenroof.serving.core.kv_cache import KvCache
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog, pack_segment
from tokenroof.serving.core.running_batch import Policy, RunningBatch
from tokenroof.serving.core.step_timer import Timer

IDLE = -1
NO_LIMIT = 1 << 62


class Replica:
    """A segment is one step, or a stretch of steps that decode the same jobs.

    A job is seen by the first step that starts after it arrives. An idle replica starts one tick after.
    """

    def __init__(
        self, table: StepTable, policy: Policy, stores: Sequence[KvCache], lanes: int, journal: RequestLog
    ) -> None:
        """Each DP-attention rank has a store, which its batches in all pipeline lanes share."""
        by_lane = [
            [RunningBatch(policy, table.contexts, store, journal) for store in stores] for _ in range(lanes)
        ]
        self.batches = [batch for lane in by_lane for batch in lane]
        self.stores = stores
        self.timer = Timer(table, by_lane)
        self.longest_stretch = NO_LIMIT
        self.hands_over, self.token_budget = policy.hands_over, policy.token_budget
        self.segments = bytearray()  # journal.SEGMENT_FIELDS, one after another

        self.end = IDLE
        self.start = self.first_ticks = self.rise = self.steps = 0
        self.repeats = True  # whether the planned step only decodes
        self.grown = 0  # repeats of the planned step whose pages are taken

    @property
    def prompts(self) -> int:
        """Those that are waiting or being prefilled."""
        return sum(len(batch.waiting) + batch.chunks for batch in self.batches)

    def take_preempted(self) -> list[Request]:
        """The youngest first."""
        jobs = [job for batch in self.batches for job in batch.preempted]
        for batch in self.batches:
            batch.preempted.clear()
        return jobs

    def submit(self, job: Request, now: int) -> None:
        batch = min(self.batches, key=lambda each: len(each.waiting) + len(each.decoding) + each.chunks)
        batch.waiting.append(job)
        if len(batch.waiting) == 1 or self.end == IDLE:  # behind a blocked job it changes nothing
            self.interrupt(now)

    def interrupt(self, now: int) -> None:
        """Schedule again when the step under way ends."""
        if self.end == IDLE:
            self.start = self.end = now + 1
        elif self.steps > 1:
            first, rise, elapsed = self.first_ticks, self.rise, now - self.start
            ended = elapsed // first
            ticks = ended * first + rise * (ended * (ended - 1) >> 1)
            if ticks > elapsed:  # the rise matters, so take the root of the series' sum
                lead = 2 * first - rise
                ended = (isqrt(lead * lead + 8 * rise * elapsed) - lead) // (2 * rise)
                ticks = ended * first + rise * (ended * (ended - 1) >> 1)
            if ended + 1 < self.steps:
                self.steps, self.end = ended + 1, self.start + ticks + first + rise * ended

    def take_pages(self) -> None:
        """For the repeats in the segment, which must all have started."""
        if self.steps - 1 > self.grown:
            for batch in self.batches:
                batch.store.used += batch.growth(self.steps - 1) - (self.grown and batch.growth(self.grown))
            self.grown = self.steps - 1

    def advance(self, horizon: int, leaving: list[Request]) -> None:
        """End the segment and start the next. It may go on through those that end by `horizon`.

        Jobs that are done here are added to `leaving`.
        """
        now, batches = self.end, self.batches
        if steps := self.steps:
            self.take_pages()
            self._record()
            for batch in batches:
                batch.finish(steps, now, leaving)

        plans = [batch.schedule(now) for batch in batches]
        self.repeats = all(plans)
        if not any(batch.decoding or batch.chunks for batch in batches):
            # Nothing can run, or else all that could has just been preempted.
            self.steps, self.end = 0, IDLE if self.repeats else now + 1
            return
        steps = 1
        if self.repeats:
            steps = min(
                self.longest_stretch, *(batch.steps_to_event() for batch in batches if batch.decoding)
            )
        first, rise, steps = self.timer.line(self.steps_that_fit(steps))
        self.start, self.first_ticks, self.rise, self.steps, self.grown = now, first, rise, steps, 0
        self.end = now + steps * first + rise * (steps * (steps - 1) >> 1)

    def steps_that_fit(self, steps: int) -> int:
        """The most of these that need no more pages than are free."""
        for rank, store in enumerate(self.stores):
            overflows = partial(_overflows, self.batches[rank :: len(self.stores)], store)
            if steps > 1 and overflows(steps - 1):
                steps = bisect_left(range(steps), True, 1, key=overflows)
        return steps

    def _record(self) -> None:
        prefill_tokens = decodes = resumed = decode_load = prefill_load = 0
        for batch in self.batches:
            prefill_tokens += batch.prefill_tokens
            decodes += len(batch.decoding)
            resumed += len(batch.resumed)
            decode_load += batch.base_load + batch.load_slope * batch.step
            prefill_load += batch.prefill_load
        used = sum(store.used for store in self.stores)
        self.segments += pack_segment(
            self.start,
            self.end,
            self.steps,
            prefill_tokens,
            decodes,
            resumed,
            decode_load,
            prefill_load,
            used,
        )


def _overflows(batches: Sequence[RunningBatch], store: KvCache, repeats: int) -> bool:
    return store.used + sum(batch.growth(repeats) for batch in batches) > store.capacity
