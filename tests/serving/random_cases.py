"""Small seeded workloads on small deployments, with limits tight enough for every rule to matter."""

import random
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from serving import naive_cluster
from serving.simulations import started_pools

from tokenroof.deploy.fleet import Fleet
from tokenroof.scenario.scenario import build_scenario
from tokenroof.serving.core.cluster import Cluster
from tokenroof.serving.core.replica import Replica
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog
from tokenroof.serving.fleet_router import router_of
from tokenroof.serving.meter import STEP_RECORD
from tokenroof.serving.run import layout_of
from tokenroof.workloads.requests import Requests
from tokenroof.workloads.routers import ROUTERS

LONGEST_PROMPT, LONGEST_OUTPUT, LARGEST_BUDGET = 160, 120, 256
ENGINES = ("vllm", "sglang", "trtllm", "llama.cpp", "ideal")
MODELS = {
    "full": ("llama-3.2-1b", {}),
    "sliding": ("mistral-7b", {"model.sliding_window": 40}),
    "full and sliding": ("gpt-oss-20b", {"model.sliding_window": 24}),
    "chunked": ("llama-4-scout-17b-16e", {"model.attention_chunk_size": 27, "model.layers": 8}),
    "top-k": ("deepseek-v3.2", {"model.index_topk": 50, "model.layers": 5}),
    "latent": ("deepseek-v2-lite", {}),
    "recurrent": ("nemotron-3-nano-30b-a3b", {}),
    "speculating": ("qwen3-30b-a3b", {}, {"speculation": "mtp", "attention": "window:60"}),
    "diffusing": ("llada-8b", {}, {"diffusion": "dual-cache", "unmasked_tokens": 3}),
    "seeing": ("qwen2.5-vl-7b", {}, {"image_tokens": 20}),
}
SHARDINGS = {
    "one device": {"tp": 1},
    "pipeline": {"tp": 1, "pp": 3},
    "ranks": {"tp": 2, "dp_attention": True},
    "ranks in a pipeline": {"tp": 2, "pp": 2, "dp_attention": True},
}
SPLITS = {
    "none": {},
    "disaggregated": {"prefill_replicas": 2},
    "mixed": {"prefill_replicas": 1, "mixed_replicas": 1},
    "semi-PD": {"prefill_share": 0.4},
}
HOST_TIER = {"hardware.memory.host.capacity": "1 GB", "hardware.memory.host.bandwidth": "2 GB/s"}
# A run that takes more turns than this is going round in circles.
MOST_ADVANCES = 100_000


@cache
def pools_for(model, engine, sharding, split="none"):
    name, changes, *more = MODELS[model]
    options = {"model": name, "hardware": "h200-sxm", "engine": engine, "spill_to": "host"} | dict(*more)
    options |= {"set": changes | HOST_TIER, "max_num_batched_tokens": LARGEST_BUDGET}
    longest = Requests(None, np.array([LONGEST_PROMPT]), np.array([LONGEST_OUTPUT]))
    return started_pools(build_scenario(options | SHARDINGS[sharding] | SPLITS[split]), longest)


@dataclass(frozen=True)
class Case:
    pools: list
    rows: list  # tick, prompt, output, stated hit, prefix
    block_tokens: int = 16
    router: str = "least-load"
    clients: int | None = None
    size_edges: tuple = ()


