"""Holds the default run of `simulate` against one 30 times as long, on seeded fleets and loads.

    steady_check.py [CASES [FIRST]]

A case's capacity is the throughput of one replica with an endless queue, times the replicas.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import tokenroof
from tokenroof.scenario.parsers import MOST_REQUESTS

LONGER, PRICE_TOLERANCE = 30, 0.05
REPLICAS = (
    {"model": "llama-3.1-8b", "hardware": "h100-sxm", "tp": 1},
    {"model": "llama-3.1-8b", "hardware": "l4", "tp": 1},
    {"model": "qwen3-32b", "hardware": "h100-sxm", "tp": 1},
    {"model": "qwen3-30b-a3b", "hardware": "h200-sxm", "tp": 1, "max_num_seqs": 128},
    {"model": "llama-3.3-70b", "hardware": "h100-sxm", "tp": 4, "engine": "trtllm"},
)
TRAFFIC = (
    {"workload": "chat"},
    {"workload": "code"},
    {"workload": "rag"},
    {"workload": "reasoning"},
    {"input_tokens": 1024, "output_tokens": 1024},
    {"input_tokens": 2000, "output_tokens": 16, "lengths": "uniform"},
    {"input_tokens": 300, "output_tokens": 4000, "lengths": "uniform"},
    {"input_tokens": 500, "output_tokens": 300, "lengths": "exponential", "burstiness": 3},
)


class Outcome(NamedTuple):
    line: str
    same_verdict: bool
    price_error: float  # 0 where the fleet is overloaded


def case(seed: int) -> tuple[dict[str, Any], float]:
    """Its options, and its load as a share of its capacity."""
    random = np.random.default_rng(seed)
    options = REPLICAS[random.integers(len(REPLICAS))] | TRAFFIC[random.integers(len(TRAFFIC))]
    replicas = round(200 ** random.random()) if seed % 25 else 200
    load = random.uniform(0.5, 0.9) if seed % 2 == 0 else random.uniform(1.1, 2.0)
    capacity = replicas * tokenroof.simulate(**options, rate=1e6, requests=30_000).requests_per_s
    return options | {"replicas": replicas, "rate": load * capacity, "seed": seed}, load


def compared(seed: int) -> Outcome:
    options, load = case(seed)
    default = tokenroof.simulate(**options)
    count = min(round(LONGER * default.requests / default.simulated_share), MOST_REQUESTS)
    long = tokenroof.simulate(**options, requests=count)
    error = default.usd_per_million_output_tokens / long.usd_per_million_output_tokens - 1
    line = (
        f"{seed:3} {options['replicas']:3} replicas at {load:.2f} of capacity: {default.verdict} in "
        f"{default.requests:,} requests{'' if default.conclusive else ' (not conclusive)'}, "
        f"{long.verdict} in {count:,}; price {error:+.1%}, "
        f"mean TPOT {default.tpot_ms.mean / long.tpot_ms.mean - 1:+.1%}"
    )
    return Outcome(line, default.verdict == long.verdict, 0.0 if long.overloaded else abs(error))


def main(cases: int = 100, first: int = 0) -> int:
    outcomes = []
    with ProcessPoolExecutor(2) as pool:
        for outcome in pool.map(compared, range(first, first + cases)):
            print(outcome.line, flush=True)
            outcomes.append(outcome)
    agreeing, worst = sum(each.same_verdict for each in outcomes), max(each.price_error for each in outcomes)
    print(f"{agreeing} of {cases} verdicts agree; where a fleet keeps up, the worst price is {worst:.1%} off")
    return 0 if agreeing == cases and worst <= PRICE_TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
