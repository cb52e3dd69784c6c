"""vLLM's scheduler as slowly and plainly as it can be written: the oracle of the simulator.

Every step visits every running request, and memory and attention load are summed afresh. It shares with the
simulator only the table of ticks, the limits, and the sizes of a prefix block.
"""

from collections import Counter
from dataclasses import dataclass, field

from tokenroof.workloads.routers import RoutedRequest


@dataclass(eq=False)
class Sequence:
    prompt: int
    output: int
    stated_hit: int
    prefix: tuple
    sent: int | None = None
    admitted: int | None = None
    done: int | None = None
    replica: int = 0
    hit: int = 0
    preemptions: int = 0
    token_times: list = field(default_factory=list)
    computed: int = 0
    decoding: bool = False
    held: int = 0
    blocks: tuple = ()
    lost_tokens: int = 0  # whose KV it had when it was preempted

    @property
    def known(self):
        return self.prompt + len(self.token_times)

    @property
    def final_context(self):
        return self.prompt + self.output - 1


class Memory:
    def __init__(self, capacity, sizes, seen):
        self.capacity, self.sizes, self.seen = capacity, sizes, seen
        self.holders = []
        self.unused, self.offloaded = [], []  # the oldest first
        self.untouched = {}  # by preempted sequence: its bytes and the free ones then, less all taken since

    def in_use(self):
        return {block for each in self.holders for block in each.blocks}

    def free(self):
        copies = sum(len(each.blocks) for each in self.holders) - len(self.in_use())
        return self.capacity - sum(each.held for each in self.holders) + copies * self.sizes.shared_bytes

    def hold(self, sequence, size, blocks):
        before = self.free()
        if sequence not in self.holders:
            self.holders.append(sequence)
        sequence.held, sequence.blocks = size, blocks
        self.unused = [block for block in self.unused if block not in blocks]
        self.offloaded = [block for block in self.offloaded if block not in blocks]
        for waiting in self.untouched:
            self.untouched[waiting] -= before - self.free()
        self.evict()

    def release(self, sequence):
        self.holders.remove(sequence)
        self.unused += [block for block in sequence.blocks[::-1] if block not in self.in_use()]
        sequence.held, sequence.blocks = 0, ()
        self.evict()

    def evict(self):
        free = self.free()
        assert free >= 0
        while len(self.unused) * self.sizes.cached_bytes > free:
            self.seen["evictions"] += 1
            self.offloaded.append(self.unused.pop(0))
            if len(self.offloaded) > self.sizes.offload_blocks:
                self.offloaded.pop(0)


