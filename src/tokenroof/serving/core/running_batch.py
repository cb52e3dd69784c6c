"""vLLM's scheduler for one batch, with work for each event and none for each token.

Decoding jobs are never visited. Each is a line in the batch's step number: its attention load is part of one
running sum, its pages are part of a table by phase, and its end waits in a heap.
"""

from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import dataclass
from heapq import heappop, heappush
from math import floor

from tokenroof.cost.step_table import ContextTable
from tokenroof.serving.core.kv_cache import KvCache
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog

# An event is one integer, which a heap orders faster than a tuple: its step, and then its job's ticket.
TICKET_BITS = 30
TICKET_MASK = (1 << TICKET_BITS) - 1


@dataclass(frozen=True, slots=True)
class Policy:
    token_budget: int
    max_sequences: int
    reserves_output: bool = False  # takes a job's whole cache at admission, and so never preempts
    caches_prefixes: bool = True
    hands_over: bool = False  # a job leaves with its first token, to decode elsewhere
    shares_store: bool = False  # with the replica that runs the other phase


class RunningBatch:
    def __init__(self, policy: Policy, contexts: ContextTable, store: KvCache, journal: RequestLog) -> None:
        self.policy, self.contexts, self.store, self.journal = policy, contexts, store, journal
        self.waiting: deque[Request] = deque()
        self.preempted: list[Request] = []  # if they are recomputed elsewhere
        self.decoding: dict[int, Request] = {}  # by ticket, in order of admission
        # A chunk that leaves a prompt unfinished uses up the budget, so there is at most one such.
        self.partial: Request | None = None
        self.tickets = 0
        self.step = 0
        self.events: list[int] = []
        self.base_load = self.load_slope = 0  # the decodes' load at a step is base + slope * step
        self.page_tokens = contexts.page_tokens
        # Bytes of new pages by step number modulo the page, twice over so that any run is one slice.
        self.page_phases = [0] * 2 * contexts.page_tokens
        self.page_bytes = 0  # in one turn of those

        # The step that `schedule` has planned, beyond its decodes.
        self.prefill_tokens = self.chunks = self.prefill_load = self.fetch_ticks = 0
        self.emitting: list[Request] = []  # whose prefill it ends
        self.resumed: list[Request] = []  # decodes that it takes over from another replica

    def schedule(self, now: int) -> bool:
        """Plan the next step and take its memory. True if it is pure decode, and so may be repeated."""
        store, waiting, policy = self.store, self.waiting, self.policy
        while (
            policy.shares_store
            and waiting
            and waiting[0].held
            and len(self.decoding) < min(policy.max_sequences, policy.token_budget)
        ):
            self._resume(waiting.popleft(), now)
        store.used += self.page_phases[self.step % self.page_tokens]
        if job := self.partial:
            held, start = job.held, self._take_chunk(job, policy.token_budget - len(self.decoding))
            if store.used <= store.capacity:
                self._prefill(job, start)
            else:  # pages that it never got must not evict anything
                store.used -= job.held - held
                job.computed, job.held = start, held
                self._preempt(now)
                return False
        elif store.used > store.capacity:
            self._preempt(now)
            return False
        if waiting:
            self.admit(now)
        return not (self.chunks or self.resumed)

    def steps_to_event(self) -> int:
        """Steps, the planned one included, until a job ends or passes an edge of its attention."""
        events = self.events
        while events[0] & TICKET_MASK not in self.decoding:  # left behind by a preemption
            heappop(events)
        return (events[0] >> TICKET_BITS) - self.step + 1

    def growth(self, steps: int) -> int:
        """Bytes of new pages in this many steps after the planned one."""
        turns, rest = divmod(steps, self.page_tokens)
        phase = (self.step + 1) % self.page_tokens
        return turns * self.page_bytes + sum(self.page_phases[phase : phase + rest])

    def finish(self, steps: int, now: int, leaving: list[Request]) -> None:
        """Account for the planned step and its repeats. Jobs that are done here are added to `leaving`."""
        self.step = step = self.step + steps
        events, journal = self.events, self.journal
        if self.resumed:
            journal.long_gaps.extend(now - job.last_token_at for job in self.resumed)
            self.resumed.clear()
        while events and events[0] >> TICKET_BITS < step:
            ticket = heappop(events) & TICKET_MASK
            if job := self.decoding.get(ticket):
                context = job.offset + step - 1
                self._stop_line(job, context)
                if context < job.last_context:
                    self._start_line(job, context + 1, ticket)
                    continue
                del self.decoding[ticket]
                self.store.release(job)
                journal.done[job.index] = now
                leaving.append(job)
        if not self.chunks:
            return
        self.prefill_tokens = self.chunks = self.prefill_load = self.fetch_ticks = 0
        for job in self.emitting:
            if job.emitted:
                journal.long_gaps.append(now - job.last_token_at)
            else:
                journal.first_token[job.index] = now
            job.emitted += 1
            if job.computed < job.last_context and not self.policy.hands_over:
                self._start_line(job, job.computed + 1)
            else:
                self._leave_after_prefill(job, now)
                leaving.append(job)
        self.emitting.clear()

    def admit(self, now: int) -> None:
        """First come, first served, while the whole of the first one's prompt fits."""
        waiting, store, policy, journal = self.waiting, self.store, self.policy, self.journal
        while waiting:
            decodes = len(self.decoding)
            budget = policy.token_budget - decodes - self.prefill_tokens
            if not budget or decodes + self.chunks >= policy.max_sequences:
                return
            job = waiting[0]
            has_cache = job.prefix or job.known_cached or job.computed or job.remnant_mark
            if not has_cache and not policy.reserves_output:
                # Most jobs are new and have nothing cached, and for them this is all that follows.
                prompt, cache_bytes = job.input_tokens, self.contexts.cache_bytes
                if store.used + cache_bytes[prompt] > store.capacity:
                    return
                waiting.popleft()
                journal.admitted[job.index] = now
                job.computed = chunk = prompt if prompt < budget else budget
                job.held = held = cache_bytes[chunk]
                store.used += held
                self._prefill(job, 0)
                continue
            target = job.input_tokens + job.emitted
            needed = whole = self.contexts.cache_bytes[job.last_context if policy.reserves_output else target]
            match = None
            if job.prefix and not job.computed:  # the last token is always computed, for its logits
                match = store.match(job.prefix, min(target - 1, job.input_tokens) // store.blocks.tokens)
                needed -= match.in_use * store.blocks.shared_bytes
            if store.used + needed > store.capacity:
                return
            waiting.popleft()
            if policy.reserves_output or job.computed:
                job.held = whole
                store.used += whole
                if job.computed:  # its cache comes from another replica
                    self._resume(job, now)
                    continue
            if match:
                job.computed = match.found * store.blocks.tokens
                self.fetch_ticks += (match.found - match.on_device) * store.blocks.spill_ticks
            if job.remnant_mark:
                self._readmit(job, now)
            else:
                journal.admitted[job.index] = now
                if match or job.known_cached:
                    journal.hit_tokens[job.index] = job.computed = max(job.computed, job.known_cached)
            if match:  # after `_readmit`, whose mark has counted the shared blocks already
                store.share(job, match.on_device)
            self._prefill(job, self._take_chunk(job, budget))

    def _readmit(self, job: Request, now: int) -> None:
        if job.emitted:
            self._note_wait(job, now)
        if self.policy.caches_prefixes:
            left = job.remnant_mark - self.store.used - self.store.freed
            kept = min(job.remnant_tokens, bisect_right(self.contexts.cache_bytes, left) - 1)
            job.computed = max(job.computed, kept - kept % self.page_tokens)

    def _take_chunk(self, job: Request, budget: int) -> int:
        """Advance the job by a chunk and take its pages. Returns where the chunk starts."""
        start, target = job.computed, job.input_tokens + job.emitted
        job.computed = end = target if target - start <= budget else start + budget
        if not self.policy.reserves_output:
            held = self.contexts.cache_bytes[end]
            self.store.used += held - job.held
            job.held = held
        return start

    def _prefill(self, job: Request, start: int) -> None:
        contexts, end = self.contexts, job.computed
        self.prefill_tokens += end - start
        self.chunks += 1
        self.prefill_load += floor(contexts.prefill_load[end] + contexts.restart_load[start])
        if end < job.input_tokens + job.emitted:
            self.partial = job
            return
        self.partial = None
        self.emitting.append(job)
        if job.prefix:
            self.store.trim()
            self.store.share(job, job.input_tokens // self.store.blocks.tokens)

    def _leave_after_prefill(self, job: Request, now: int) -> None:
        if job.computed == job.last_context:
            self.journal.done[job.index] = now
        job.last_token_at = now
        if job.computed == job.last_context or not self.policy.shares_store:
            self.store.release(job)

    def _resume(self, job: Request, now: int) -> None:
        self._note_wait(job, now)
        self.resumed.append(job)
        self._start_line(job, job.computed + 1)

    def _note_wait(self, job: Request, now: int) -> None:
        waited = self.journal.waited
        waited[job.index] = max(waited[job.index], now - job.last_token_at)

    def _preempt(self, now: int) -> None:
        """The last running job frees all and goes to the front of the queue, until the rest fit."""
        store = self.store
        while self.partial or (store.used > store.capacity and self.decoding):
            if job := self.partial:
                self.partial = None
            else:
                _, job = self.decoding.popitem()
                context = job.offset + self.step
                self._stop_line(job, context)
                job.emitted, job.computed = context - job.input_tokens, context - 1
                if job in self.resumed:
                    self.resumed.remove(job)
                else:
                    job.last_token_at = now
            job.remnant_tokens, job.remnant_mark = job.computed, store.capacity + store.freed + job.held
            store.release(job)
            job.computed = 0
            self.journal.preemptions[job.index] += 1
            if self.policy.shares_store and not self.policy.hands_over:
                self.preempted.append(job)
            else:
                self.waiting.appendleft(job)

    def _start_line(self, job: Request, context: int, ticket: int = 0) -> None:
        """From the coming step, which brings the job to this context, up to its end or the next edge."""
        contexts, step, page = self.contexts, self.step, self.page_tokens
        if not ticket:
            self.tickets = ticket = self.tickets + 1
            self.decoding[ticket] = job
        job.offset = offset = context - step
        edge, slope, pages = contexts.pieces[0]
        if context > edge:
            edge, slope, pages = contexts.pieces[bisect_left(contexts.edges, context)]
        job.base_load = base = contexts.decode_load[context] - slope * step
        job.load_slope = slope
        self.base_load += base
        self.load_slope += slope
        if not self.policy.reserves_output:
            job.page_bytes, phase, phases = pages, (1 - offset) % page, self.page_phases
            phases[phase] = phases[phase + page] = phases[phase] + pages
            self.page_bytes += pages
        last = job.last_context if job.last_context < edge else edge
        heappush(self.events, last - offset << TICKET_BITS | ticket)

    def _stop_line(self, job: Request, context: int) -> None:
        self.base_load -= job.base_load
        self.load_slope -= job.load_slope
        if not self.policy.reserves_output:
            phase, phases = (1 - job.offset) % self.page_tokens, self.page_phases
            phases[phase] = phases[phase + self.page_tokens] = phases[phase] - job.page_bytes
            self.page_bytes -= job.page_bytes
            job.held = self.contexts.cache_bytes[context]