def random_case(seed, model, split="none", shardings=tuple(SHARDINGS)):
    draw = random.Random(f"{seed} {model} {split}")
    # Each table costs more than a run, so a model is built in only some of the ways.
    ways = list(product(ENGINES, shardings))
    ways = [("vllm", shardings[0]), *random.Random(model + split).sample(ways, 5 if split == "none" else 2)]
    pools = pools_for(model, *draw.choice(ways), split)
    block = draw.choice([16, 16, 32, 48])
    tokens, caching = draw.choice([150, 280, 280, 400, 600, 5000]), draw.random() < 0.8
    limits = {
        "token_budget": draw.choice([3, 17, 32, 64, LARGEST_BUDGET]),
        "max_sequences": draw.choice([1, 3, 8, 64, 64]),
    }
    replicas, offload_blocks = draw.choice([1, 1, 2, 3]), draw.choice([0, 0, 2, 30])

    def tightened(pool):
        sizes, config = pool.table.contexts.cache_bytes, pool.scheduler_config
        block_bytes = block * sum(pool.footprint.kv_per_token.values())
        return replace(
            pool,
            replicas=replicas if split == "semi-PD" or pool.role in ("both", "decode") else pool.replicas,
            capacity=sizes[140] * tokens // 140,
            scheduler_config=replace(config, **limits, caches_prefixes=caching and config.caches_prefixes),
            offload=replace(pool.offload, capacity=offload_blocks * block_bytes) if offload_blocks else None,
        )

    pools = [tightened(pool) for pool in pools]
    step = (
        pools[0].table.all_stages.tokens[1]
        + pools[0].table.all_stages.all_ranks_tokens[1]
        + pools[0].table.cpu_overhead[1]
    )
    rows = _rows(draw, step * draw.choice([1, 10, 60]), block, pools[0].scheduler_config.caches_prefixes)
    return Case(pools, rows, block, draw.choice(list(ROUTERS)), draw.choice([None, None, None, 2, 9]))


def size_routed_case(seed, model):
    """Two unlike pools. One takes the short prompts, they split the middle ones, and the other the long."""
    case, other = random_case(seed, model), random_case(seed + 1000, model)
    (first,), (second,) = case.pools, other.pools
    config = replace(second.scheduler_config, caches_prefixes=first.scheduler_config.caches_prefixes)
    pools = [
        replace(first, size_shares=(1, 0.25, 0)),
        replace(second, size_shares=(0, 0.75, 1), scheduler_config=config),
    ]
    return replace(case, pools=pools, size_edges=(32, 100))


