"""The fast loop gives every request exactly what the step-by-step scheduler gives it."""

from collections import Counter
from dataclasses import replace

import pytest
from serving.naive_cluster import serve
from serving.random_cases import MODELS, Case, check_conservation, play, pools_for, random_case

from tokenroof.workloads.routers import ROUTERS

SEEDS = range(80)


def compare(case):
    (pool,) = case.pools
    sequences, seen = serve(pool, case.rows, case.block_tokens, ROUTERS[case.router](50), case.clients)
    played = play(case)
    assert played.by_request() == [
        (s.admitted, min(s.token_times, default=None), s.done, s.preemptions, s.hit, s.replica)
        for s in sequences
    ]
    steps = played.step_log()["steps"]
    assert (steps.sum(), played.tokens()) == (seen["steps"], seen["tokens"])
    check_conservation(case, played)
    return sequences, seen + Counter({"long decode runs": int((steps > 20).sum())})


@pytest.mark.parametrize("model", MODELS)
def test_random_workloads(model):
    seen = Counter()
    for seed in SEEDS:
        try:
            seen += compare(random_case(seed, model))[1]
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    wanted = ["long decode runs"]
    if model != "recurrent":  # whose state dwarfs its pages, and which keeps no prefixes
        wanted += ["hits", "evictions", "offloaded hits"]
    if model not in ("recurrent", "diffusing"):  # diffusion reserves its whole output
        wanted += ["preempted decodes"]
    if model in ("full", "latent"):
        wanted += ["pages got back", "preempted prefills", "rejections"]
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
