"""Branch and bound over designs: the estimate bounds each, and simulation sizes the contenders."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

from tokenroof.base.workers import Advance, Workers
from tokenroof.planning.designs import FleetDesign, Group
from tokenroof.planning.goal import Goal
from tokenroof.planning.mixed_fleets import Mix, mix
from tokenroof.planning.near_misses import at_its_best, by_distance, most_promising
from tokenroof.planning.replica_configs import ReplicaConfig, batch_limits
from tokenroof.planning.replica_counts import Confirmation, Order, bound, confirm, score, size_roughly
from tokenroof.planning.trials import Trial

PLANS = 3
# Designs go out in waves, each pruned by those before it. Their sizes do not depend on the workers,
# and so neither do the results.
_WAVES = (2, 4, 8, 16, 16)
_RUNNER_UP = 1.5
_SHAPES_A_POOL, _KINDS_IN_A_MIX = 2, 5


@dataclass
class Search:
    question: Goal
    shapes: Sequence[ReplicaConfig]
    workers: Workers
    progress: Advance
    rough: list[Trial] = field(default_factory=list)  # the outcome of each design that was simulated
    confirmed: list[Trial] = field(default_factory=list)
    designs: int = 0  # that were estimated
    _taken: set[int] = field(default_factory=set)  # the rough trials that have gone on to be confirmed

    def run(self) -> None:
        stages = 2 * len(_WAVES) + 3
        for done, _ in enumerate(self._stages(), start=1):
            self.progress(done, stages)

    def _stages(self) -> Iterator[None]:
        question = self.question
        groups = self._groups("both")
        aggregated = [FleetDesign((group,)) for group in groups if group.carrying.load]
        split = list(self._disaggregated()) if question.scenario.disaggregation else []
        self.designs = len(groups) + len(split)

        yield from self._in_waves(aggregated, rivals=PLANS)
        variants = [
            FleetDesign((Group("both", shape, shape.carrying(question)),))
            for trial in self._ranked(self.rough)[:1] or by_distance(question, self.rough)[:2]
            for group in trial.design.groups
            for shape in islice(batch_limits(question, group.shape, group.carrying), 1, None)
            if shape.memory.sequences_per_rank(question.longest_context) >= 1
        ]
        self._size([each for each in variants if each.groups[0].carrying.load], self._cutoff(self.rough, 1))
        yield
        # A split or mixed fleet is more to run, so it is of interest only if it beats every plain one.
        plain = list(self.rough)
        self._confirm(plain, rivals=1)
        yield from self._in_waves(split, rivals=1, since=len(plain))
        self._confirm(self.rough, rivals=PLANS)
        yield
        if question.scenario.mixed_fleet and question.load is not None and not question.closed:
            self._mix(aggregated)
        yield

    def best(self) -> list[Trial]:
        return self._ranked(self.confirmed)

    def _ranked(self, trials: Sequence[Trial], with_variants: bool = False) -> list[Trial]:
        """Those that passed, best first. Without variants, there is one of each sharding."""
        question, by_make = self.question, dict[object, Trial]()

        def rank(trial: Trial) -> tuple[float, ...]:
            return round(score(question, trial), 9), len(trial.counts), trial.footing.devices, trial.miss

        for trial in sorted(trials, key=rank):
            if trial.passed and not trial.design.exceeded(question, trial.counts, trial.watts):
                make = [group.shape.make for group in trial.design.groups]
                by_make.setdefault(id(trial) if with_variants else str(make), trial)
        return list(by_make.values())

    def nearest_miss(self) -> Trial | None:
        """Of a search that found no plan: the cheapest fleet that comes about as near as any can."""
        question = self.question
        tried = [*self.confirmed, *(each for each in self.rough if not each.passed)]
        tried += self.workers(at_its_best, most_promising(question, self._groups("both")))
        if (nearest := next(iter(by_distance(question, tried)), None)) is None:
            return None
        if nearest.overloaded or nearest.rejected or nearest.miss <= 1:
            return nearest
        limits = {name: limit * max(nearest.misses[name], 1) for name, limit in question.limits.items()}
        relaxed = replace(question, scenario=question.scenario.model_copy(update=limits))
        search = Search(relaxed, self.shapes, self.workers, self.progress)
        search.run()
        cheapest = min([*search.best()[:1], nearest], key=lambda trial: score(question, trial))
        if cheapest is nearest:
            return nearest
        misses = {
            name: cheapest.misses[name] * limits[name] / limit for name, limit in question.limits.items()
        }
        groups = (
            each._replace(carrying=each.shape.carrying(question, each.role))
            for each in cheapest.design.groups
        )
        return replace(cheapest, misses=misses, design=replace(cheapest.design, groups=tuple(groups)))

    def _groups(self, role: str) -> list[Group]:
        groups = []
        for shape in self.shapes:
            carrying = shape.carrying(self.question, role)
            usual = next(batch_limits(self.question, shape, carrying))
            fits = usual.memory.sequences_per_rank(self.question.longest_context) >= 1
            groups.append(Group(role, usual if fits else shape, carrying))
        return groups

    def _disaggregated(self) -> Iterator[FleetDesign]:
        if self.question.lengths()[0].output_tokens <= 1:
            return
        pools = []
        for role in ("prefill", "decode"):
            linked = [group for group in self._groups(role) if group.carrying.load and group.shape.can_send]
            if (
                role == "prefill"
            ):  # a pipeline makes a prompt no quicker, so it is only for what needs the room
                flat = {group.shape.hardware for group in linked if group.shape.options["pp"] == 1}
                linked = [
                    each
                    for each in linked
                    if each.shape.options["pp"] == 1 or each.shape.hardware not in flat
                ]
            by_dtypes: dict[tuple[str, str], list[Group]] = {}
            for group in sorted(linked, key=self._promise):
                by_dtypes.setdefault(group.shape.dtypes, []).append(group)
            pools.append(by_dtypes)
        for dtypes, senders in pools[0].items():
            for pair in product(senders[:_SHAPES_A_POOL], pools[1].get(dtypes, [])[:_SHAPES_A_POOL]):
                yield FleetDesign(pair)

    def _promise(self, group: Group) -> tuple[float, float]:
        """What a pool of it would take, whole replicas counted; and what it takes for each request."""
        if group.role == "prefill":  # the less of the limit is left for waiting, the idler it must be
            kept = group.carrying.rate * (1 - group.carrying.miss / 2)
            group = group._replace(carrying=group.carrying._replace(load=kept, rate=kept))
        question, alone = self.question, FleetDesign((group,))
        each = alone.footing((1,)).score(question) / group.carrying.rate
        if question.load is None:
            return float(alone.exceeded(question, (2,)) is not None), each
        return (0.0 if question.closed else bound(question, alone)), each

    def _in_waves(self, designs: Sequence[FleetDesign], rivals: int, since: int = 0) -> Iterator[None]:
        """They compete with the confirmed plans, and with the rough ones from `since` on."""
        bounds = [bound(self.question, design) for design in designs]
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
        load = self.question.load
        return load / design.most_load(design.least_counts(self.question, load)) if load else 0.0

    def _cutoff(self, trials: Sequence[Trial], rivals: int) -> float:
        """Runners-up are wanted too, but not ones that are far behind."""
        scores = [score(self.question, trial) for trial in self._ranked(trials)]
        if not scores:
            return math.inf
        behind = scores[0] * (_RUNNER_UP if scores[0] > 0 else 1 / _RUNNER_UP)
        return min([behind, *scores[rivals - 1 : rivals]]) - 1e-9

    def _size(self, designs: Sequence[FleetDesign], cutoff: float) -> None:
        orders = [Order(self.question, design, cutoff) for design in designs]
        self.rough += filter(None, self.workers(size_roughly, orders))

    def _confirm(self, trials: Sequence[Trial], rivals: int) -> None:
        """In order of their rough scores, which a long run seldom betters, until none could get a place."""
        waiting = [each for each in self._ranked(trials, with_variants=True) if id(each) not in self._taken]
        while waiting:
            cutoff = self._cutoff(self.confirmed, rivals)
            waiting = [trial for trial in waiting if score(self.question, trial) < cutoff]
            places = max(1, rivals - len(self.best()))
            wave, waiting = waiting[:places], waiting[places:]
            self._taken.update(map(id, wave))
            self.confirmed += filter(
                None, self.workers(confirm, [Confirmation(self.question, each, cutoff) for each in wave])
            )

    def _mix(self, aggregated: Sequence[FleetDesign]) -> None:
        """Each device's best confirmed shape, and its most economical one."""
        question = self.question
        leaders: dict[str, Group] = {}
        for trial in self.best():
            if trial.design.kind == "aggregated":
                leaders.setdefault(trial.design.groups[0].shape.hardware, trial.design.groups[0])
        thrifty: dict[str, Group] = {}
        for group in sorted(
            (design.groups[0] for design in aggregated), key=lambda each: self._promise(each)[1]
        ):
            thrifty.setdefault(group.shape.hardware, group)
        kinds = list((thrifty | leaders).values())[:_KINDS_IN_A_MIX]
        if len(kinds) > 1:
            self.confirmed += filter(
                None, self.workers(mix, [Mix(question, kinds, self._cutoff(self.confirmed, 1))])
            )
