"""Simulates a design with given numbers of replicas, and judges it against the limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.planning.designs import FleetCost, FleetDesign, ReplicaCounts
from tokenroof.planning.goal import MOST_REQUESTS, Goal
from tokenroof.serving.fleets import router_of, scaled_down
from tokenroof.serving.overload import verdict_of
from tokenroof.serving.pools import EnginePool, pools_of
from tokenroof.serving.request_times import Times, pool_numbers
from tokenroof.serving.result import device_watts
from tokenroof.serving.run import Run, run
from tokenroof.serving.windows import Window, steady_window, whole_run

# A larger fleet is judged by a cell of it with the same load on each replica. Small fleets even out
# bursts less well than large ones, so that errs on the safe side.
_WHOLE_UP_TO, _CELL = 16, 8
_CELL_MISMATCH = 1.05
_LEAST_REQUESTS, _LIFETIMES, _TAIL_REQUESTS = 3000, 16, 150
_ROUGH_DIVISOR, _FINE_FROM = 4, 12
# The run is cut into batches, whose scatter gives a percentile's standard error. Another seed has an
# error of its own, so the margin is this many times the root of two of them.
_BATCHES, _STANDARD_ERRORS = 8, 2.5
# A final wait of this share of the run might be an overload under another seed.
_DOUBTFUL_BACKLOG = 0.01
_LONGEST_TRIAL = 8 * MOST_REQUESTS  # for a fleet that is slow to fill


@dataclass(frozen=True, kw_only=True)
class Trial:
    design: FleetDesign
    counts: ReplicaCounts
    load: float
    requests: int  # for the whole fleet, at the run length that was simulated
    latencies: Mapping[str, float]  # at the asked percentile
    misses: Mapping[str, float]  # each latency, with its margin, over its limit
    overloaded: bool
    rejected: bool
    queues_to_start: bool  # rather than between tokens
    watts: tuple[float, ...]  # of each group's mean device
    in_flight: float
    requests_per_s: float
    duration_s: float
    missing_groups: tuple[int, ...]  # whose own requests miss a limit

    @property
    def miss(self) -> float:
        return max(self.misses.values(), default=0.0)

    @property
    def passed(self) -> bool:
        return self.miss <= 1 and not self.overloaded and not self.rejected

    @property
    def footing(self) -> FleetCost:
        return self.design.footing(self.counts, self.watts)


@dataclass(frozen=True)
class TrialRunner:
    """One design under test."""

    question: Goal
    design: FleetDesign
    rough: bool = False  # a short run with no margin, which finds where to look

    _pools: list[EnginePool] = field(default_factory=list)  # built when first wanted

    def roughly(self) -> "TrialRunner":
        return replace(self, rough=True)

    @property
    def pools(self) -> Sequence[EnginePool]:
        if not self._pools:
            question = self.question
            scenario = self.design.scenario(question, (1,) * len(self.design.groups), 1.0, 1)
            self._pools.extend(pools_of(scenario, question.sample, question.library))
        return self._pools

    def trial(self, counts: ReplicaCounts, load: float) -> Trial:
        question = self.question
        if question.scenario.trace:
            return self._judged(counts, load, counts, len(question.sample))
        cell = self.cell(counts)
        requests = self.run_length(counts, cell, load)
        if self.rough:
            return self._judged(counts, load, cell, requests // _ROUGH_DIVISOR)
        trial = self._judged(counts, load, cell, requests)
        # Where one more replica is a large step, a longer run that narrows the margin is worth its time.
        coarse = question.load is not None and min(counts) < _FINE_FROM
        if coarse and not trial.overloaded and self._bare_miss(trial) <= 1 < trial.miss:
            return self._judged(counts, load, cell, max(requests, min(4 * requests, MOST_REQUESTS)))
        return trial

    def cell(self, counts: ReplicaCounts) -> ReplicaCounts:
        """The fewest replicas, from a handful up, that keep the groups in proportion."""
        total = sum(counts)
        if total <= _WHOLE_UP_TO:
            return counts
        affordable = (
            MOST_REQUESTS / 2 / _LIFETIMES / max(group.carrying.batch for group in self.design.groups)
        )
        return scaled_down(counts, min(_CELL, int(affordable)), _CELL_MISMATCH)[0]

    def run_length(self, counts: ReplicaCounts, cell: ReplicaCounts, load: float) -> int:
        groups = [
            each for each in zip(counts, cell, self.design.groups, strict=True) if each[2].role != "prefill"
        ]
        running = sum(count * group.carrying.batch for _, count, group in groups)
        # A lighter load has fewer requests in flight, by Little's law at least in proportion.
        carried = sum(count * group.carrying.rate for count, _, group in groups)
        running *= 1.0 if self.question.closed else min(load / (carried or load), 1.0)
        wanted = max(_LEAST_REQUESTS, _LIFETIMES * running, _TAIL_REQUESTS / (1 - self.question.quantile))
        return max(self.question.scenario.requests or 0, round(min(wanted, MOST_REQUESTS)))

    def simulated(self, cell: ReplicaCounts, fleet_load: float, scale: float, requests: int) -> Run:
        """The cell is this share of the fleet."""
        question, load = self.question, fleet_load * scale
        pools = [replace(pool, replicas=count) for pool, count in zip(self.pools, cell, strict=True)]
        clients = math.ceil(load - 1e-9) if question.closed else None
        traffic = question.traffic(load, max(requests, 1), scale)
        return run(pools, traffic, router_of(pools[-1].scenario, pools, traffic.block_tokens), clients)

    def _judged(self, counts: ReplicaCounts, load: float, cell: ReplicaCounts, requests: int) -> Trial:
        question = self.question
        scale = max(part / whole for part, whole in zip(cell, counts, strict=True))
        finished = self.simulated(cell, load, scale, requests)
        times = Times.of(finished)
        verdict, confirming = verdict_of(finished, times), question.seeded and not self.rough
        overloaded = verdict.overloaded or (confirming and verdict.backlog_share > _DOUBTFUL_BACKLOG)
        window = steady_window(finished, times) if question.steady else None
        if question.steady and confirming and not (window or overloaded) and times.served.any():
            if 2 * requests <= _LONGEST_TRIAL:
                return self._judged(counts, load, cell, 2 * requests)
            overloaded = True  # it has been filling all this time
        window = window or whole_run(times)
        latencies, misses = {}, {}
        for name in ("ttft_ms", "tpot_ms"):
            latencies[name], margin = self._percentile(getattr(times, name)[window.requests])
            if name in question.limits:
                misses[name] = float(np.nan_to_num(latencies[name] + margin)) / question.limits[name]
        # What passes the longest context is rejected by any fleet, which the percentile may allow.
        accepted = finished.requests.contexts <= question.longest_context
        seconds = (window.seconds or 1.0) * scale
        present = window.share_of(times.arrived, times.done) * (times.done - times.arrived)
        return Trial(
            design=self.design,
            counts=counts,
            load=load,
            requests=math.ceil(requests / scale),
            latencies=latencies,
            misses=misses,
            overloaded=overloaded,
            rejected=bool(accepted.mean() < question.quantile or not times.served[accepted].all()),
            queues_to_start=bool(np.nansum(times.admitted - times.arrived) > np.sum(times.waited)),
            watts=tuple(
                float(each.mean()) for each in device_watts(finished, window.start_s, window.seconds)
            ),
            in_flight=float(np.nansum(present)) / seconds,
            requests_per_s=window.completed(times)[0] / seconds,
            duration_s=times.duration_s,
            missing_groups=self._missing_groups(finished, times, window),
        )

    def _missing_groups(self, finished: Run, times: Times, window: Window) -> tuple[int, ...]:
        if self.design.kind != "mixed":
            return ()
        groups = np.where(window.requests, pool_numbers(finished), -1)
        return tuple(
            group
            for group in range(len(finished.pools))
            if any(
                sum(self._percentile(getattr(times, name)[groups == group])) > limit
                for name, limit in self.question.limits.items()
            )
        )

    def _percentile(self, values: Values) -> tuple[float, float]:
        """And the margin that another seed is unlikely to pass."""
        values, quantile = values[np.isfinite(values)], self.question.quantile
        if not values.size:
            return math.nan, 0.0
        margin = 0.0
        if self.question.seeded and not self.rough and values.size >= 2 * _BATCHES:
            # A closed loop's first batch has the opening burst, which is the same under any seed.
            batches = np.array_split(values, _BATCHES + self.question.closed)[-_BATCHES:]
            scatter = np.std([np.quantile(batch, quantile) for batch in batches], ddof=1)
            margin = _STANDARD_ERRORS * math.sqrt(2 / _BATCHES) * float(scatter)
        return float(np.quantile(values, quantile)), margin

    def _bare_miss(self, trial: Trial) -> float:
        limits = self.question.limits
        return max(
            (np.nan_to_num(trial.latencies[name]) / limit for name, limit in limits.items()), default=0.0
        )
