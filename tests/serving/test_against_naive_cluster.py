"""The fast loop gives every request exactly what the step-by-step scheduler gives it."""

from dataclasses import replace

import pytest
from serving.random_cases import (
    MODELS,
    SHARDINGS,
    Case,
    compare,
    pools_for,
    random_case,
    seen_in,
    size_routed_case,
)

FLEET_EVENTS = {
    "disaggregated": [
        "transfers behind another",
        "transfers that wait for memory",
        "preempted on a decode replica",
    ],
    "mixed": ["transfers", "sent to a mixed replica", "preempted on a mixed replica"],
    "semi-PD": [
        "preempted on a decode replica",
        "preempted on a prefill replica",
        "prefills woken by free memory",
    ],
}


@pytest.mark.parametrize("model", MODELS)
def test_random_workloads(model):
    seen = seen_in(random_case(seed, model) for seed in range(80))
    wanted = ["long decode runs"]
    if model != "recurrent":  # whose state dwarfs its pages, and which keeps no prefixes
        wanted += ["hits", "evictions", "offloaded hits"]
    if model not in ("recurrent", "diffusing"):  # diffusion reserves its whole output
        wanted += ["preempted decodes"]
    if model in ("full", "latent"):
        wanted += ["pages got back", "preempted prefills", "rejections"]
    assert [event for event in wanted if not seen[event]] == []


@pytest.mark.parametrize("split", FLEET_EVENTS)
def test_fleets_that_split_the_phases(split):
    shardings = ("one device", "pipeline") if split == "semi-PD" else tuple(SHARDINGS)
    cases = (random_case(seed, model, split, shardings) for model in MODELS for seed in range(12))
    seen = seen_in(cases, fast_paths=(True, False))
    wanted = [*FLEET_EVENTS[split], "hits", "evictions", "rejections", "long decode runs"]
    assert [event for event in wanted if not seen[event]] == []


def test_pools_that_are_routed_by_size():
    seen = seen_in(size_routed_case(seed, model) for model in ("full", "latent") for seed in range(25))
    wanted = ["size 0 in pool 0", "size 1 in pool 0", "size 1 in pool 1", "size 2 in pool 1"]
    wanted += ["too long for the pool of its size", "preempted decodes", "hits"]
    assert [event for event in wanted if not seen[event]] == []


@pytest.mark.parametrize("sharding", ["one device", "ranks"])
@pytest.mark.parametrize("step", [0, 1, 2, 57, 118, 119])
def test_an_arrival_at_the_very_end_of_a_step_waits_for_the_next(sharding, step):
    alone = Case(pools_for("full", "ideal", sharding), [(0, 100, 120, 0, ())])
    (first,), _ = compare(alone)
    boundary = first.token_times[step]
    admitted = {}
    for offset in (-1, 0, 1):
        (_, second), _ = compare(replace(alone, rows=[*alone.rows, (boundary + offset, 10, 5, 0, ())]))
        admitted[offset] = second.admitted
    assert admitted[-1] == boundary < admitted[0]


def test_a_chunk_that_finds_no_room_evicts_nothing():
    (pool,) = pools_for("full", "ideal", "one device")
    config = replace(pool.scheduler_config, token_budget=84)
    pool = replace(pool, capacity=pool.table.contexts.cache_bytes[200], scheduler_config=config, offload=None)
    later = 10**12
    rows = [(0, 17, 1, 0, (7,)), (later, 39, 3, 0, ()), (later, 160, 1, 0, ()), (later, 17, 1, 0, (7,))]
    # The third step needs 41 + 160 tokens. Until then 32 are free, and 16 of those hold the first prompt.
    sequences, _ = compare(Case([pool], rows))
    assert (sequences[2].preemptions, sequences[3].hit) == (1, 16)
