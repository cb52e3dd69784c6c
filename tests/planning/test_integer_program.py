"""The integer program, against Mélange's own solver and against brute force."""

import json
import math
from itertools import product

import numpy as np
import pytest

from tokenroof.planning.integer_program import pack

# By kind and then bucket. The cheapest kind cannot serve the largest requests.
THROUGHPUTS = np.array([[7.0, 3.0, 0.0], [11.0, 7.0, 1.3], [23.0, 17.0, 6.1]])
COSTS = np.array([1.0, 2.3, 5.1])
RATES = np.array([19.0, 10.0, 4.0])
SLICES = 2


def test_melanges_cases_give_its_costs(shared):
    reference = json.loads((shared / "references" / "melange_reference.json").read_text())
    given = reference["input"]
    assert len(reference["cases"]) >= 8
    for case in reference["cases"]:
        kinds = [kind for name, kind in given["gpu_info"].items() if case["only"] in (None, name)]
        packing = pack(
            case["rate"] * np.ravel(given["workload_distribution"]),
            np.array([np.ravel(kind["tputs"]) for kind in kinds]),
            np.array([kind["cost"] for kind in kinds]),
            case["slice_factor"],
        )
        assert packing.cost == pytest.approx(case["answer"]["cost"]), case


def cheapest_by_brute_force(available):
    buckets = [bucket for bucket in range(len(RATES)) for _ in range(SLICES)]
    costs = []
    for kinds in product(range(len(COSTS)), repeat=len(buckets)):
        loads = [0.0] * len(COSTS)
        for kind, bucket in zip(kinds, buckets, strict=True):
            speed = THROUGHPUTS[kind, bucket]
            loads[kind] += RATES[bucket] / SLICES / speed if speed else math.inf
        if all(load <= most for load, most in zip(loads, available, strict=True)):
            costs.append(np.ceil(loads) @ COSTS)
    return min(costs, default=None)


def packed(available):
    return pack(RATES, THROUGHPUTS, COSTS, SLICES, list(zip(np.eye(len(COSTS)), available, strict=True)))


@pytest.mark.parametrize(
    "available", [(99, 99, 99), (0, 99, 99), (99, 99, 0), (2, 99, 1), (3, 1, 1), (4, 5, 0)]
)
def test_a_packing_is_the_cheapest_that_brute_force_finds(available):
    packing = packed(available)
    assert packing.cost == pytest.approx(cheapest_by_brute_force(available))
    assert packing.cost == pytest.approx(packing.counts @ COSTS)
    assert np.all(np.array(packing.counts) <= available)
    assert packing.shares.sum(axis=0) == pytest.approx(1)
    for shares, speeds, count in zip(packing.shares, THROUGHPUTS, packing.counts, strict=True):
        taken = shares > 0
        assert np.sum(shares[taken] * RATES[taken] / speeds[taken]) <= count + 1e-9


@pytest.mark.parametrize("available", [(99, 0, 0), (1, 1, 1)])
def test_too_few_devices_give_no_packing(available):
    assert cheapest_by_brute_force(available) is None
    assert packed(available) is None
