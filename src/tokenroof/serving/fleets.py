"""Fleets of several pools: routing by prompt size, and a smaller copy in the same proportions."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from tokenroof.base.errors import InputError
from tokenroof.scenario.scenario import Scenario
from tokenroof.workloads.routers import ROUTERS, RoutedRequest, Router


def router_of(scenario: Scenario, pools: Sequence[EnginePool], block_tokens: int) -> Router:
    within = [ROUTERS[scenario.router](pool.cache_blocks(block_tokens)) for pool in pools]
    if not scenario.fleet:
        return within[0]
    edges, shares = scenario.size_edges, _shares(scenario)
    starts = [0, *accumulate(pool.replicas for pool in pools)]
    longest = [pool.longest_context for pool in pools]
    owed = [[0.0] * len(pools) for _ in shares]

    def route(request: RoutedRequest, loads: Sequence[int]) -> int:
        """To the pool that is furthest behind its share of this size, of those that can hold the request."""
        size = bisect_left(edges, request.input_tokens)
        debts = owed[size]
        for pool, share in enumerate(shares[size]):
            debts[pool] += share
        context = request.input_tokens + request.output_tokens - 1
        able = (pool for pool in range(len(pools)) if context <= longest[pool])
        chosen = max(able, key=lambda pool: (shares[size][pool] > 0, debts[pool]))
        debts[chosen] -= 1
        return starts[chosen] + within[chosen](request, loads[starts[chosen] : starts[chosen + 1]])

    return route


def scaled_down(replicas: Sequence[int], fewest: int, mismatch: float) -> tuple[tuple[int, ...], float]:
    """The replicas of each pool in the smallest copy from `fewest` up, and its share of the traffic.

    The pools' shares differ by at most the factor `mismatch`. The largest is taken, which is the safe side.
    """
    total = sum(replicas)
    for size in range(max(len(replicas), fewest), total):
        part = tuple(max(1, round(count * size / total)) for count in replicas)
        shares = [some / count for some, count in zip(part, replicas, strict=True)]
        if max(shares) <= min(shares) * mismatch:
            return part, max(shares)
    return tuple(replicas), 1.0


def _shares(scenario: Scenario) -> list[list[float]]:
    """By size and then by pool, adding up to 1 for each size."""
    sizes = len(scenario.size_edges) + 1
    if scenario.size_edges != sorted(set(scenario.size_edges)):
        raise InputError("size_edges must rise; put them in order.")
    rows = [entry.get("shares", [1] * sizes) for entry in scenario.fleet]
    for row in rows:
        numbers = isinstance(row, list) and all(
            isinstance(each, int | float) and 0 <= each <= 1 for each in row
        )
        if not numbers or len(row) != sizes:
            raise InputError(
                f"a pool's shares must be {sizes} numbers from 0 to 1, one for each size; mend them."
            )
    if not all(map(any, zip(*rows, strict=True))):
        raise InputError("no pool of the fleet takes one of the sizes; give some pool a share of it.")
    return [[share / sum(column) for share in column] for column in zip(*rows, strict=True)]
