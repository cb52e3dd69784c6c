"""Evaluates pools under any number of steady workloads. `estimate` is the case of one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenroof.base.arrays import Values
from tokenroof.base.errors import InputError
from tokenroof.cost.memory import MemoryBudget
from tokenroof.cost.placement import has_overflowed
from tokenroof.deploy.deployments import keeps_prefix_apart, with_cached_tokens
from tokenroof.deploy.fleet import Pool
from tokenroof.deploy.library import Library
from tokenroof.deploy.pools import pool_choices, smallest_for
from tokenroof.deploy.warnings import OVERSTATED_CAPACITY, past_context
from tokenroof.devices.device import Device
from tokenroof.scenario.parsers import CACHED_PAST_PROMPT, EMPTY_PROMPT, IMAGES_PAST_PROMPT
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.bottlenecks import bottleneck
from tokenroof.steady.metrics import (
    BOTTLENECKS,
    ApiPrices,
    api_warnings,
    cost_metrics,
    interval_metrics,
    speed_metrics,
)
from tokenroof.steady.modes import MODES, Lengths, SteadyState, admissible

# Points priced at once: enough to hide Python's cost, few enough that the arrays stay in the CPU's cache.
_CHUNK = 8192

RowIndices = NDArray[np.intp]


class Points(NamedTuple):
    """Workloads, as equally long arrays of floats. A concurrency that is not given is NaN."""

    input_tokens: Values
    output_tokens: Values
    cached_tokens: Values
    concurrency: Values

    @classmethod
    def of(cls, scenario: Scenario) -> "Points":
        return cls(*(np.array([getattr(scenario, name)], dtype=float) for name in cls._fields))

    def take(self, rows: RowIndices) -> "Points":
        return Points(*(column[rows] for column in self))

    def at(self, concurrency: Values) -> "Points":
        """This one workload at each concurrency."""
        return self.take(np.zeros(len(concurrency), dtype=np.intp))._replace(concurrency=concurrency)

    @property
    def lengths(self) -> Lengths:
        # The last token of a prompt is computed even when it is cached, because it yields the first logits.
        return Lengths(
            self.input_tokens, self.output_tokens, np.minimum(self.cached_tokens, self.input_tokens - 1)
        )


@dataclass(frozen=True)
class Evaluation:
    rows: RowIndices
    pool: Pool
    mode: str
    lengths: Lengths
    concurrency: Values
    run: SteadyState
    metrics: dict[str, Values]
    bottleneck: Values
    warnings: tuple[str, ...]  # of every row
    row_warnings: dict[str, Values]  # each with the rows that it holds for

    def only_row(self) -> tuple[dict[str, float], str]:
        """Its metrics, with NaN for an unknown, and the name of its bottleneck."""
        metrics = {name: float(np.asarray(values).item()) for name, values in self.metrics.items()}
        return metrics, BOTTLENECKS[self.bottleneck.item()]


@dataclass(frozen=True)
class Infeasible:
    rows: RowIndices
    reason: str
    pool: Pool | None = None  # the last that was tried, if the rows did not fit it


def evaluate(pool: Pool, mode: str, points: Points, api: ApiPrices | None = None) -> Evaluation:
    """One replica of the pool under each of these workloads, which must fit it."""
    memory, deployment, assumptions = pool.memory, pool.deployment, pool.assumptions
    lengths, concurrency = points.lengths, concurrency_of(mode, memory, points)
    run = MODES[mode](memory, lengths, concurrency)
    metrics = speed_metrics(run, lengths, pool.devices)
    metrics |= interval_metrics(metrics, assumptions.interval_factors(deployment))
    metrics |= cost_metrics(run, lengths, metrics["power_w_per_device"], pool, api)
    return Evaluation(
        rows=np.arange(len(points.input_tokens)),
        pool=pool,
        mode=mode,
        lengths=lengths,
        concurrency=concurrency,
        run=run,
        metrics=metrics,
        bottleneck=bottleneck(mode, memory, lengths, points.concurrency, run),
        warnings=(*pool.warnings, *assumptions.speed_warnings(deployment), *assumptions.price),
        row_warnings=_row_warnings(memory, points, concurrency, run) | api_warnings(api, lengths, metrics),
    )


def evaluate_rows(
    scenario: Scenario, points: Points, library: Library, device: Device | None = None
) -> Iterator[Evaluation | Infeasible]:
    """Evaluates each row on the pool that is chosen for it. A bad scenario raises before the first row.

    `device` takes the place of the scenario's hardware.
    """
    library.model(scenario)  # so that an error in the model is reported before one in the device
    if not keeps_prefix_apart(scenario, library.device(scenario)):
        yield from _on_chosen_pools(scenario, points, pool_choices(scenario, library, device=device))
        return
    for cached in np.unique(points.cached_tokens):
        rows = np.flatnonzero(points.cached_tokens == cached)
        choices = pool_choices(with_cached_tokens(scenario, int(cached)), library, device=device)
        for outcome in _on_chosen_pools(scenario, points.take(rows), choices):
            yield replace(outcome, rows=rows[outcome.rows])


def evaluate_scenario(
    scenario: Scenario, library: Library, device: Device | None = None
) -> tuple[Evaluation | Infeasible, Pool]:
    """Evaluates the scenario's own workload. It is infeasible if it does not fit; other errors raise."""
    outcome = next(evaluate_rows(scenario, Points.of(scenario), library, device))
    if outcome.pool is None:
        assert isinstance(outcome, Infeasible)
        raise InputError(outcome.reason)
    return outcome, outcome.pool


