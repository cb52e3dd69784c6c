"""Answers for any number of workloads under one scenario. `estimate` is the case of one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenroof.base.arrays import Values
from tokenroof.base.errors import InputError
from tokenroof.cost.economics import Site
from tokenroof.cost.memory import MemoryBudget
from tokenroof.cost.placement import has_spilled
from tokenroof.deploy.candidates import Candidate, candidates, smallest_for
from tokenroof.deploy.deployments import deployment_of, keeps_prefix_apart
from tokenroof.deploy.library import Library
from tokenroof.deploy.sites import site_of
from tokenroof.deploy.warnings import (
    OVERSTATED_CAPACITY,
    interval_factors,
    past_context,
    price_warnings,
    speed_warnings,
)
from tokenroof.scenario.parsers import CACHED_PAST_PROMPT, EMPTY_PROMPT, IMAGES_PAST_PROMPT
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.bottlenecks import bottleneck
from tokenroof.steady.metrics import BOTTLENECKS, api_warnings, cost_metrics, interval_metrics, speed_metrics
from tokenroof.steady.modes import MODES, Lengths, SteadyState, admissible

# Points priced at once: enough to hide Python's cost, few enough that the arrays stay in the CPU's cache.
_CHUNK = 8192
_MISFIT = "does not fit"

RowIndices = NDArray[np.intp]


class Points(NamedTuple):
    """Equally long arrays of floats. A concurrency that is not given is NaN."""

    input_tokens: Values
    output_tokens: Values
    cached_tokens: Values
    concurrency: Values

    @classmethod
    def of(cls, scenario: Scenario) -> "Points":
        return cls(*(np.array([getattr(scenario, name)], dtype=float) for name in cls._fields))

    def take(self, rows: RowIndices) -> "Points":
        return Points(*(column[rows] for column in self))

    @property
    def lengths(self) -> Lengths:
        # The last token of a prompt is computed even when it is cached, because it yields the first logits.
        return Lengths(
            self.input_tokens, self.output_tokens, np.minimum(self.cached_tokens, self.input_tokens - 1)
        )


@dataclass(frozen=True)
class Evaluation:
    rows: RowIndices
    memory: MemoryBudget
    mode: str
    lengths: Lengths
    concurrency: Values
    run: SteadyState
    figures: dict[str, Values]
    bottleneck: Values
    warnings: tuple[str, ...]  # of every row
    cautions: dict[str, Values]  # warnings, each with the rows that it holds for

    def only_row(self) -> tuple[dict[str, float], str]:
        """Its figures, with NaN for an unknown, and the name of its bottleneck."""
        figures = {name: float(np.asarray(values).item()) for name, values in self.figures.items()}
        return figures, BOTTLENECKS[self.bottleneck.item()]


@dataclass(frozen=True)
class Infeasible:
    rows: RowIndices
    reason: str
    memory: MemoryBudget | None = None  # of the last deployment that was tried, if the rows did not fit it


def answer(scenario: Scenario, points: Points, library: Library) -> Iterator[Evaluation | Infeasible]:
    """Every row comes back once. A fault of the scenario itself raises InputError before any does."""
    library.model(scenario)  # whose faults are told before the device's
    if not keeps_prefix_apart(scenario, library.device(scenario)):
        yield from _answer(scenario, points, library)
        return
    for cached in np.unique(points.cached_tokens):
        rows = np.flatnonzero(points.cached_tokens == cached)
        own = scenario.model_copy(update={"cached_tokens": int(cached)})
        for outcome in _answer(own, points.take(rows), library):
            yield replace(outcome, rows=rows[outcome.rows])


def answer_one(scenario: Scenario, library: Library) -> tuple[Evaluation | Infeasible, MemoryBudget]:
    """For the scenario's own workload. Only a misfit is left unanswered; any other fault raises."""
    outcome = next(answer(scenario, Points.of(scenario), library))
    if isinstance(outcome, Evaluation):
        return outcome, outcome.memory
    if outcome.memory is None:
        raise InputError(outcome.reason)
    return outcome, outcome.memory


def _answer(scenario: Scenario, points: Points, library: Library) -> Iterator[Evaluation | Infeasible]:
    deployment = deployment_of(scenario, library)
    site = site_of(scenario, deployment.device)
    options = candidates(scenario, deployment, may_raise_utilization=True)
    options = chain([next(options)], options)  # which checks the sharding

    open_rows = np.ones(len(points.input_tokens), dtype=bool)
    for reason, faulty in workload_faults(scenario, points).items():
        if (rows := np.flatnonzero(open_rows & faulty)).size:
            open_rows[rows] = False
            yield Infeasible(rows, reason)

    context = scenario.max_model_len or points.input_tokens + points.output_tokens
    for candidate, chosen in _choices(scenario, points, options, context):
        if not (rows := np.flatnonzero(open_rows & chosen)).size:
            continue
        memory = candidate.memory
        fitting = np.flatnonzero(open_rows & chosen & (memory.sequences_per_rank(context) >= 1))
        for start in range(0, fitting.size, _CHUNK):
            yield _answered(scenario, points, fitting[start : start + _CHUNK], candidate, site, library)
        if fitting.size < rows.size:
            yield Infeasible(np.setdiff1d(rows, fitting, assume_unique=True), _why_not(memory), memory)
        open_rows[rows] = False
        if not open_rows.any():
            return


