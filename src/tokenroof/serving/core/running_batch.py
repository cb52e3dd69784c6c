"""The requests that run in one batch. This module keeps count, and a `Scheduler` makes every decision.

A step never visits the decoding requests. Each one's context rises by one in every decode step, so their
attention time and new pages follow from the step number, and a heap says at which step each one finishes.
"""

from bisect import bisect_left
from heapq import heappop, heappush
from math import floor
from typing import TYPE_CHECKING

from tokenroof.serving.core.kv_cache import KvCache
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog

if TYPE_CHECKING:
    from tokenroof.cost.step_table import ContextTable

# An event is a step number and a request's serial number in one integer, which sorts faster than a tuple.
SERIAL_BITS = 30
SERIAL_MASK = (1 << SERIAL_BITS) - 1


class RunningBatch:
    def __init__(self, contexts: "ContextTable", kv: KvCache, log: RequestLog, prefill_only: bool) -> None:
        self.contexts, self.kv, self.log, self.prefill_only = contexts, kv, log, prefill_only
        self.decoding: dict[int, Request] = {}  # The keys are serial numbers, which rise with each request.
        self.prefilling: Request | None = None  # At most one prompt is partly prefilled.
        self.last_serial = 0
        self.step = 0  # This counts only the steps for which the scheduler calls `run_decodes`.
        # At an event a request finishes, or its context passes a boundary, such as a sliding window's size.
        self.events: list[int] = []
        self.attention_base = self.attention_slope = 0  # The decodes' attention time is base + slope * step.
        # `new_pages[step % page_tokens]` has the bytes that a step allocates, and `page_bytes` is their sum.
        # The list holds two copies, so that consecutive steps are always one slice.
        self.page_tokens, self.page_bytes = contexts.page_tokens, 0
        self.new_pages = [0] * 2 * contexts.page_tokens
        self.paused_at = 0  # If the decodes have missed a step, this is the time of their last token.
        self.resumed: list[Request] = []  # These decodes had their last token at some other time.

        # The rest describes the planned step.
        self.runs_decodes = False
        self.repeatable = True  # Only a step that changes nothing but the contexts can start a decode run.
        self.decodes = self.chunks = self.prefill_tokens = self.prefill_attention = self.fetch_ticks = 0
        self.last_chunks: list[Request] = []  # The step completes the prompts of these requests.

    def run_decodes(self) -> bool:
        """Put all decoding requests in the planned step. Return False if their pages overfill the cache."""
        self.runs_decodes, self.decodes = True, len(self.decoding)
        if new_pages := self.new_pages[self.step % self.page_tokens]:
            self.kv.used += new_pages
            return self.kv.used <= self.kv.capacity
        return True

    def pause(self, now: int) -> None:
        """Note that the planned step leaves the decoding requests out."""
        self.repeatable, self.paused_at = False, self.paused_at or now

    def add_chunk(self, request: Request, budget: int) -> bool:
        """Prefill up to `budget` more tokens in the planned step. Return False if their pages do not fit."""
        contexts, kv = self.contexts, self.kv
        start, prompt = request.computed_tokens, request.input_tokens + request.generated_tokens
        end = prompt if prompt - start <= budget else start + budget
        if not request.reserved:
            size = contexts.cache_bytes[end]
            if (used := kv.used + (size - request.kv_bytes)) > kv.capacity:
                return False
            kv.used, request.kv_bytes = used, size
        request.computed_tokens, self.repeatable = end, False
        self.chunks += 1
        self.prefill_tokens += end - start
        self.prefill_attention += floor(
            contexts.prefill_attention[end] + contexts.chunk_start_attention[start]
        )
        if end < prompt:
            self.prefilling = request
            return True
        if request is self.prefilling:
            self.prefilling = None
        self.last_chunks.append(request)
        if request.prefix:
            kv.evict()
            kv.share(request, request.input_tokens // kv.blocks.tokens)
        return True

    def add(self, request: Request) -> None:
        """Start to decode a request whose KV cache was computed before the planned step."""
        self._track(request, request.computed_tokens + 1)
        self.resumed.append(request)
        self.decodes += self.runs_decodes
        self.repeatable = False

    def remove(self, request: Request, now: int) -> None:
        """Take out a decoding request, or the partly prefilled one if the planned step has no chunk of it."""
        self.repeatable = False
        if request is self.prefilling:
            self.prefilling = None
            return
        del self.decoding[request.serial]
        self.decodes -= self.runs_decodes
        request.computed_tokens = context = request.context_offset + self.step - 1
        request.generated_tokens = context + 1 - request.input_tokens
        self._untrack(request, context + self.runs_decodes)
        if request in self.resumed:
            self.resumed.remove(request)
        else:
            request.last_token_at = self.paused_at or now
        if not self.decoding:
            self.paused_at = 0

    def steps_to_event(self) -> int:
        """Count the decode steps up to the next event, the planned step included."""
        events = self.events
        while events[0] & SERIAL_MASK not in self.decoding:  # A removed request leaves its event behind.
            heappop(events)
        return (events[0] >> SERIAL_BITS) - self.step + 1

    def growth(self, steps: int) -> int:
        """Return the bytes of new pages in this many decode steps after the planned one."""
        pages, rest = divmod(steps, self.page_tokens)
        first = (self.step + 1) % self.page_tokens
        return pages * self.page_bytes + sum(self.new_pages[first : first + rest])

    def advance(self, steps: int, now: int, leaving: list[Request]) -> None:
        """End the planned step or decode run. The requests that leave the batch are added to `leaving`."""
        events, log = self.events, self.log
        if self.runs_decodes:
            self.step = step = self.step + steps
            if self.paused_at:
                log.pauses.extend((self.paused_at, now, self.decodes - len(self.resumed)))
                self.paused_at = 0
            if self.resumed:
                log.long_gaps.extend([now - each.last_token_at for each in self.resumed])
                self.resumed.clear()
            while events and events[0] >> SERIAL_BITS < step:
                serial = heappop(events) & SERIAL_MASK
                if request := self.decoding.get(serial):
                    context = request.context_offset + step - 1
                    self._untrack(request, context)
                    if context < request.final_context:
                        self._track(request, context + 1, serial)
                        continue
                    del self.decoding[serial]
                    self.kv.release(request)
                    log.done[request.index] = now
                    leaving.append(request)
        if not self.chunks:
            return
        self.chunks = self.prefill_tokens = self.prefill_attention = self.fetch_ticks = 0
        for request in self.last_chunks:
            if request.generated_tokens:
                log.long_gaps.append(now - request.last_token_at)
            else:
                log.first_token[request.index] = now
            request.generated_tokens += 1
            request.last_token_at = now
            if request.computed_tokens == request.final_context:
                log.done[request.index] = now
                self.kv.release(request)
                leaving.append(request)
            elif self.prefill_only:
                if not self.kv.colocated:
                    self.kv.release(request)
                leaving.append(request)
            else:
                self._track(request, request.computed_tokens + 1)
                if self.paused_at:
                    self.resumed.append(request)
        self.last_chunks.clear()

    def _track(self, request: Request, context: int, serial: int = 0) -> None:
        """Add the request to the sums until its next event. The next decode step brings it to `context`."""
        contexts, step, page = self.contexts, self.step, self.page_tokens
        if not serial:
            self.last_serial = request.serial = serial = self.last_serial + 1
            self.decoding[serial] = request
        request.context_offset = offset = context - step
        boundary, slope, page_bytes = contexts.context_ranges[0]
        if context > boundary:
            boundary, slope, page_bytes = contexts.context_ranges[bisect_left(contexts.boundaries, context)]
        request.attention_base = base = contexts.decode_attention[context] - slope * step
        request.attention_slope = slope
        self.attention_base += base
        self.attention_slope += slope
        if not request.reserved:
            request.page_bytes, place, new_pages = page_bytes, (1 - offset) % page, self.new_pages
            new_pages[place] = new_pages[place + page] = new_pages[place] + page_bytes
            self.page_bytes += page_bytes
        last = request.final_context if request.final_context < boundary else boundary
        heappush(self.events, last - offset << SERIAL_BITS | serial)

    def _untrack(self, request: Request, context: int) -> None:
        """Take the request out of the sums. It has the pages of this context."""
        self.attention_base -= request.attention_base
        self.attention_slope -= request.attention_slope
        if not request.reserved:
            place, new_pages = (1 - request.context_offset) % self.page_tokens, self.new_pages
            new_pages[place] = new_pages[place + self.page_tokens] = new_pages[place] - request.page_bytes
            self.page_bytes -= request.page_bytes
            request.kv_bytes = self.contexts.cache_bytes[context]
