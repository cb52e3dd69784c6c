"""Compares a deployment before and after a change to its hardware or model."""

from collections.abc import Iterator
from typing import NamedTuple

from tokenroof.base.arrays import known
from tokenroof.base.errors import InputError
from tokenroof.base.workers import Advance
from tokenroof.codesign.designs import check_grid, design_space
from tokenroof.codesign.needs import needs
from tokenroof.codesign.optimizer import optimized
from tokenroof.codesign.points import Point, change_of, point_of
from tokenroof.codesign.prices import break_even, uncosted
from tokenroof.codesign.result import Gains, WhatIf
from tokenroof.codesign.sensitivities import sensitivities
from tokenroof.codesign.targets import missed_options, missed_targets, targets_of
from tokenroof.deploy.library import Library
from tokenroof.deploy.variants import unchanged, with_sharding
from tokenroof.scenario.parsers import flag_name
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.estimate import Estimate, estimate_of


class _Side(NamedTuple):
    scenario: Scenario
    point: Point
    estimate: Estimate


def compare(scenario: Scenario, library: Library, advance: Advance | None = None) -> WhatIf:
    if "objective" in scenario.model_fields_set and not scenario.optimize:
        raise InputError("objective says what --optimize seeks; add that, or drop it.")
    check_grid(scenario, library)
    targets_of(scenario)
    change = change_of(scenario)
    after = _side(scenario, library)
    before, lacking = _before(scenario, after, library) if change else (after, [])
    fits = after.estimate.fits
    both = before if change and fits else None
    price = break_even(scenario, both.point, after.point) if both else None
    designs, axes = design_space(scenario, library, advance)
    warnings = [*lacking, *_warnings(scenario, both, after, library)]
    if not change and not scenario.vary:
        warnings.append(
            "Nothing is changed; give --with or --set, or compare devices with --vary hardware=A,B."
        )
    if any(design.uncosted for design in designs) and scenario.vary:
        warnings.append(
            "Some designs change speeds or sizes at no change in price or power, so they win for free; give "
            "each its own with a hardware file or a technology's usd and power."
        )
    return WhatIf(
        fits=fits,
        model=after.estimate.model,
        hardware=(before or after).estimate.hardware,
        change=change,
        objective=scenario.objective if scenario.optimize else None,
        before=before.estimate if before and before.estimate.fits else None,
        after=after.estimate if fits else None,
        gains=_gains(both.point, after.point) if both else None,
        break_even=price,
        no_break_even_reason=_why_no_break_even(scenario, both, after)
        if change and fits and not price
        else None,
        missed_targets=missed_targets(after.scenario, after.point),
        sensitivity=sensitivities(after.scenario, after.point, library) if fits else None,
        needs=needs(after.scenario, after.point, library),
        remedies=after.estimate.remedies,
        designs=designs,
        frontier_axes=axes,
        warnings=list(dict.fromkeys(warnings)),
    )


def _side(scenario: Scenario, library: Library) -> _Side:
    if scenario.optimize:
        scenario = optimized(scenario, library)
    return _Side(scenario, point_of(scenario, library), estimate_of(scenario, library))


def _before(scenario: Scenario, after: _Side, library: Library) -> tuple[_Side | None, list[str]]:
    """The result before the change, or the warning that says why there is none."""
    plain = unchanged(scenario)
    if after.estimate.fits and not scenario.optimize:
        plain = with_sharding(plain, after.point.sharding)
    try:
        side = _side(plain, library)
    except InputError as error:  # the change may be what makes the sharding or an option possible
        return None, [f"There is no answer before the change: {error}"]
    if side.estimate.fits:
        return side, []
    fix = "" if scenario.optimize else " --optimize with no --tp gives each side its own sharding."
    return None, [f"Before the change it {side.point.why_infeasible}{fix}"]


def _why_no_break_even(scenario: Scenario, before: _Side | None, after: _Side) -> str:
    if before:
        return "the device has no price before the change"
    devices = after.estimate.devices
    where = (
        "at any sharding that was tried"
        if scenario.optimize
        else f"on {devices:,} device{'s' * (devices > 1)}"
    )
    return f"without the change the model cannot run {where}, so there is no earlier cost to compare with"


def _gains(before: Point, after: Point) -> Gains:
    def ratio(metric: str) -> float:
        return after.metrics[metric] / before.metrics[metric]

    return Gains(
        ttft=known(1 / ratio("ttft_ms")),
        tpot=known(1 / ratio("tpot_ms")),
        per_device=ratio("output_tok_s") * before.sharding.devices / after.sharding.devices,
        per_usd=known(ratio("output_tokens_per_usd")),
        per_watt=known(ratio("output_tokens_per_joule")),
        per_gco2e=known(ratio("output_tokens_per_gco2e")),
    )


def _warnings(scenario: Scenario, before: _Side | None, after: _Side, library: Library) -> Iterator[str]:
    yield from after.estimate.warnings
    if scenario.optimize:
        for when, side in (
            (" before the change", before),
            (" after the change" * bool(change_of(scenario)), after),
        ):
            if side and side.estimate.fits and (missed := missed_options(side.scenario, side.point)):
                yield f"Nothing{when} meets {' and '.join(map(flag_name, missed))}; the nearest is shown."
    if before is None:
        return
    yield from (f"Before: {each}" for each in before.estimate.warnings if each not in after.estimate.warnings)
    if free := uncosted(scenario, scenario, library):
        yield f"The change is taken to cost nothing in {' or '.join(free)}."
    budgets = [side.estimate.max_num_batched_tokens for side in (before, after)]
    if budgets[0] != budgets[1]:
        yield (
            f"The engine's default token budget goes from {budgets[0]:,} to {budgets[1]:,} with the memory; "
            "--max-num-batched-tokens holds it."
        )
