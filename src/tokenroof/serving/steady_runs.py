"""A run of generated traffic that is made longer until the fleet is steady."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tokenroof.deploy.library import Library
from tokenroof.scenario.scenario import Scenario
from tokenroof.serving.fleets import router_of, scaled_down
from tokenroof.serving.overload import Verdict, verdict_of
from tokenroof.serving.pools import pools_of
from tokenroof.serving.request_times import Times
from tokenroof.serving.run import Run, run
from tokenroof.serving.traffic import requests_of, shape_of, share_of_traffic
from tokenroof.serving.windows import Window, steady_window
from tokenroof.workloads.requests import SPAN_LIMIT_S
from tokenroof.workloads.routers import Router

MOST_STEADY_REQUESTS = 1_000_000
# Chance moves a rate or a price by about 1% over this many requests. Bursts need more, by their variance.
_FEWEST_REQUESTS, _REQUESTS_PER_VARIANCE = 10_000, 600
_LIFETIMES = 12  # of a request, which most fleets need to fill and then stay full for a while
_RETRIES_NEAR_CAPACITY = 2
# A fleet that needs more requests than this is scaled down, but keeps enough replicas to share out its load.
_WHOLE_FLEET_REQUESTS, _FEWEST_REPLICAS = 300_000, 16
# Replicas whose queues never empty have no load to share out, so a smaller part of the fleet is enough.
_SATURATED_BACKLOG, _SATURATED_DIVISOR = 0.1, 4


def steady_run(
    scenario: Scenario, library: Library, router: Router | None, progress: Callable[[int, int], None]
) -> tuple[Run, Window | None]:
    """There is no window if nothing is served, or if the limit on requests comes first."""
    assert scenario.rate
    most = min(MOST_STEADY_REQUESTS, 1 + int(scenario.rate * SPAN_LIMIT_S))
    wanted = max(_FEWEST_REQUESTS, _REQUESTS_PER_VARIANCE * shape_of(scenario)["burstiness"] ** 2)
    part, share, retries = None, 1.0, 0
    while True:
        count = min(math.ceil(wanted * share), most)
        finished = _run(scenario, library, router, progress, count, part, share)
        times = Times.of(finished)
        window, verdict = steady_window(finished, times), verdict_of(finished, times)
        retries += window is not None
        settled = window is not None and (verdict.conclusive or retries > _RETRIES_NEAR_CAPACITY)
        if settled or count == most or not times.served.any():
            return finished, window

        served_rate = count / share / float(np.nanmax(times.started)) if verdict.overloaded else scenario.rate
        wanted = max(2 * wanted, _LIFETIMES * served_rate * float(np.nanmean(times.running_s)))
        if router is None:  # a user's router may count on the replicas
            part, share = scaled_down(
                finished.replicas, _affordable(finished, verdict, wanted), mismatch=1.01
            )


def _affordable(finished: Run, verdict: Verdict, wanted: float) -> int:
    """The replicas to simulate next. A preemption costs about as much to simulate as a request."""
    preemptions = np.frombuffer(finished.journal.preemptions, dtype=np.int64).mean()
    affordable = sum(finished.replicas) * _WHOLE_FLEET_REQUESTS / (wanted * (1 + preemptions))
    saturated = verdict.backlog_share > _SATURATED_BACKLOG and not verdict.cache_warming
    return int(max(_FEWEST_REPLICAS, affordable) / (_SATURATED_DIVISOR if saturated else 1))


def _run(
    scenario: Scenario,
    library: Library,
    router: Router | None,
    progress: Callable[[int, int], None],
    count: int,
    part: Sequence[int] | None,
    share: float,
) -> Run:
    """`part` has the replicas to simulate in each pool, which take this share of the traffic."""
    requests = requests_of(share_of_traffic(scenario, share).model_copy(update={"requests": count}))
    assert requests.arrival_s is not None
    whole = pools_of(scenario, replace(requests, arrival_s=requests.arrival_s * share), library)
    pools = [replace(pool, replicas=each) for pool, each in zip(whole, part, strict=True)] if part else whole
    router = router or router_of(scenario, pools, requests.block_tokens)
    finished = run(pools, requests, router, None, lambda sent: progress(sent, count))
    return replace(finished, replicas=[pool.replicas for pool in whole], share=share)
