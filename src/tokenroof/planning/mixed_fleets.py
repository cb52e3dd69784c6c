"""Fleets of several kinds of device, each taking the sizes of prompt that it serves best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.planning.designs import FleetDesign, Group
from tokenroof.planning.goal import Goal
from tokenroof.planning.integer_program import pack
from tokenroof.planning.trials import Trial, TrialRunner

# A router knows a prompt's length but not its output's, so buckets are by prompt alone. They are finer in the
# tail, where the devices differ most.
_SIZE_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.97)
_SLICES = 16
_MORE_ROOM, _ATTEMPTS = 1.1, 8


class Mix(NamedTuple):
    question: Goal
    groups: Sequence[Group]
    cutoff: float


def mix(order: Mix) -> Trial | None:
    """Pack by the estimate, simulate, and pack again with more room on the kinds that missed."""
    question, groups, cutoff = order
    assert question.load
    inputs = question.sample.input_tokens
    edges = np.unique(np.quantile(inputs, _SIZE_QUANTILES, method="lower"))
    edges = edges[edges < inputs.max()]
    sizes = np.searchsorted(edges, inputs)
    buckets = [sizes == size for size in range(len(edges) + 1)]
    rates = question.load * np.mean(buckets, axis=1)
    throughputs = np.array(
        [[group.shape.carrying(question, rows=rows).load for rows in buckets] for group in groups]
    )
    # The percentile lets a few requests miss, so the rarest sizes may go to whatever is best at the next.
    for size in map(int, np.flatnonzero(~throughputs.any(axis=0))):
        lengths = [question.lengths(buckets[each])[0].input_tokens for each in (max(size - 1, 0), size)]
        throughputs[:, size] = throughputs[:, max(size - 1, 0)] * lengths[0] / lengths[1]

    costs = np.array([FleetDesign((group,)).footing((1,)).score(question) for group in groups])
    last = None
    for _ in range(_ATTEMPTS):
        packing = pack(rates, throughputs, costs, _SLICES, _budgets(question, groups))
        if packing is None or packing.cost >= cutoff:
            break
        used = [kind for kind, count in enumerate(packing.counts) if count and packing.shares[kind].any()]
        if len(used) < 2:  # the search over single kinds has been there, and found that it takes more
            throughputs[used] /= _MORE_ROOM
            continue
        chosen = tuple(groups[kind]._replace(shares=tuple(packing.shares[kind].tolist())) for kind in used)
        bench = TrialRunner(question, FleetDesign(chosen, tuple(edges.tolist())))
        last = bench.trial(tuple(packing.counts[kind] for kind in used), question.load)
        if last.passed:
            break
        throughputs[[used[group] for group in last.missing_groups] or used] /= _MORE_ROOM
    return last


def _budgets(question: Goal, groups: Sequence[Group]) -> list[tuple[Values, float]]:
    scenario = question.scenario
    ones = [FleetDesign((group,)).footing((1,)) for group in groups]
    devices = np.array([each.devices for each in ones])
    budgets = [
        (devices, scenario.max_devices),
        (np.array([each.usd_per_hour for each in ones]), scenario.max_usd_per_hour),
        (np.array([each.provisioned_kw for each in ones]), scenario.max_kw),
        *(
            (
                devices * [other.shape.hardware == group.shape.hardware for other in groups],
                group.shape.available,
            )
            for group in groups
        ),
    ]
    return [(each, most) for each, most in budgets if most is not None and math.isfinite(most)]
