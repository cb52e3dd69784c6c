"""Both kinds of replica obey a scheduler that is not vLLM's, and a step can leave the decodes out."""

from dataclasses import replace

import pytest
from serving import naive_cluster
from serving.random_cases import Case, play, pools_for, random_case, seen_in
from serving.simulations import simulated, write_trace

from tokenroof.cost.power import idle_watts
from tokenroof.serving.core.scheduler import Scheduler
from tokenroof.serving.core.schedulers import SCHEDULERS, VllmScheduler


class PrefillFirst(Scheduler):
    """Like SGLang, it runs the decodes only in a step that has nothing to prefill."""

    def schedule(self, now):
        batch, budget = self.batch, self.config.token_budget
        if not batch.prefilling or batch.add_chunk(batch.prefilling, budget):
            room = min(self.config.max_sequences, budget) - len(batch.decoding)
            while self.waiting and batch.prefill_tokens < budget and batch.chunks < room:
                if not self.admit(self.waiting[0], budget - batch.prefill_tokens, now):
                    break
                self.waiting.popleft()
        else:
            self.preempt(batch.prefilling, now)
        if not batch.chunks and not batch.run_decodes():
            while self.kv.used > self.kv.capacity:
                self.preempt(next(reversed(batch.decoding.values())), now)


class NaivePrefillFirst(naive_cluster.Scheduler):
    def plan(self, now):
        self.work, self.fetch_ticks, preempted = [], 0, False
        for sequence in [each for each in self.running if not each.decoding]:
            end = min(sequence.known, sequence.computed + self.budget())
            if preempted := self.size(sequence, end) - sequence.held > self.memory.free():
                self.preempt(self.running.pop())
            else:
                self.compute(sequence, end, sequence.blocks)
        while (
            not preempted
            and self.waiting
            and self.budget()
            and len(self.running) < min(self.config.max_sequences, self.config.token_budget)
            and self.admit(self.waiting[0], now)
        ):
            self.running.append(self.waiting.pop(0))
        if self.work:
            self.seen["paused decodes"] += sum(each.decoding for each in self.running)
            return False
        waiting, self.waiting = self.waiting, []  # so that the inherited plan admits nothing
        preempted |= super().plan(now)
        self.waiting += waiting
        return preempted


class EveryTenthStep(VllmScheduler):
    """While requests decode, it admits others only in steps 10, 20 and so on."""

    def schedule(self, now):
        if self.batch.decoding and self.batch.step % 10:
            self.batch.run_decodes()
        else:
            super().schedule(now)

    def stable_steps(self):
        return 10 - self.batch.step % 10


def scheduled_by(scheduler, case):
    return replace(case, pools=[replace(pool, scheduler=scheduler) for pool in case.pools])


@pytest.mark.parametrize("model", ["full", "full and sliding"])
def test_steps_without_decodes_agree_with_the_oracle(model):
    cases = (scheduled_by(PrefillFirst, random_case(seed, model)) for seed in range(40))
    seen = seen_in(cases, naive_scheduler=NaivePrefillFirst, fast_paths=(True, False))
    wanted = ["paused decodes", "preempted decodes", "hits", "long decode runs"]
    assert [event for event in wanted if not seen[event]] == []


@pytest.mark.parametrize("fast_path", [True, False])
def test_a_decode_run_ends_where_the_scheduler_says(fast_path):
    alone = Case(pools_for("full", "ideal", "one device"), [(0, 100, 120, 0, ())])
    (first,) = naive_cluster.Fleet(alone, None, naive_cluster.Scheduler).serve().sequences
    # Step n ends with token n, so the second request arrives during step 13.
    both = replace(alone, rows=[*alone.rows, (first.token_times[12] + 5, 10, 5, 0, ())])
    for scheduler, step in ((VllmScheduler, 14), (EveryTenthStep, 20)):
        played = play(scheduled_by(scheduler, both), fast_path=fast_path)
        assert played.log.admitted[1] == first.token_times[step - 1]


@pytest.mark.parametrize("sharding", [{"tp": 1}, {"tp": 2, "dp_attention": True}], ids=str)
def test_a_prefill_between_decodes_takes_the_time_and_energy_that_it_takes_alone(
    tmp_path, monkeypatch, sharding
):
    monkeypatch.setitem(SCHEDULERS, "vllm", PrefillFirst)
    # A decode run's power comes from its first step, so it would change a little where a prompt cuts the run.
    monkeypatch.setattr(PrefillFirst, "stable_steps", lambda self: 1)
    ranks = sharding["tp"]  # Each rank gets one request of each kind.
    # The prompts take three steps, and end with their first token.
    decodes, prompts = [(0, 100, 201)] * ranks, [(0.3, 6000, 1)] * ranks
    options = {"model": "qwen3-30b-a3b", "engine": "ideal", "max_num_batched_tokens": 2048} | sharding
    decode, prefill, both = (
        simulated(trace=write_trace(tmp_path, rows), **options)
        for rows in (decodes, prompts, decodes + prompts)
    )

    def joules_above_idle(result):
        idle = idle_watts(result._run.pools[0].deployment) * result.devices * result.duration_s
        return result.energy_kwh * 3.6e6 - idle

    pause_ms = prefill.ttft_ms.max
    assert both.e2e_ms.max == pytest.approx(decode.e2e_ms.max + pause_ms)
    assert both.token_gap_ms.mean == pytest.approx(decode.token_gap_ms.mean + pause_ms / 200)
    # One gap holds the whole pause and one decode step, and the others are as they were.
    assert both.token_gap_ms.max - pause_ms == pytest.approx(decode.token_gap_ms.mean, rel=0.01)
    assert both.token_gap_ms.p99 == pytest.approx(decode.token_gap_ms.p99, rel=0.01)
    assert joules_above_idle(both) == pytest.approx(
        joules_above_idle(decode) + joules_above_idle(prefill), rel=1e-6
    )
