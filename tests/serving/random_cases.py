"""Small seeded workloads on small deployments, with limits tight enough for every rule to matter."""

import random
from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from serving.simulations import started_pools

from tokenroof.scenario.scenario import build_scenario
from tokenroof.serving.core.cluster import Cluster
from tokenroof.serving.core.replica import Replica
from tokenroof.serving.core.request import Request
from tokenroof.serving.core.request_log import RequestLog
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
    step = pools[0].table.whole.tokens[1] + pools[0].table.whole.pooled_tokens[1] + pools[0].table.host[1]
    rows = _rows(draw, step * draw.choice([1, 10, 60]), block, pools[0].scheduler_config.caches_prefixes)
    return Case(pools, rows, block, draw.choice(list(ROUTERS)), draw.choice([None, None, None, 2, 9]))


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
    cluster = Cluster(layout, ROUTERS[case.router](50), log)
    cluster.run(((row[0], Request(index, *row[1:])) for index, row in enumerate(case.rows)), case.clients)
    return Played(log, cluster)


def _watch(replica):
    advance, turns = replica.advance, iter(range(MOST_ADVANCES))

    def watched(until, leaving):
        assert next(turns, None) is not None, "the run does not end"
        advance(until, leaving)
        assert all(0 <= kv.used <= kv.capacity for kv in replica.kv_caches)

    replica.advance = watched


def check_conservation(case, played):
    for replica in played.replicas:
        assert [(kv.used, kv.ref_counts) for kv in replica.kv_caches] == [(0, {})] * len(replica.kv_caches)
    needed = 0
    for (_, prompt, output, _, _), outcome in zip(case.rows, played.by_request(), strict=True):
        admitted, first_token, done, preemptions, hit_tokens, _ = outcome
        context = prompt + output - 1
        fits = all(pool.table.contexts.cache_bytes[context] <= pool.capacity for pool in case.pools)
        assert (done is not None) == fits
        if fits:
            assert admitted < first_token <= done
            # On its return, a preempted request may hit blocks that it missed at first.
            needed += output if preemptions else context - hit_tokens
    if any(played.log.preemptions):
        assert played.tokens() >= needed
    else:
        assert played.tokens() == needed
