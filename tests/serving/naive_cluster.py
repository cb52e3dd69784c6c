"""vLLM's scheduler as slowly and plainly as it can be written: the oracle of the simulator.

Every step visits every running request, and memory and attention load are summed afresh. It shares with the
simulator only the table of ticks, the limits, the sizes of a prefix block and the constants of the KV link.
"""

from collections import Counter
from dataclasses import dataclass, field

from tokenroof.workloads.routers import ROUTERS, RoutedRequest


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
    def __init__(self, pool, memory, seen):
        self.config, self.memory, self.seen = pool.scheduler_config, memory, seen
        self.role, self.colocated = pool.role, pool.colocated
        self.cache_bytes, self.page = pool.table.contexts.cache_bytes, pool.table.contexts.page_tokens
        self.waiting, self.running = [], []
        self.work, self.fetch_ticks = [], 0  # the step: each sequence, with the span of tokens it computes

    def plan(self, now):
        """True if it preempted."""
        self.work, self.fetch_ticks, preempted = [], 0, False
        if self.colocated and self.role == "decode":
            while self.waiting and len(self.running) < min(self.config.max_sequences, self.budget()):
                self.running.append(self.waiting.pop(0))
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
        self.seen[f"preempted on a {self.role} replica"] += 1
        self.memory.untouched[sequence] = self.memory.free() + sequence.held
        self.memory.release(sequence)
        sequence.lost_tokens, sequence.computed, sequence.decoding = sequence.computed, 0, False
        sequence.preemptions += 1
        self.waiting.insert(0, sequence)

    def admit(self, sequence, now):
        memory, sizes = self.memory, self.memory.sizes
        if sequence.decoding:  # it has come from a prefill replica
            if self.size(sequence, sequence.known) > memory.free():
                self.seen["transfers that wait for memory"] += 1
                return False
            self.compute(sequence, sequence.known, ())
            return True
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
        ended, started = [], []
        # The decodes end first, which sets the order in which prefix blocks are evicted.
        for sequence, _, end in sorted(self.work, key=lambda each: not each[0].decoding):
            sequence.computed = end
            if end < sequence.known:
                continue
            sequence.token_times.append(now)
            if len(sequence.token_times) == sequence.output:
                sequence.done = now
            if sequence.done or self.role == "prefill":
                self.running.remove(sequence)
                ended.append(sequence)
                if sequence.done or not self.colocated:
                    self.memory.release(sequence)
            elif not sequence.decoding:
                started.append(sequence)
            sequence.decoding = True
        # Decodes are preempted in the reverse of the order in which they began to decode here.
        self.running.sort(key=lambda each: (not each.decoding, each in started))
        self.work = []
        return ended


def step_ticks(table, microbatches):
    """`microbatches` has each pipeline microbatch's ranks, which have `work` and `fetch_ticks`."""

    def on_rank(ticks, rank):
        contexts = table.contexts
        decodes = [end for sequence, _, end in rank.work if sequence.decoding]
        chunks = [(start, end) for sequence, start, end in rank.work if not sequence.decoding]
        load = sum(contexts.decode_attention[context] for context in decodes)
        if chunks:
            load = int(load * ticks.mixed_step_slowdown)
        load += sum(
            int(contexts.prefill_attention[end] + contexts.chunk_start_attention[start])
            for start, end in chunks
        )
        return (
            ticks.tokens[ticks.tokens_per_decode * len(decodes) + sum(end - start for start, end in chunks)]
            + ticks.rounds[len(decodes)]
            + ticks.per_prompt * sum(end == each.known and not each.decoding for each, _, end in rank.work)
            + ticks.logits[sum(end == sequence.known for sequence, _, end in rank.work)]
            + ticks.per_sequence * len(rank.work)
            + ticks.fixed_decode * bool(decodes)
            + ticks.fixed_prefill * bool(chunks)
            + ticks.ticks_per_attention_unit * load
            + rank.fetch_ticks
        )

    def on_devices(ticks, ranks):
        work = [each for rank in ranks for each in rank.work]
        tokens = sum(ticks.tokens_per_decode if each.decoding else end - start for each, start, end in work)
        pooled = (
            ticks.all_ranks_tokens[tokens] + ticks.all_ranks_rounds[sum(each.decoding for each, _, _ in work)]
        )
        return max(on_rank(ticks, rank) for rank in ranks if rank.work) + pooled

    def latency(ranks):
        sequences = max(len(rank.work) for rank in ranks)
        prefills = any(not sequence.decoding for rank in ranks for sequence, _, _ in rank.work)
        host = max(table.launch_time * prefills, table.overlapped_cpu[sequences])
        return max(on_devices(table.all_stages, ranks), host) + table.cpu_overhead[sequences]

    busy = [ranks for ranks in microbatches if any(rank.work for rank in ranks)]
    bottleneck = sum(on_devices(table.slowest_stage, ranks) for ranks in busy) if len(microbatches) > 1 else 0
    return max(bottleneck, *map(latency, busy))


