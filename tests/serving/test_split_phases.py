"""Where a request passes between two replicas, the shortcuts must not change what happens to it."""

from collections import Counter

import pytest
from serving.random_cases import MODELS, SHARDINGS, check_conservation, play, random_case

SEEDS = range(12)


@pytest.mark.parametrize("split", ["disaggregated", "mixed", "semi-PD"])
def test_stretches_and_the_solo_loop_match_single_steps(split):
    shardings = ("one device", "pipeline") if split == "semi-PD" else tuple(SHARDINGS)
    seen = Counter()
    for model in MODELS:
        for seed in SEEDS:
            case = random_case(seed, model, split, shardings)
            stepped = play(case, fast_path=False)
            check_conservation(case, stepped)
            for solo in (False, True):
                played = play(case, fast_path=solo)
                assert played.by_request() == stepped.by_request(), (model, seed, solo)
                assert played.tokens() == stepped.tokens()
                assert played.cluster.loads == [0] * len(played.replicas)
                check_conservation(case, played)
            seen.update(
                preemptions=sum(played.log.preemptions),
                hits=sum(played.log.hit_tokens),
                stretches=int((played.step_log()["steps"] > 20).sum()),
                on_last_replica=played.log.replica.count(len(played.replicas) - 1),
            )
    assert min(seen.values()) > 10, seen
