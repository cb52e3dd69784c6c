"""Objectives, budgets, the most traffic, misses, the frontier, mixed fleets and power budgets."""

from functools import cache
from itertools import permutations

import numpy as np
import pytest
from planning.plans import PINNED, meets, planned, replayed

import tokenroof
from tokenroof.base.errors import InputError

LIMITS = {"ttft_ms": 1000, "tpot_ms": 60}
LENGTHS = {"input_tokens": 1000, "output_tokens": 100, "lengths": "uniform"}
RUNS = {"requests": 3000}
# With the ideal engine, no fitted constant decides these tests. Prefill takes 2 x 7e9 x 1000 FLOPs a
# request, so 12 a second are 170 TFLOP/s: more than one L4 (121) and a small part of an H100 (989).
SMALL = {"model": "llama-3.1-8b", "engine": "ideal", "tp": 1} | LENGTHS | LIMITS | RUNS
TWO_KINDS = SMALL | {"hardware": "l4,h100-sxm", "rate": 12, "tpot_ms": 200}
CHEAP_L4 = {"l4": 0.1, "h100-sxm": 4.0}
H100 = SMALL | {"hardware": "h100-sxm", "price": {"h100-sxm": 4.0}, "host_power_w": 300}
H100_KW = 0.7 + 0.3  # NVIDIA's TDP, and the host's share as stated above
# Each allows three H100s and not four.
BUDGETS = [
    {"max_devices": 3},
    {"max_usd_per_hour": 15},
    {"max_kw": 3.5 * H100_KW},
    {"available": {"h100-sxm": 3}},
]


def devices_by_name(plan):
    taken = {}
    for pool in plan.pools:
        taken[pool.hardware] = taken.get(pool.hardware, 0) + pool.replicas * pool.tp * pool.pp
    return taken


@cache
def by_cost():
    return planned(**TWO_KINDS, price=CHEAP_L4)


def test_prices_decide_the_cheapest_device():
    first = by_cost().plans[0]
    assert list(devices_by_name(first)) == ["l4"]
    assert first.usd_per_hour == pytest.approx(0.1 * first.devices)

    dear = planned(**TWO_KINDS, price={"l4": 3.0, "h100-sxm": 4.0}).plans[0]
    assert (devices_by_name(dear), dear.usd_per_hour) == ({"h100-sxm": 1}, pytest.approx(4.0))
    # 12 requests a second of 100 tokens, within what the drawn lengths differ from their mean.
    assert dear.usd_per_million_output_tokens == pytest.approx(4e6 / (12 * 100 * 3600), rel=0.02)


def test_the_fewest_devices_ignore_the_price():
    plan = planned(**TWO_KINDS, price=CHEAP_L4, objective="devices").plans[0]
    assert devices_by_name(plan) == {"h100-sxm": 1}


@pytest.mark.parametrize("objective", ["energy", "carbon"])
def test_a_lean_or_clean_plan_is_the_one_that_simulation_finds_so(objective):
    """The L4 is made dear, so that cost would choose otherwise. At this rate one of either is enough."""
    asked = SMALL | {"rate": 0.5, "tpot_ms": 200, "gco2e_per_kwh": 500}
    watts = {
        name: tokenroof.simulate(**asked | PINNED, hardware=name).power_w_per_device
        for name in ("l4", "h100-sxm")
    }
    assert watts["l4"] < watts["h100-sxm"]
    plan = planned(
        **asked,
        hardware="l4,h100-sxm",
        price={"l4": 9, "h100-sxm": 1},
        objective=objective,
        host_power_w=100,
        pue=1.2,
    ).plans[0]
    assert devices_by_name(plan) == {"l4": 1}
    assert plan.power_kw == pytest.approx(watts["l4"] / 1000, rel=0.02)
    assert plan.operational_gco2e_per_hour == pytest.approx((watts["l4"] + 100) / 1000 * 1.2 * 500, rel=0.02)


@pytest.mark.parametrize("limit", [{"available": {"l4": 1}}, {"available": {"L4": 0}}, {"max_devices": 1}])
def test_too_few_of_the_cheap_device_leave_the_dear_one(limit):
    plans = planned(**TWO_KINDS, price=CHEAP_L4, **limit).plans
    assert [devices_by_name(plan) for plan in plans] == [{"h100-sxm": 1}]


@pytest.mark.parametrize("budget", BUDGETS, ids=lambda budget: next(iter(budget)))
def test_a_budget_that_is_too_small_is_named(budget):
    """300 requests a second are 4,200 TFLOP/s of prefill, past the peak of three H100s."""
    answer = planned(**H100, rate=300, **budget)
    assert (answer.fits, answer.plans) == (False, [])
    assert answer.nearest_miss.binding_limit == next(iter(budget))
    assert answer.nearest_miss.devices == 3


@pytest.mark.parametrize(
    ("name", "limit", "floor_ms"),
    [
        ("tpot_ms", 2, 15e9 / 3.35e12 * 1e3),  # a step reads 15 GB of weights at 3.35 TB/s
        ("ttft_ms", 5, 2 * 7e9 * 1000 / 989e12 * 1e3),
    ],
)
def test_a_limit_past_the_roofline_is_named(name, limit, floor_ms):
    answer = planned(**H100 | {name: limit}, rate=1, max_devices=4)
    miss = answer.nearest_miss
    assert (answer.fits, miss.binding_limit) == (False, name)
    assert floor_ms < getattr(miss, name) < 1.5 * floor_ms