def _on_chosen_pools(
    scenario: Scenario, points: Points, choices: Iterator[Pool]
) -> Iterator[Evaluation | Infeasible]:
    choices = chain([next(choices)], choices)  # which checks the sharding
    open_rows = np.ones(len(points.input_tokens), dtype=bool)
    for reason, faulty in workload_faults(scenario, points).items():
        if (rows := np.flatnonzero(open_rows & faulty)).size:
            open_rows[rows] = False
            yield Infeasible(rows, reason)

    context, api = scenario.max_model_len or points.input_tokens + points.output_tokens, _api_prices(scenario)
    for pool, chosen in _by_preference(scenario, points, choices, context):
        if not (rows := np.flatnonzero(open_rows & chosen)).size:
            continue
        fitting = np.flatnonzero(open_rows & chosen & (pool.memory.sequences_per_rank(context) >= 1))
        for start in range(0, fitting.size, _CHUNK):
            chunk = fitting[start : start + _CHUNK]
            yield replace(evaluate(pool, scenario.mode, points.take(chunk), api), rows=chunk)
        if fitting.size < rows.size:
            yield Infeasible(np.setdiff1d(rows, fitting, assume_unique=True), _why_not(pool.memory), pool)
        open_rows[rows] = False
        if not open_rows.any():
            return


def _by_preference(
    scenario: Scenario, points: Points, choices: Iterator[Pool], context: Values
) -> Iterator[tuple[Pool, Values]]:
    """Each pool with the rows that take it. The last takes the rest."""
    if scenario.tp is None:
        yield from smallest_for(choices, context, np.nan_to_num(points.concurrency, nan=1.0), context)
        return
    for pool in choices:
        yield pool, pool.memory.sequences_per_rank(context) >= 1
    yield pool, True


def _api_prices(scenario: Scenario) -> ApiPrices | None:
    prices = (
        getattr(scenario, f"api_usd_per_million_{kind}_tokens") for kind in ("input", "cached", "output")
    )
    return ApiPrices(*prices) if scenario.has_api_price else None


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


def concurrency_of(mode: str, memory: MemoryBudget, points: Points) -> Values:
    deployment = memory.deployment
    default: Values = 1.0
    if mode == "offline":
        most = deployment.sampled_sequences * deployment.sharding.ranks
        default = np.clip(admissible(memory, points.lengths), 1.0, most)
    return np.where(np.isnan(points.concurrency), default, points.concurrency)


def _row_warnings(
    memory: MemoryBudget, points: Points, concurrency: Values, run: SteadyState
) -> dict[str, Values]:
    deployment = memory.deployment
    model, ranks = deployment.model, deployment.sharding.ranks
    context = points.input_tokens + points.output_tokens
    asked = ~np.isnan(points.concurrency)
    waits = asked & (run.running < concurrency * (1 - 1e-9))
    limit = deployment.engine.default_limits(deployment.device).sequences
    return {
        "Concurrency is beyond the KV capacity, so requests queue; `tokenroof fit` finds a fix.": (
            waits & run.kv_limited
        ),
        "Concurrency is beyond what max-num-seqs or max-num-batched-tokens admits, so requests queue.": (
            waits & (~run.kv_limited | (run.running >= (deployment.max_sequences or np.inf) * ranks))
        ),
        "The KV capacity holds these requests only while they are at different points of their output; "
        "preemption is likely, and is not counted.": (
            asked & ~waits & (concurrency > memory.sequences(context))
        ),
        f"max-num-seqs is taken to be raised from {deployment.engine.name}'s default of {limit}.": (
            (run.running > limit * ranks) & (deployment.max_sequences is None)
        ),
        OVERSTATED_CAPACITY: memory.overstates_capacity(context),
        "Some bytes overflow into a slower memory tier, which limits the speed; lower the concurrency, add "
        "devices, or fix the placement with `holds`.": has_overflowed(run.placement),
        past_context(model): (context > (model.max_context or np.inf)),
    }


def _why_not(memory: MemoryBudget) -> str:
    deployment = memory.deployment
    weights_fit = memory.holds_weights
    cause = "one request's cache is too large" if weights_fit else "the weights are too large"
    if weights_fit and deployment.kv_tokens:
        return f"does not fit: one request is longer than kv-tokens allows with {deployment.sharding}."
    share = f"gpu-memory-utilization {deployment.memory_utilization:g}"
    return f"does not fit: {cause} for {deployment.device.name} with {deployment.sharding}, at {share}."