def _rows(draw, mean_gap, block, caching):
    rows, now, nodes = [], 0, {}
    sharing, stating = caching and draw.random() < 0.8, caching and draw.random() < 0.15
    for _ in range(draw.randint(8, 26)):
        now += draw.choice([0, 0, 1, round(draw.expovariate(0.3 / mean_gap))])
        prompt = draw.choice([1, 2 * block, *(draw.randint(1, LONGEST_PROMPT) for _ in range(4))])
        output = draw.choice([1, 2, draw.randint(1, 20), *(draw.randint(1, LONGEST_OUTPUT) for _ in "ab")])
        # Paths through a tree, so that an id stands for all the blocks before it too.
        path = [draw.randrange(3), *(draw.random() < 0.15 for _ in range((prompt - 1) // block))]
        prefix = tuple(nodes.setdefault(tuple(path[: end + 1]), len(nodes)) for end in range(len(path)))
        rows.append(
            (now, prompt, output, draw.randrange(prompt) if stating else 0, prefix if sharing else ())
        )
    return rows


@dataclass(frozen=True)
class Played:
    log: RequestLog
    cluster: Cluster

    @property
    def replicas(self):
        return self.cluster.layout.replicas

    def by_request(self):
        """Ticks, with None for never."""
        names = ("admitted", "first_token", "done", "preemptions", "hit_tokens", "replica")
        columns = [[None if each != each else each for each in getattr(self.log, name)] for name in names]
        return list(zip(*columns, strict=True))

    def step_log(self):
        return np.frombuffer(b"".join(replica.step_log for replica in self.replicas), STEP_RECORD)

    def gaps(self):
        """The number of gaps between two tokens of a request, and the sum of their ticks."""
        each, (paused, resumed, requests) = self.step_log(), np.reshape(self.log.pauses, (-1, 3)).T
        steady = each["decodes"] - each["delayed"]
        return (
            steady @ each["steps"] + requests.sum() + len(self.log.long_gaps),
            steady @ (each["end"] - each["start"]) + requests @ (resumed - paused) + sum(self.log.long_gaps),
        )

    def tokens(self):
        each = self.step_log()
        return int(np.sum(each["steps"] * (each["prefill_tokens"] + each["decodes"])))


def play(case, *, fast_path=True):
    log = RequestLog(len(case.rows))
    layout = layout_of(case.pools, case.block_tokens, log)
    if not fast_path:
        general = [
            Replica(each.timer.table, [each.schedulers]) if len(each.schedulers) == 1 else each
            for each in layout.replicas
        ]
        layout = replace(layout, replicas=general)
    for replica in layout.replicas:
        _watch(replica)
    router = router_of(Fleet(tuple(case.pools), case.router, case.size_edges), case.block_tokens)
    cluster = Cluster(layout, router, log)
    cluster.run(((row[0], Request(index, *row[1:])) for index, row in enumerate(case.rows)), case.clients)
    return Played(log, cluster)


def _watch(replica):
    advance, turns = replica.advance, iter(range(MOST_ADVANCES))

    def watched(until, leaving):
        assert next(turns, None) is not None, "the run does not end"
        advance(until, leaving)
        assert all(0 <= kv.used <= kv.capacity for kv in replica.kv_caches)

    replica.advance = watched


def compare(case, naive_scheduler=naive_cluster.Scheduler, fast_paths=(True,)):
    """Hold the simulator to the oracle. Returns the oracle's sequences, and a count of what happened."""
    plays = [play(case, fast_path=each) for each in fast_paths]
    oracle = naive_cluster.Fleet(case, plays[0].cluster.layout.transfer, naive_scheduler).serve()
    sequences, seen = oracle.sequences, oracle.seen
    for played in plays:
        assert played.by_request() == [
            (s.admitted, min(s.token_times, default=None), s.done, s.preemptions, s.hit, s.replica)
            for s in sequences
        ]
        steps = played.step_log()["steps"]
        assert (steps.sum(), played.tokens()) == (seen["steps"], seen["tokens"])
        assert played.gaps() == (
            sum(len(s.token_times) - 1 for s in sequences if s.done),
            sum(s.done - s.token_times[0] for s in sequences if s.done),
        )
        for replica, engine in zip(played.replicas, oracle.engines, strict=True):
            records = np.frombuffer(replica.step_log, STEP_RECORD)
            assert records["kv_bytes"].tolist() == [engine.kv_bytes[end] for end in records["end"].tolist()]
        check_conservation(case, played)
    return sequences, seen + Counter({"long decode runs": int((steps > 20).sum())})


def seen_in(cases, **how):
    """Compare each case with the oracle, and count what happened in all of them."""
    seen = Counter()
    for number, case in enumerate(cases):
        try:
            seen += compare(case, **how)[1]
        except AssertionError as error:
            error.add_note(f"case {number}")
            raise
    return seen


def check_conservation(case, played):
    assert played.cluster.loads == [0] * len(played.replicas)
    for replica in played.replicas:
        assert [(kv.used, kv.ref_counts) for kv in replica.kv_caches] == [(0, {})] * len(replica.kv_caches)
    needed = 0
    for (_, prompt, output, _, _), outcome in zip(case.rows, played.by_request(), strict=True):
        admitted, first_token, done, preemptions, hit_tokens, _ = outcome
        context = prompt + output - 1
        room = [pool.table.contexts.cache_bytes[context] <= pool.capacity for pool in case.pools]
        fits = any(room) if case.size_edges else all(room)
        assert (done is not None) == fits
        if fits:
            assert admitted < first_token <= done
            # On its return, a preempted request may hit blocks that it missed at first.
            needed += output if preemptions else context - hit_tokens
    if any(played.log.preemptions):
        assert played.tokens() >= needed
    else:
        assert played.tokens() == needed