class Engine:
    def __init__(self, pool, memories, scheduler, seen):
        self.pool, self.memories, self.seen = pool, memories, seen
        self.microbatches = [
            [scheduler(pool, memory, seen) for memory in memories] for _ in range(pool.deployment.sharding.pp)
        ]
        self.schedulers = [each for microbatch in self.microbatches for each in microbatch]
        self.wakes = None
        self.link_free = 0
        self.kv_bytes = {}  # in use during the step that ends at each time

    def sequences(self):
        return [sequence for each in self.schedulers for sequence in each.waiting + each.running]

    def prompts(self):
        return sum(not sequence.decoding for sequence in self.sequences())

    def receive(self, sequence, now):
        min(self.schedulers, key=lambda each: len(each.waiting) + len(each.running)).waiting.append(sequence)
        self.wake(now)

    def wake(self, now):
        if self.wakes is None:
            self.wakes = now + 1

    def step(self, now):
        """Returns the sequences that leave, and whether any was preempted."""
        self.kv_bytes[now] = sum(memory.capacity - memory.free() for memory in self.memories)
        ended = [sequence for each in self.schedulers for sequence in each.finish(now)]
        preempted = [each.plan(now) for each in self.schedulers]
        if tokens := sum(end - start for each in self.schedulers for _, start, end in each.work):
            self.wakes = now + step_ticks(self.pool.table, self.microbatches)
            self.seen.update(steps=1, tokens=tokens)
        else:
            self.wakes = now + 1 if any(preempted) else None
        return ended, any(preempted)


def fits(pool, sequence):
    return pool.table.contexts.cache_bytes[sequence.final_context] <= pool.capacity


