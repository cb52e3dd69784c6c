"""The event loop: requests arrive, are routed, and pass through one replica or two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count, islice
from typing import NamedTuple

from tokenroof.base.errors import InputError
from tokenroof.serving.core.replica import IDLE, Replica
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog
from tokenroof.workloads.routers import RoutedRequest, Router

# A replica's next event is one integer, its time and then the replica's number.
_NUMBER_BITS = 16
_NUMBER_MASK = (1 << _NUMBER_BITS) - 1
_NEVER = 1 << 126
_ROUTED = -1

# Each job with the tick at which it is sent; in a closed loop, that is left to the cluster.
Arrivals = Iterator[tuple[int, Request]]


class Transfer(NamedTuple):
    """Moves a cache from a prefill replica to a decode replica."""

    cache_bytes: Sequence[int]  # on one of the sender's devices, by context
    ticks_per_byte: float
    trailing_bytes: int  # the most that is left to send when the prefill ends
    setup_ticks: int


@dataclass(frozen=True, kw_only=True)
class ClusterLayout:
    """Replicas by number. Requests enter at `entry`, and those that it hands over go on to `decode`."""

    replicas: Sequence[Replica]
    entry: range
    decode: range = range(0)
    mixed: range = range(0)
    transfer: Transfer | None = None  # None where a replica hands over to its peer
    request_ticks: int  # from a client to the scheduler
    longest_context: int  # that can be served


class Cluster:
    def __init__(self, layout: ClusterLayout, router: Router, journal: RequestLog) -> None:
        self.layout, self.router, self.journal = layout, router, journal
        self.loads = [0] * len(layout.replicas)
        self.prompt_tokens = [0] * len(layout.replicas)  # sent to each prefill replica and not yet prefilled
        self.link_free = [0] * len(layout.replicas)
        self.events: list[int] = []
        self.in_transit: list[
            tuple[int, int, int, Request]
        ] = []  # when it lands, a serial, where, and the job
        self.serials = count()
        self.leaving: list[Request] = []
        self.unsent: Iterator[Request] = iter(())  # of a closed loop

    def run(self, arrivals: Arrivals, clients: int | None) -> None:
        """`clients` makes a closed loop."""
        layout = self.layout
        if clients:
            self.unsent = (job for _, job in arrivals if job.last_context <= layout.longest_context)
            for job in islice(self.unsent, clients):
                self._send(job, 0)
        elif len(layout.replicas) == 1:
            self._feed_only_replica(arrivals)
        else:
            # Where no job passes from one replica to another, each can run on alone until the next arrival.
            run_until = self._run_apart if not layout.decode else self._run_together
            arrived, delay, longest = self.journal.arrived, layout.request_ticks, layout.longest_context
            for at, job in arrivals:
                arrived[job.index] = at
                if job.last_context <= longest:  # a request that could never fit is turned away
                    run_until(at + delay)
                    self._submit(job, self._route(job), at + delay)
        self._run_together(_NEVER)

    def _feed_only_replica(self, arrivals: Arrivals) -> None:
        """With nothing to route and no events to order."""
        (replica,), arrived, leaving = self.layout.replicas, self.journal.arrived, self.leaving
        delay, longest = self.layout.request_ticks, self.layout.longest_context
        for at, job in arrivals:
            arrived[job.index] = at
            if job.last_context <= longest:
                at += delay
                while IDLE < replica.end <= at:
                    replica.advance(at, leaving)
                    leaving.clear()
                replica.submit(job, at)
        while replica.end != IDLE:
            replica.advance(_NEVER, leaving)

    def _run_apart(self, until: int) -> None:
        events, leaving, last = self.events, self.leaving, until << _NUMBER_BITS | _NUMBER_MASK
        while events and events[0] <= last:
            event = heappop(events)
            replica = self.layout.replicas[number := event & _NUMBER_MASK]
            if replica.end == event >> _NUMBER_BITS:  # or else its stretch was cut short
                replica.advance(until, leaving)
                if replica.end != IDLE:
                    heappush(events, replica.end << _NUMBER_BITS | number)
                if leaving:
                    self.loads[number] -= len(leaving)
                    leaving.clear()

    def _run_together(self, until: int) -> None:
        """Takes every event in order of time. A replica's own go before those that land at the same tick."""
        events, in_transit = self.events, self.in_transit
        while True:
            lands = in_transit[0][0] if in_transit else _NEVER
            if events and (now := events[0] >> _NUMBER_BITS) <= until and now <= lands:
                number = heappop(events) & _NUMBER_MASK
                if self.layout.replicas[number].end == now:
                    self._advance(number, now)
            elif in_transit and lands <= until:
                now, _, number, job = heappop(in_transit)
                self._submit(job, self._route(job) if number == _ROUTED else number, now)
            else:
                return

    def _advance(self, number: int, now: int) -> None:
        replica, leaving = self.layout.replicas[number], self.leaving
        if self.layout.decode and not self.layout.transfer:
            self._advance_beside_peer(number, now, leaving)
        else:
            replica.advance(now, leaving)
        if replica.end != IDLE:
            heappush(self.events, replica.end << _NUMBER_BITS | number)
        self.loads[number] -= len(leaving)
        for job in leaving:
            if replica.hands_over:
                self.prompt_tokens[number] -= job.input_tokens
                if job.computed < job.last_context:
                    self._hand_over(job, number, now)
                    continue
            if following := next(self.unsent, None):
                self._send(following, now)
        leaving.clear()

    def _send(self, job: Request, now: int) -> None:
        self.journal.arrived[job.index] = now
        heappush(self.in_transit, (now + self.layout.request_ticks, next(self.serials), _ROUTED, job))

    def _route(self, job: Request) -> int:
        layout, loads, number = self.layout, self.loads, 0
        if len(loads) > 1:
            request = RoutedRequest(job.input_tokens, job.last_context - job.input_tokens + 1, job.prefix)
            number = self.router(request, loads[: len(layout.entry)])
            if number not in layout.entry:
                raise InputError(
                    f"the router chose {number!r}; return a replica from 0 to {layout.entry[-1]}."
                )
            number = int(number)
            # As in Splitwise, a prompt that would wait a whole step goes to an emptier mixed replica.
            if layout.mixed and self.prompt_tokens[number] >= layout.replicas[number].token_budget:
                spare = min(layout.mixed, key=lambda each: layout.replicas[each].prompts)
                if layout.replicas[spare].prompts < layout.replicas[number].prompts:
                    number = spare
            self.prompt_tokens[number] += job.input_tokens
        loads[number] += 1
        return number

    def _submit(self, job: Request, number: int, now: int) -> None:
        self.journal.replica[job.index] = number
        replica = self.layout.replicas[number]
        end = replica.end
        replica.submit(job, now)
        if replica.end != end:
            heappush(self.events, replica.end << _NUMBER_BITS | number)

    def _hand_over(self, job: Request, source: int, now: int) -> None:
        layout, loads = self.layout, self.loads
        if (transfer := layout.transfer) is None:
            loads[layout.decode[source]] += 1
            self._submit(job, layout.decode[source], now)
            return
        # Layers are sent as they are computed, one cache after another on the sender's link.
        size = transfer.cache_bytes[job.computed]
        start = max(self.link_free[source], int(self.journal.admitted[job.index]))
        trailing = now + round(min(size, transfer.trailing_bytes) * transfer.ticks_per_byte)
        self.link_free[source] = sent = max(start + round(size * transfer.ticks_per_byte), trailing)
        decode_loads = loads[layout.decode.start : layout.decode.stop]
        number = layout.decode[decode_loads.index(min(decode_loads))]
        loads[number] += 1
        heappush(self.in_transit, (sent + transfer.setup_ticks, next(self.serials), number, job))

    def _advance_beside_peer(self, number: int, now: int, leaving: list[Request]) -> None:
        """Two replicas on one store must each see what the other has taken and freed."""
        layout = self.layout
        replica = layout.replicas[number]
        other = layout.decode[number] if replica.hands_over else number - layout.decode.start
        peer = layout.replicas[other]
        end = peer.end
        if replica.hands_over and peer.steps > 1:
            peer.interrupt(now)
            peer.take_pages()
        replica.advance(now, leaving)
        if not replica.hands_over:
            # The jobs that it preempts go back to be prefilled.
            for job in replica.take_preempted():
                self.loads[number] -= 1
                self.loads[other] += 1
                self.prompt_tokens[other] += job.input_tokens
                peer.batches[0].waiting.appendleft(job)
            if peer.prompts and (leaving or not replica.repeats):
                peer.interrupt(now)
        if peer.end != end:
            heappush(self.events, peer.end << _NUMBER_BITS | other)