class Scheduler:
    def __init__(self, config, contexts, memory, seen):
        self.config, self.memory, self.seen = config, memory, seen
        self.cache_bytes, self.page = contexts.cache_bytes, contexts.page_tokens
        self.waiting, self.running = [], []
        self.work, self.fetch_ticks = [], 0  # the step: each sequence, with the span of tokens it computes

    def plan(self, now):
        """True if it preempted."""
        self.work, self.fetch_ticks, preempted = [], 0, False
        for sequence in list(self.running):
            end = min(sequence.known, sequence.computed + self.budget())
            while sequence in self.running and self.size(sequence, end) - sequence.held > self.memory.free():
                self.preempt(self.running.pop())
                preempted = True
            if sequence in self.running:
                self.compute(sequence, end, sequence.blocks)
        while (
            not preempted
            and self.waiting
            and self.budget()
            and len(self.running) < self.config.max_sequences
            and self.admit(self.waiting[0], now)
        ):
            self.running.append(self.waiting.pop(0))
        return preempted

    def budget(self):
        return self.config.token_budget - sum(end - start for _, start, end in self.work)

    def size(self, sequence, context):
        return self.cache_bytes[sequence.final_context if self.config.reserves_output else context]

    def compute(self, sequence, end, blocks):
        if (size := self.size(sequence, end)) != sequence.held:
            self.memory.hold(sequence, size, blocks)
        if end == sequence.known and not sequence.decoding:
            self.memory.hold(sequence, size, sequence.prefix[: sequence.prompt // self.memory.sizes.tokens])
        self.work.append((sequence, sequence.computed, end))

    def preempt(self, sequence):
        self.seen["preempted decodes" if sequence.decoding else "preempted prefills"] += 1
        self.memory.untouched[sequence] = self.memory.free() + sequence.held
        self.memory.release(sequence)
        sequence.lost_tokens, sequence.computed, sequence.decoding = sequence.computed, 0, False
        sequence.preemptions += 1
        self.waiting.insert(0, sequence)

    def admit(self, sequence, now):
        memory, sizes = self.memory, self.memory.sizes
        in_use, found = memory.in_use(), []
        for block in sequence.prefix[: min(sequence.known - 1, sequence.prompt) // sizes.tokens]:
            if block not in in_use and block not in memory.unused and block not in memory.offloaded:
                break
            found.append(block)
        borrowed = len(in_use.intersection(found)) * sizes.shared_bytes
        if self.size(sequence, sequence.known) - borrowed > memory.free():
            return False

        on_device = tuple(block for block in found if block not in memory.offloaded)
        self.fetch_ticks += (len(found) - len(on_device)) * sizes.fetch_ticks
        self.seen.update({"hits": len(on_device), "offloaded hits": len(found) - len(on_device)})
        sequence.computed = len(found) * sizes.tokens
        if sequence.admitted is None:
            sequence.admitted = now
            sequence.hit = sequence.computed = max(sequence.computed, sequence.stated_hit)
        else:
            left, kept = memory.untouched.pop(sequence), 0
            while kept + self.page <= sequence.lost_tokens and self.cache_bytes[kept + self.page] <= left:
                kept += self.page
            if self.config.caches_prefixes and kept > sequence.computed:
                self.seen["pages got back"] += 1
                sequence.computed = kept
        self.compute(sequence, min(sequence.known, sequence.computed + self.budget()), on_device)
        return True

    def finish(self, now):
        ended = []
        for sequence, _, end in self.work:
            sequence.computed = end
            if end == sequence.known:
                sequence.token_times.append(now)
                sequence.decoding = True
            if len(sequence.token_times) == sequence.output:
                sequence.done = now
                self.running.remove(sequence)
                self.memory.release(sequence)
                ended.append(sequence)
        self.work = []
        return ended


def step_ticks(table, microbatches):
    """`microbatches` has each pipeline microbatch's ranks, which have `work` and `fetch_ticks`."""

    def on_rank(ticks, rank):
        contexts = table.contexts
        decodes = [end for sequence, _, end in rank.work if sequence.decoding]
        chunks = [(start, end) for sequence, start, end in rank.work if not sequence.decoding]
        load = sum(contexts.decode_load[context] for context in decodes)
        if chunks:
            load = int(load * ticks.beside_prefill)
        load += sum(int(contexts.prefill_load[end] + contexts.restart_load[start]) for start, end in chunks)
        return (
            ticks.tokens[ticks.width * len(decodes) + sum(end - start for start, end in chunks)]
            + ticks.rounds[len(decodes)]
            + ticks.per_prompt * sum(end == each.known and not each.decoding for each, _, end in rank.work)
            + ticks.logits[sum(end == sequence.known for sequence, _, end in rank.work)]
            + ticks.per_sequence * len(rank.work)
            + ticks.any_decode * bool(decodes)
            + ticks.any_prefill * bool(chunks)
            + ticks.per_load * load
            + rank.fetch_ticks
        )

    def on_devices(ticks, ranks):
        work = [each for rank in ranks for each in rank.work]
        tokens = sum(ticks.width if each.decoding else end - start for each, start, end in work)
        pooled = ticks.pooled_tokens[tokens] + ticks.pooled_rounds[sum(each.decoding for each, _, _ in work)]
        return max(on_rank(ticks, rank) for rank in ranks if rank.work) + pooled

    def latency(ranks):
        sequences = max(len(rank.work) for rank in ranks)
        prefills = any(not sequence.decoding for rank in ranks for sequence, _, _ in rank.work)
        host = max(table.launching * prefills, table.streaming[sequences])
        return max(on_devices(table.whole, ranks), host) + table.host[sequences]

    busy = [ranks for ranks in microbatches if any(rank.work for rank in ranks)]
    bottleneck = sum(on_devices(table.slowest_stage, ranks) for ranks in busy) if len(microbatches) > 1 else 0
    return max(bottleneck, *map(latency, busy))


class Engine:
    def __init__(self, pool, block_tokens, seen):
        self.table, self.seen = pool.table, seen
        memories = [Memory(pool.capacity, kv.blocks, seen) for kv in pool.kv_caches(block_tokens)]
        self.microbatches = [
            [Scheduler(pool.scheduler_config, pool.table.contexts, memory, seen) for memory in memories]
            for _ in range(pool.deployment.sharding.pp)
        ]
        self.schedulers = [scheduler for microbatch in self.microbatches for scheduler in microbatch]
        self.wakes = None

    def load(self):
        return sum(len(each.waiting) + len(each.running) for each in self.schedulers)

    def receive(self, sequence, now):
        min(self.schedulers, key=lambda each: len(each.waiting) + len(each.running)).waiting.append(sequence)
        if self.wakes is None:
            self.wakes = now + 1

    def step(self, now):
        ended = [sequence for each in self.schedulers for sequence in each.finish(now)]
        preempted = [each.plan(now) for each in self.schedulers]
        if tokens := sum(end - start for each in self.schedulers for _, start, end in each.work):
            self.wakes = now + step_ticks(self.table, self.microbatches)
            self.seen.update(steps=1, tokens=tokens)
        else:
            self.wakes = now + 1 if any(preempted) else None
        return ended


def serve(pool, rows, block_tokens, router, clients):
    """Rows are (tick, prompt, output, stated hit, prefix). Returns the sequences, and what happened."""
    seen = Counter()
    engines = [Engine(pool, block_tokens, seen) for _ in range(pool.replicas)]
    delay = round(pool.deployment.efficiency.request_s * 1e12)
    sequences = [Sequence(*row[1:]) for row in rows]
    unsent, flying = [], []
    for row, sequence in zip(rows, sequences, strict=True):
        if pool.table.contexts.cache_bytes[sequence.final_context] > pool.capacity:
            seen["rejections"] += 1
        elif clients and len(flying) == clients:
            unsent.append(sequence)
        else:
            sequence.sent = 0 if clients else row[0]
            flying.append(sequence)

    while moments := [each.wakes for each in engines if each.wakes] + [s.sent + delay for s in flying[:1]]:
        now = min(moments)
        for engine in engines:
            for _ in engine.step(now) if engine.wakes == now else ():
                if unsent:
                    unsent[0].sent = now
                    flying.append(unsent.pop(0))
        while flying and flying[0].sent + delay == now:
            sequence = flying.pop(0)
            request = RoutedRequest(sequence.prompt, sequence.output, sequence.prefix)
            sequence.replica = router(request, [each.load() for each in engines])
            engines[sequence.replica].receive(sequence, now)
    return sequences, seen