@pytest.mark.parametrize("budget", BUDGETS, ids=lambda budget: next(iter(budget)))
def test_the_most_traffic_fills_the_budget(budget):
    answer = planned(**H100, **budget)
    plan = answer.plans[0]
    assert answer.objective == "traffic"
    assert (plan.devices, plan.usd_per_hour, plan.provisioned_kw) == pytest.approx((3, 12.0, 3 * H100_KW))


def test_the_most_traffic_is_served_and_a_quarter_more_is_not():
    plan = planned(**H100 | {"requests": None}, max_devices=2).plans[0]
    assert plan.scenario["rate"] == plan.requests_per_s
    assert all(meets(replayed(plan, seed=seed), LIMITS) for seed in range(1, 6))
    assert not meets(replayed(plan, seed=1, rate=1.25 * plan.requests_per_s), LIMITS)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "--rate"),
        ({"objective": "traffic", "rate": 1, "max_devices": 2}, "no rate"),
        ({"rate": 1, "replicas": 2}, "replicas"),
        ({"rate": 1, "available": {"l4": 2}}, "l4 is not among"),
    ],
)
def test_a_question_that_cannot_be_answered_is_refused(options, said):
    with pytest.raises(InputError, match=said):
        planned(**H100 | options)


def test_no_point_of_the_frontier_beats_another_and_no_estimate_beats_it():
    points = by_cost().frontier
    assert {point.hardware for point in points} == {"l4", "h100-sxm"}
    for one, other in permutations(points, 2):
        assert (
            one.tok_s_per_user < other.tok_s_per_user
            or one.usd_per_million_output_tokens > other.usd_per_million_output_tokens
        )
    same = {"input_tokens": 1000, "output_tokens": 100, "engine": "ideal", "tp": 1} | PINNED
    for point in points:
        for name, usd in CHEAP_L4.items():
            run = tokenroof.estimate("llama-3.1-8b", hardware=name, concurrency=point.concurrency, **same)
            speed, price = 1e3 / run.tpot_ms, usd * 1e6 / 3600 / run.output_tok_s
            if name == point.hardware:
                assert point.tok_s_per_user == pytest.approx(speed, rel=0.05)
                assert point.usd_per_million_output_tokens == pytest.approx(price, rel=0.1)
            else:
                assert speed < point.tok_s_per_user or price > point.usd_per_million_output_tokens


def test_a_mixed_fleet_is_replayed_with_its_routing_by_size():
    """An L4 takes 0.12 ms a prompt token at its peak, so the longer prompts miss 250 ms on it."""
    limits = {"ttft_ms": 250, "tpot_ms": 200}
    asked = SMALL | limits | {"hardware": "l4,h100-sxm", "lengths": "lognormal", "rate": 60, "requests": 3000}
    asked["price"] = {"l4": 0.1, "h100-sxm": 4.0}
    single, mixed = (planned(**asked, mixed_fleet=choice).plans[0] for choice in (False, True))
    taken = devices_by_name(mixed)
    assert mixed.kind == "mixed"
    assert mixed.usd_per_hour == pytest.approx(0.1 * taken["l4"] + 4.0 * taken["h100-sxm"])
    assert mixed.saving_over_single_type == pytest.approx(1 - mixed.usd_per_hour / single.usd_per_hour)
    assert mixed.saving_over_single_type > 0

    run = replayed(mixed, seed=1)
    assert meets(run, limits)
    assert run.usd_per_hour == pytest.approx(mixed.usd_per_hour)
    table, fleet = run.request_table(), mixed.scenario["fleet"]
    pool_of = np.repeat(range(len(fleet)), [pool["replicas"] for pool in fleet])[table["replica"].to_numpy()]
    size_of = np.searchsorted(mixed.scenario["size_edges"], table["input_tokens"].to_numpy())
    for number, pool in enumerate(fleet):
        shares = [np.mean(pool_of[size_of == size] == number) for size in range(len(pool["shares"]))]
        assert shares == pytest.approx(pool["shares"], abs=0.02)
    longest = size_of == size_of.max()
    assert {fleet[number]["hardware"] for number in pool_of[longest]} == {"h100-sxm"}


@pytest.mark.parametrize("rate", [3, 30, 100])
def test_more_replicas_never_pass_the_power_budget(rate):
    answer = planned(**H100, rate=rate, max_kw=20.5 * H100_KW, low_priority_share=0.5)
    plan, power = answer.plans[0], answer.power_budget
    replicas = power.replicas_with_capping
    assert (power.budget_kw, power.replicas_at_tdp) == (pytest.approx(20.5), 20)
    assert power.peak_kw <= 20.5
    # A lightly used device draws far less than its TDP.
    assert replicas > 20 if rate == 3 else replicas >= 20

    # Every replica is capped at the policy's last resort, so that must hold the budget.
    load = rate * replicas / plan.pools[0].replicas
    run = replayed(plan, replicas=replicas, rate=load, requests=10_000, power_cap_w=power.cap_w, seed=1)
    assert max(run.over_time.power_w) / 1000 + 0.3 * replicas <= 20.5