def _choices(
    scenario: Scenario, points: Points, options: Iterator[Candidate], context: Values
) -> Iterator[tuple[Candidate, Values]]:
    """Candidates in order of preference, each with the rows that take it. The last takes the rest."""
    if scenario.tp is None:
        wanted = np.nan_to_num(points.concurrency, nan=1.0) if scenario.mode != "offline" else 1.0
        yield from smallest_for(options, context, wanted, context)
        return
    for candidate in options:
        yield candidate, candidate.memory.sequences_per_rank(context) >= 1
    yield candidate, True


def _answered(
    scenario: Scenario, points: Points, rows: RowIndices, candidate: Candidate, site: Site, library: Library
) -> Evaluation:
    memory, chunk = candidate.memory, points.take(rows)
    deployment = memory.deployment
    lengths, concurrency = chunk.lengths, concurrency_of(scenario, memory, chunk)
    run = MODES[scenario.mode](memory, lengths, concurrency)
    figures = speed_metrics(run, lengths, deployment.sharding.devices)
    figures |= interval_metrics(figures, interval_factors(scenario, deployment, library))
    figures |= cost_metrics(run, lengths, figures["power_w_per_device"], deployment, site, scenario)
    cautions = _cautions(memory, chunk, concurrency, run) | api_warnings(scenario, lengths, figures)
    limit = bottleneck(scenario, memory, lengths, chunk.concurrency, run)
    warnings = (
        *candidate.warnings,
        *speed_warnings(scenario, deployment, library),
        *price_warnings(scenario, deployment, site),
    )
    return Evaluation(
        rows, memory, scenario.mode, lengths, concurrency, run, figures, limit, warnings, cautions
    )


def workload_faults(scenario: Scenario, points: Points) -> dict[str, Values]:
    """Each reason why lengths cannot go together, with the rows that it holds for."""
    return {
        EMPTY_PROMPT: points.input_tokens < 1,
        IMAGES_PAST_PROMPT: points.input_tokens < (scenario.image_tokens or 0),
        CACHED_PAST_PROMPT: (points.cached_tokens > points.input_tokens),
        "input-tokens plus output-tokens exceeds max-model-len; raise that, or shorten them.": (
            points.input_tokens + points.output_tokens > (scenario.max_model_len or np.inf)
        ),
    }


def concurrency_of(scenario: Scenario, memory: MemoryBudget, points: Points) -> Values:
    deployment = memory.deployment
    default: Values = 1.0
    if scenario.mode == "offline":
        most = deployment.sampled_sequences * deployment.sharding.ranks
        default = np.clip(admissible(memory, points.lengths), 1.0, most)
    return np.where(np.isnan(points.concurrency), default, points.concurrency)


def _cautions(
    memory: MemoryBudget, points: Points, concurrency: Values, run: SteadyState
) -> dict[str, Values]:
    deployment = memory.deployment
    model, ranks = deployment.model, deployment.sharding.ranks
    context = points.input_tokens + points.output_tokens
    asked = ~np.isnan(points.concurrency)
    waits = asked & (run.running < concurrency * (1 - 1e-9))
    limit = deployment.engine.default_limits(deployment.device).sequences
    return {
        "Concurrency is beyond the KV capacity, so requests queue; `tokenroof fit` finds a remedy.": (
            waits & run.kv_limited
        ),
        "Concurrency is beyond what max-num-seqs or max-num-batched-tokens admits, so requests queue.": (
            waits & ~run.kv_limited
        ),
        "The KV capacity holds these requests only while they are at different points of their output; "
        "preemption is likely, and is not counted.": (
            asked & ~waits & (concurrency > memory.sequences(context))
        ),
        f"max-num-seqs is taken to be raised from {deployment.engine.name}'s default of {limit}.": (
            (run.running > limit * ranks) & (deployment.max_sequences is None)
        ),
        OVERSTATED_CAPACITY: memory.overstates_capacity(context),
        "Some bytes overflow into a slower memory tier, which sets the pace; lower the concurrency, add "
        "devices, or fix the placement with `holds`.": has_spilled(run.placement),
        past_context(model): (context > (model.max_context or np.inf)),
    }


def is_misfit(reason: str) -> bool:
    """For a table's column of errors, which keeps only the text of an `Unanswered`."""
    return reason.startswith(_MISFIT)


def _why_not(memory: MemoryBudget) -> str:
    deployment = memory.deployment
    weights_fit = memory.holds_weights
    cause = "one request's cache is too large" if weights_fit else "the weights are too large"
    if weights_fit and deployment.kv_tokens:
        return f"{_MISFIT}: one request is longer than kv-tokens allows with {deployment.sharding}."
    share = f"gpu-memory-utilization {deployment.memory_utilization:g}"
    return f"{_MISFIT}: {cause} for {deployment.device.name} with {deployment.sharding}, at {share}."
