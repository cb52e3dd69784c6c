"""Runs `reason`: from a scenario to its result."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tokenroof.architectures.blocks import Attention
from tokenroof.architectures.model import Model
from tokenroof.base.errors import InputError
from tokenroof.deploy.decode_methods import decoding_of
from tokenroof.deploy.library import Library
from tokenroof.deploy.pools import pool_choices
from tokenroof.deploy.variants import with_model
from tokenroof.reasoning.comparison import price
from tokenroof.reasoning.flop_counts import PAPER_RIDGE, flop_counter, ridge_of
from tokenroof.reasoning.result import Reasoning
from tokenroof.reasoning.strategies import sampled, strategies_of
from tokenroof.scenario.parsers import flag_name
from tokenroof.scenario.scenario import Scenario, refuse_without

if TYPE_CHECKING:
    import polars as pl

OF_RESULTS = ("task", "cost", "policy", "budget", "selection", "length_caps")
OF_A_MODEL = ("verifier", "verifier_tokens", "beam_width", "chunk_tokens", "turns")
_OF_ONE_PROBLEM = {"output_tokens", "answer_tokens", "step_tokens", "carry_tokens", "tool_tokens", "tool_s"}
_LEAST_COUNT = 1e6  # of FLOPs; a budget below it buys no token


def reason(scenario: Scenario, results: "Path | pl.DataFrame | None", library: Library) -> Reasoning:
    _check(scenario, has_results=results is not None)
    ridge = ridge_of(scenario, library)
    result = Reasoning(
        hardware=None if scenario.hardware is None else library.device(scenario).name,
        input_tokens=scenario.input_tokens,
        concurrency=scenario.concurrency,
        ridge_flops_per_byte=ridge,
        warnings=list(_assumptions(scenario)),
    )
    if results is not None:
        result, scenario = _with_frontier(result, results, scenario, library)
    if scenario.model is not None:
        result = _with_strategies(result, scenario, library)
    return replace(result, warnings=list(dict.fromkeys(result.warnings)))


def _check(scenario: Scenario, has_results: bool) -> None:
    if scenario.model is None and not has_results:
        raise InputError(
            "no model is given; name one, such as qwen3-8b, or give graded samples as --results."
        )
    if not has_results:
        refuse_without("--results", scenario, *OF_RESULTS)
    if not scenario.model:
        refuse_without("a MODEL", scenario, *OF_A_MODEL)


def _with_strategies(result: Reasoning, scenario: Scenario, library: Library) -> Reasoning:
    ridge, counter, samples = (
        result.ridge_flops_per_byte,
        flop_counter(scenario, library),
        scenario.samples or 1,
    )
    decoding_of(scenario, counter.model, partial(library.draft, scenario))  # for its refusals
    counts = counter.counts(sampled(scenario.input_tokens, scenario.output_tokens, samples))
    priced = [price(strategy, scenario, library, ridge) for strategy in strategies_of(scenario)]
    return replace(
        result,
        model=counter.model.name,
        output_tokens=scenario.output_tokens,
        samples=samples,
        flops=float(counts.flops),
        eflops=float(counts.eflops(ridge)),
        attention_overtakes_in_flops_tokens=counter.overtaking_length(scenario.input_tokens, 0.0),
        attention_overtakes_in_eflops_tokens=counter.overtaking_length(scenario.input_tokens, ridge),
        strategies=[costs for costs, _ in priced],
        price_note=_price_note(scenario, library),
        warnings=[
            *result.warnings,
            *_warnings(scenario, counter.model, shares=samples > 1),
            *(text for _, warnings in priced for text in warnings),
        ],
    )


def _with_frontier(
    result: Reasoning, results: "Path | pl.DataFrame", scenario: Scenario, library: Library
) -> tuple[Reasoning, Scenario]:
    """Adds the frontier to the result. The scenario comes back with its model as the table names it."""
    from tokenroof.reasoning.frontiers import frontier_of, winner_changes
    from tokenroof.reasoning.grades import grade

    grading = grade(results, scenario, library, result.ridge_flops_per_byte)
    frontier = frontier_of(grading.choices, scenario)
    first = with_model(scenario, grading.choices[0].samples.spec)
    result = replace(
        result,
        task=scenario.task,
        cost=scenario.cost,
        policy=scenario.policy,
        frontier=frontier,
        winner_changes=winner_changes(frontier),
        graded=grading.models,
        price_note=_price_note(first, library),
        warnings=[*result.warnings, *grading.warnings, *_warnings(first, library.model(first), shares=True)],
    )
    return result, scenario if scenario.model is None else first


def _price_note(scenario: Scenario, library: Library) -> str | None:
    if scenario.hardware is None:
        return None
    return next(pool_choices(scenario, library)).assumptions.price_note


def _warnings(scenario: Scenario, model: Model, shares: bool) -> Iterator[str]:
    if model.is_diffusion or {scenario.diffusion, scenario.speculation, scenario.draft_model} - {
        None,
        "none",
    }:
        yield "FLOPs and eFLOPs count plain decoding; only costs on hardware have speculation or diffusion."
    if scenario.chunk_tokens:
        yield "Chunked thinking forgets all but its carry-over; quality is not modeled."
    if any(
        isinstance(each, Attention) and each.search_share and each.search_block == 1
        for each in model.layer_blocks()
    ):
        yield "eFLOPs leave top-k's search out, as in Kinetics; only costs on hardware have it."
    if shares and scenario.hardware and scenario.attention is None and not model.is_diffusion:
        yield "On hardware each sample reads its own copy of a shared context; --attention cascade shares it."


def _assumptions(scenario: Scenario) -> Iterator[str]:
    if scenario.cost != "usd" and min(scenario.budget, default=_LEAST_COUNT) < _LEAST_COUNT:
        yield f"A budget counts {scenario.cost}, such as 1e15; for dollars, add --cost usd."
    if scenario.model is None:
        for name in sorted(scenario.model_fields_set & _OF_ONE_PROBLEM):
            yield f"{flag_name(name)} is not used without a MODEL, since the samples have their own lengths."
    if scenario.hardware is None and scenario.ridge is None:
        yield f"The ridge is taken to be {PAPER_RIDGE:g}, as in Kinetics; give --ridge or --hardware."
