"""One rank's KV memory: what jobs hold, and the prefixes that are kept in the rest."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tokenroof.serving.core.request import Request


@dataclass(frozen=True, slots=True)
class PrefixBlocks:
    """Prefixes are kept in the trace's own blocks, whatever the engine's page."""

    tokens: int
    shared_bytes: int  # of the layers whose cache grows, which jobs with the same prefix hold once
    kept_bytes: int  # of all layers, since a later hit needs the windows too
    spill_blocks: int = 0  # that the lower tier holds
    spill_ticks: int = 0  # to bring one back


class Match(NamedTuple):
    in_use: int  # blocks that running jobs hold already
    on_device: int  # those, and the idle ones after them
    found: int  # those, and the spilled ones after them


class KvCache:
    """Idle blocks count as free, so they need evicting only when someone looks at them: see `trim`."""

    __slots__ = ("blocks", "capacity", "freed", "idle", "spilled", "used", "users")

    def __init__(self, capacity: int, blocks: PrefixBlocks) -> None:
        self.capacity = capacity
        self.blocks = blocks
        self.used = 0
        self.freed = 0  # in all, so that with `used` it counts the bytes that were ever taken
        self.users: dict[int, int] = {}
        self.idle: OrderedDict[int, None] = OrderedDict()  # least recently used first
        self.spilled: OrderedDict[int, None] = OrderedDict()

    def trim(self) -> None:
        """Evict what the growth of `used` has overwritten. It must run before `used` falls."""
        idle, spilled, blocks = self.idle, self.spilled, self.blocks
        for _ in range(len(idle) - max(self.capacity - self.used, 0) // blocks.kept_bytes):
            block, _ = idle.popitem(last=False)
            if blocks.spill_blocks:
                spilled[block] = None
                if len(spilled) > blocks.spill_blocks:
                    spilled.popitem(last=False)

    def match(self, prefix: Sequence[int], most: int) -> Match:
        self.trim()
        most, count, counts = min(most, len(prefix)), 0, []
        for place in (self.users, self.idle, self.spilled):
            while count < most and prefix[count] in place:
                count += 1
            counts.append(count)
        return Match(*counts)

    def share(self, job: Request, count: int) -> None:
        """Turn the job's own copies of its blocks, up to this many, into shared ones."""
        users, duplicates = self.users, 0
        for block in job.prefix[job.shared_blocks : count]:
            if block in users:
                users[block] += 1
                duplicates += 1
            else:
                users[block] = 1
                self.idle.pop(block, None)
                self.spilled.pop(block, None)
            job.shared_blocks += 1
        self.used -= duplicates * self.blocks.shared_bytes

    def release(self, job: Request) -> None:
        if self.idle:
            self.trim()
        self.used -= job.held
        self.freed += job.held
        job.held = 0
        if job.shared_blocks:
            self._unshare(job)

    def _unshare(self, job: Request) -> None:
        users, idle, still_used = self.users, self.idle, 0
        # The tail goes first, so that it is evicted first.
        for block in reversed(job.prefix[: job.shared_blocks]):
            if users[block] > 1:
                users[block] -= 1
                still_used += 1
            else:
                del users[block]
                idle[block] = None
        self.used += still_used * self.blocks.shared_bytes
        self.freed -= still_used * self.blocks.shared_bytes
        job.shared_blocks = 0