class Fleet:
    def __init__(self, case, link, scheduler):
        self.case, self.link, self.seen, self.engines = case, link, Counter(), []
        for pool in case.pools:
            for place in range(pool.replicas):
                caches = pool.kv_caches(case.block_tokens)
                memories = [Memory(pool.capacity, kv.blocks, self.seen) for kv in caches]
                if pool.colocated and pool.role == "decode":
                    memories = self.engines[place].memories
                self.engines.append(Engine(pool, memories, scheduler, self.seen))
        self.routers = [ROUTERS[case.router](pool.cache_blocks(case.block_tokens)) for pool in case.pools]
        self.delay = round(case.pools[0].deployment.efficiency.request_s * 1e12)
        self.sizes_seen, self.sent_to_pool = Counter(), Counter()
        self.sequences = [Sequence(*row[1:]) for row in case.rows]
        self.unsent, self.flying = [], []  # the second has (arrival, engine or None, sequence)

    def serve(self):
        case = self.case
        fits_fleet = any if case.pools[0].role == "both" else all
        for row, sequence in zip(case.rows, self.sequences, strict=True):
            if not fits_fleet(fits(pool, sequence) for pool in case.pools):
                self.seen["rejections"] += 1
            elif case.clients and len(self.flying) == case.clients:
                self.unsent.append(sequence)
            else:
                self.send(sequence, 0 if case.clients else row[0])
        while moments := [each.wakes for each in self.engines if each.wakes] + [at for at, *_ in self.flying]:
            now = min(moments)
            for engine in self.engines:
                if engine.wakes == now:
                    self.step(engine, now)
            for flight in [each for each in self.flying if each[0] == now]:
                self.flying.remove(flight)
                self.deliver(flight[2], flight[1] or self.route(flight[2]), now)
        return self

    def send(self, sequence, now):
        sequence.sent = now
        self.flying.append((now + self.delay, None, sequence))

    def deliver(self, sequence, engine, now):
        sequence.replica = self.engines.index(engine)
        engine.receive(sequence, now)

    def with_role(self, role):
        return [engine for engine in self.engines if engine.pool.role == role]

    def load(self, engine):
        return len(engine.sequences()) + sum(target is engine for _, target, _ in self.flying)

    def route(self, sequence):
        number = self.pool_for(sequence) if self.case.size_edges else 0
        engines = [engine for engine in self.engines if engine.pool is self.case.pools[number]]
        request = RoutedRequest(sequence.prompt, sequence.output, sequence.prefix)
        chosen = engines[self.routers[number](request, [self.load(each) for each in engines])]
        if sum(each.prompt for each in chosen.sequences()) >= chosen.pool.scheduler_config.token_budget:
            for mixed in self.with_role("mixed"):
                if mixed.prompts() < chosen.prompts():
                    self.seen["sent to a mixed replica"] += 1
                    chosen = mixed
        return chosen

    def pool_for(self, sequence):
        """Of the pools that it fits, choose the one furthest behind its share of the prompts of this size."""
        pools, size = self.case.pools, sum(sequence.prompt > edge for edge in self.case.size_edges)
        self.sizes_seen[size] += 1

        def claim(number):
            share = pools[number].size_shares[size]
            return share > 0, share * self.sizes_seen[size] - self.sent_to_pool[size, number]

        chosen = max((number for number, pool in enumerate(pools) if fits(pool, sequence)), key=claim)
        self.sent_to_pool[size, chosen] += 1
        self.seen[f"size {size} in pool {chosen}"] += 1
        self.seen["too long for the pool of its size"] += not pools[chosen].size_shares[size]
        return chosen

    def step(self, engine, now):
        ended, preempted = engine.step(now)
        if engine.pool.colocated and engine.pool.role == "decode":
            peer = self.with_role("prefill")[self.with_role("decode").index(engine)]
            for scheduler in engine.schedulers:
                for sequence in [each for each in scheduler.waiting[::-1] if not each.decoding]:
                    scheduler.waiting.remove(sequence)
                    peer.schedulers[0].waiting.insert(0, sequence)
            if peer.sequences() and (ended or preempted):
                self.seen["prefills woken by free memory"] += peer.wakes is None
                peer.wake(now)
        for sequence in ended:
            if not sequence.done:
                self.pass_on(sequence, engine, now)
            elif self.unsent:
                self.send(self.unsent.pop(0), now)

    def pass_on(self, sequence, source, now):
        decoders, link = self.with_role("decode"), self.link
        if source.pool.colocated:
            self.deliver(sequence, decoders[self.engines.index(source)], now)
            return
        size = source.pool.table.contexts.cache_bytes[sequence.prompt]
        self.seen.update({"transfers": 1, "transfers behind another": source.link_free > sequence.admitted})
        source.link_free = max(
            max(source.link_free, sequence.admitted) + round(size * link.ticks_per_byte),
            now + round(min(size, link.trailing_bytes) * link.ticks_per_byte),
        )
        self.flying.append((source.link_free + link.setup_ticks, min(decoders, key=self.load), sequence))
