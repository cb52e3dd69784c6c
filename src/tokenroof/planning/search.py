"""Branch and bound over designs: the estimate bounds each, and simulation sizes the contenders."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

from tokenroof.base.workers import Advance, Workers
from tokenroof.cost.kv_transfer import can_transfer
from tokenroof.deploy.fleet import Role
from tokenroof.planning.candidates import Candidate, batch_limits
from tokenroof.planning.fleet_designs import FleetDesign
from tokenroof.planning.goal import Goal
from tokenroof.planning.mixed_fleets import Mix, mix
from tokenroof.planning.near_misses import at_its_best, by_distance, most_promising
from tokenroof.planning.replica_counts import Confirmation, Order, bound, confirm, score, size_roughly
from tokenroof.planning.trials import Trial

PLANS = 3
# Designs go out in waves, each pruned by those before it. Their sizes do not depend on the workers,
# and so neither do the results.
_WAVES = (2, 4, 8, 16, 16)
_PHASES: tuple[Role, ...] = ("prefill", "decode")
_RUNNER_UP = 1.5
_CANDIDATES_A_POOL, _KINDS_IN_A_MIX = 2, 5


@dataclass
class Search:
    goal: Goal
    candidates: Sequence[Candidate]
    workers: Workers
    progress: Advance
    rough: list[Trial] = field(default_factory=list)  # the outcome of each design that was simulated
    confirmed: list[Trial] = field(default_factory=list)
    designs: int = 0  # that were estimated
    _quickest: list[Trial] = field(default_factory=list)
    _taken: set[int] = field(default_factory=set)  # the rough trials that have gone on to be confirmed

    def run(self) -> None:
        stages = 2 * len(_WAVES) + 3
        for done, _ in enumerate(self._stages(), start=1):
            self.progress(done, stages)

    def _stages(self) -> Iterator[None]:
        goal = self.goal
        pools = self._pools("both")
        aggregated = [FleetDesign((pool,)) for pool in pools if pool.capacity.load]
        split = list(self._disaggregated()) if goal.searches_disaggregation else []
        self.designs = len(pools) + len(split)

        yield from self._in_waves(aggregated, rivals=PLANS)
        variants = [
            FleetDesign((pool.estimated(goal),))
            for trial in self._ranked(self.rough)[:1] or by_distance(goal, self.rough)[:2]
            for pool in islice(batch_limits(goal, trial.design.pools[0]), 1, None)
            if pool.holds(goal.longest_context)
        ]
        self._size([each for each in variants if each.pools[0].capacity.load], self._cutoff(self.rough, 1))
        yield
        # A split or mixed fleet is more to run, so it is of interest only if it beats every plain one.
        plain = list(self.rough)
        self._confirm(plain, rivals=1)
        yield from self._in_waves(split, rivals=1, since=len(plain))
        self._confirm(self.rough, rivals=PLANS)
        yield
        if goal.searches_mixed_fleets and goal.load is not None and not goal.closed:
            self._mix(aggregated)
        yield

    def best(self) -> list[Trial]:
        return self._ranked(self.confirmed)

    def _ranked(self, trials: Sequence[Trial], with_variants: bool = False) -> list[Trial]:
        """Those that passed, best first. Without variants, there is one of each sharding."""
        goal, by_config = self.goal, dict[object, Trial]()

        def rank(trial: Trial) -> tuple[float, ...]:
            return round(score(goal, trial), 9), len(trial.counts), trial.bill.devices, trial.slo_ratio

        for trial in sorted(trials, key=rank):
            if trial.passed and not trial.design.exceeded(goal, trial.counts, trial.watts):
                config = [pool.config for pool in trial.design.pools]
                by_config.setdefault(id(trial) if with_variants else str(config), trial)
        return list(by_config.values())

    def try_the_quickest(self) -> None:
        """After a search that found no plan. A lightly loaded fleet may still meet the SLO."""
        self._quickest = list(self.workers(at_its_best, most_promising(self.goal, self._pools("both"))))
        self._confirm(self._quickest, rivals=1)

    def nearest_miss(self) -> Trial | None:
        """Of a search that found no plan: the cheapest fleet that comes about as near as any can."""
        goal = self.goal
        tried = [*self.confirmed, *(each for each in self.rough if not each.passed), *self._quickest]
        if (nearest := next(iter(by_distance(goal, tried)), None)) is None:
            return None
        if nearest.overloaded or nearest.rejected or nearest.slo_ratio <= 1:
            return nearest
        limits = {name: limit * max(nearest.slo_ratios[name], 1) for name, limit in goal.slo.limits.items()}
        relaxed = replace(goal, slo=replace(goal.slo, limits=limits))
        search = Search(relaxed, self.candidates, self.workers, self.progress)
        search.run()
        cheapest = min([*search.best()[:1], nearest], key=lambda trial: score(goal, trial))
        if cheapest is nearest:
            return nearest
        slo_ratios = {
            name: cheapest.slo_ratios[name] * limits[name] / limit for name, limit in goal.slo.limits.items()
        }
        pools = (each.estimated(goal, each.role) for each in cheapest.design.pools)
        return replace(cheapest, slo_ratios=slo_ratios, design=replace(cheapest.design, pools=tuple(pools)))

    def _pools(self, role: Role) -> list[Candidate]:
        pools = []
        for pool in self.candidates:
            estimated = pool.estimated(self.goal, role)
            usual = next(batch_limits(self.goal, estimated))
            pools.append(usual if usual.holds(self.goal.longest_context) else estimated)
        return pools

    def _disaggregated(self) -> Iterator[FleetDesign]:
        if self.goal.lengths()[0].output_tokens <= 1:
            return
        pools = []
        for role in _PHASES:
            linked = [
                pool for pool in self._pools(role) if pool.capacity.load and can_transfer(pool.deployment)
            ]
            if (
                role == "prefill"
            ):  # a pipeline makes a prompt no quicker, so it is only for what needs the room
                flat = {pool.hardware for pool in linked if pool.options["pp"] == 1}
                linked = [each for each in linked if each.options["pp"] == 1 or each.hardware not in flat]
            by_dtypes: dict[tuple[str, str], list[Candidate]] = {}
            for pool in sorted(linked, key=self._promise):
                by_dtypes.setdefault(pool.dtypes, []).append(pool)
            pools.append(by_dtypes)
        for dtypes, senders in pools[0].items():
            for pair in product(senders[:_CANDIDATES_A_POOL], pools[1].get(dtypes, [])[:_CANDIDATES_A_POOL]):
                yield FleetDesign(pair)

    def _promise(self, pool: Candidate) -> tuple[float, float]:
        """What a pool of it would take, whole replicas counted; and what it takes for each request."""
        if pool.role == "prefill":  # the less of the limit is left for waiting, the idler it must be
            kept = pool.capacity.rate * (1 - pool.capacity.slo_ratio / 2)
            pool = replace(pool, capacity=pool.capacity._replace(load=kept, rate=kept))
        goal, alone = self.goal, FleetDesign((pool,))
        each = goal.score(alone.least_bill((1,))) / pool.capacity.rate
        if goal.load is None:
            return float(alone.exceeded(goal, (2,)) is not None), each
        return (0.0 if goal.closed else bound(goal, alone)), each

    def _in_waves(self, designs: Sequence[FleetDesign], rivals: int, since: int = 0) -> Iterator[None]:
        """They compete with the confirmed plans, and with the rough ones from `since` on."""
        bounds = [bound(self.goal, design) for design in designs]
        # Of equal bounds, the design with the most to spare is the likeliest to reach it.
        order = sorted(
            range(len(designs)), key=lambda place: (round(bounds[place], 9), self._tightness(designs[place]))
        )
        for wave in _WAVES:
            cutoff = self._cutoff([*self.confirmed, *self.rough[since:]], rivals)
            order = [place for place in order if bounds[place] < cutoff]
            self._size([designs[place] for place in order[:wave]], cutoff)
            order = order[wave:]
            yield

    def _tightness(self, design: FleetDesign) -> float:
        load = self.goal.load
        return load / design.most_load(design.least_counts(self.goal, load)) if load else 0.0

    def _cutoff(self, trials: Sequence[Trial], rivals: int) -> float:
        """Runners-up are wanted too, but not ones that are far behind."""
        scores = [score(self.goal, trial) for trial in self._ranked(trials)]
        if not scores:
            return math.inf
        behind = scores[0] * (_RUNNER_UP if scores[0] > 0 else 1 / _RUNNER_UP)
        return min([behind, *scores[rivals - 1 : rivals]]) - 1e-9

    def _size(self, designs: Sequence[FleetDesign], cutoff: float) -> None:
        orders = [Order(self.goal, design, cutoff) for design in designs]
        self.rough += filter(None, self.workers(size_roughly, orders))

    def _confirm(self, trials: Sequence[Trial], rivals: int) -> None:
        """In order of their rough scores, which a long run seldom betters, until none could get a place."""
        waiting = [each for each in self._ranked(trials, with_variants=True) if id(each) not in self._taken]
        while waiting:
            cutoff = self._cutoff(self.confirmed, rivals)
            waiting = [trial for trial in waiting if score(self.goal, trial) < cutoff]
            places = max(1, rivals - len(self.best()))
            wave, waiting = waiting[:places], waiting[places:]
            self._taken.update(map(id, wave))
            self.confirmed += filter(
                None, self.workers(confirm, [Confirmation(self.goal, each, cutoff) for each in wave])
            )

    def _mix(self, aggregated: Sequence[FleetDesign]) -> None:
        """Each device's best confirmed pool, and its most economical one."""
        goal = self.goal
        leaders: dict[str, Candidate] = {}
        for trial in self.best():
            if trial.design.kind == "aggregated":
                leaders.setdefault(trial.design.pools[0].hardware, trial.design.pools[0])
        thrifty: dict[str, Candidate] = {}
        for pool in sorted(
            (design.pools[0] for design in aggregated), key=lambda each: self._promise(each)[1]
        ):
            thrifty.setdefault(pool.hardware, pool)
        kinds = list((thrifty | leaders).values())[:_KINDS_IN_A_MIX]
        if len(kinds) > 1:
            self.confirmed += filter(
                None, self.workers(mix, [Mix(goal, kinds, self._cutoff(self.confirmed, 1))])
            )
