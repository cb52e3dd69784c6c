"""One estimate, with the memory and the steps behind it."""

from dataclasses import dataclass

import numpy as np

from tokenroof.base.arrays import known
from tokenroof.base.results import Result
from tokenroof.deploy.library import Library
from tokenroof.deploy.remedies import Remedy, remedies
from tokenroof.deploy.sites import site_of
from tokenroof.deploy.summary import MemoryUse, Settings, memory_use, settings_of
from tokenroof.deploy.warnings import carbon_note, price_note
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.estimator import Infeasible, Points, answer_one, concurrency_of
from tokenroof.steady.metrics import Metrics
from tokenroof.steady.speculation import SpeculationGain, speculation_gain
from tokenroof.steady.step_times import StepTime, step_times


@dataclass(frozen=True, kw_only=True)
class Estimate(MemoryUse, Metrics, Settings, Result):
    fits: bool
    mode: str
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    concurrency: int
    bottleneck: str | None
    price_basis: str
    price_note: str
    carbon_note: str
    steps: list[StepTime]
    speculation: SpeculationGain | None
    remedies: list[Remedy]
    warnings: list[str]


def estimate_of(scenario: Scenario, library: Library, explain: bool = False) -> Estimate:
    outcome, memory = answer_one(scenario, library)
    if isinstance(outcome, Infeasible):
        figures, limit, steps, running, warnings = {}, None, [], 1.0, [f"It {outcome.reason}"]
        held = None
        mends = remedies(scenario.model_copy(update={"concurrency": None}), memory, library)
    else:
        numbers, limit = outcome.only_row()
        figures = {name: known(number) for name, number in numbers.items()}
        running = numbers["running_requests"]
        held = outcome.run.held_context.item()
        steps, mends = step_times(outcome.run, explain), []
        warnings = [*outcome.warnings, *(text for text, holds in outcome.cautions.items() if np.all(holds))]

    site = site_of(scenario, memory.deployment.device)
    return Estimate(
        **vars(settings_of(memory)),
        **vars(memory_use(memory, running, scenario.input_tokens + scenario.output_tokens, held)),
        **vars(Metrics(**figures)),
        fits=limit is not None,
        mode=scenario.mode,
        input_tokens=scenario.input_tokens,
        output_tokens=scenario.output_tokens,
        cached_tokens=scenario.cached_tokens,
        concurrency=int(concurrency_of(scenario, memory, Points.of(scenario)).item()),
        bottleneck=limit,
        price_basis=scenario.price_basis,
        price_note=price_note(scenario, memory.deployment, site),
        carbon_note=carbon_note(scenario, site),
        steps=steps,
        speculation=None if isinstance(outcome, Infeasible) else speculation_gain(outcome),
        remedies=mends,
        warnings=warnings,
    )
