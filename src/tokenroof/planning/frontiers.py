"""The frontier of tokens a second for each user against the price of a token."""

import math
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from tokenroof.base.arrays import record_lows, thinned
from tokenroof.cost.power import idle_watts
from tokenroof.planning.goal import Goal
from tokenroof.planning.replica_configs import ReplicaConfig
from tokenroof.planning.result import FrontierPoint

_MOST_POINTS = 24


def frontier(question: Goal, shapes: Sequence[ReplicaConfig]) -> list[FrontierPoint]:
    lengths = question.lengths()[0]
    points: list[tuple[float, float, float, ReplicaConfig]] = []
    for shape in shapes:
        curve = shape.curve(lengths)
        site = shape.site
        watts = site.mean_watts(curve["power_w_per_device"], idle_watts(shape.memory.deployment))
        usd = site.usd_per_hour(watts) * site.paid_hours(
            shape.devices * 1e6 / (curve["rate"] * lengths.output_tokens)
        )
        known = np.isfinite(usd + curve["tpot_ms"]) & (
            shape.devices <= (question.scenario.max_devices or math.inf)
        )
        tpots, prices, batches = (
            column[known].tolist() for column in (curve["tpot_ms"], usd, curve["batch"])
        )
        points += zip(tpots, prices, batches, repeat(shape), strict=False)
    points.sort(key=lambda point: point[:2])
    best = record_lows([usd for _, usd, _, _ in points])
    return [_point(*points[place]) for place in thinned(best, _MOST_POINTS)]


def _point(tpot_ms: float, usd: float, batch: float, shape: ReplicaConfig) -> FrontierPoint:
    sharding = shape.memory.deployment.sharding
    return FrontierPoint(
        tok_s_per_user=1e3 / tpot_ms,
        usd_per_million_output_tokens=usd,
        hardware=shape.hardware,
        weight_dtype=shape.dtypes[0],
        tp=sharding.tp,
        pp=sharding.pp,
        ep=sharding.ep,
        dp_attention=sharding.dp_attention,
        concurrency=int(batch),
    )
