"""The options that each command takes, and the scenario that they make."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tokenroof.api.paths import File, check_outputs
from tokenroof.base.errors import InputError
from tokenroof.base.files import start_noting_reads
from tokenroof.base.units import parse_count_between
from tokenroof.deploy.profiles import load_profile
from tokenroof.scenario.options.reason import REASON_BORROWS, ReasoningOptions
from tokenroof.scenario.options.replica import (
    DeploymentOptions,
    GridOptions,
    LengthOptions,
    ModelOptions,
    PriceOptions,
    RunOptions,
)
from tokenroof.scenario.options.traffic import ClusterOptions, FleetOptions, PlanOptions, TrafficOptions
from tokenroof.scenario.options.whatif import WHATIF_BORROWS, ChangeOptions
from tokenroof.scenario.parsers import EMPTY_PROMPT, written
from tokenroof.scenario.scenario import Scenario, build_scenario, option_name, save_scenario

_MOST_WORKERS = 1024
_SUBJECTS = ("model", "hardware")  # of `set`
# A sweep resolves a preset row by row, and the others that take one draw requests from it.
_STEADY = ("fit", "estimate", "whatif")


def _names(*groups: type[BaseModel]) -> tuple[str, ...]:
    return tuple(name for group in groups for name in group.model_fields)


_SETUP = _names(DeploymentOptions, LengthOptions, RunOptions)
_ESTIMATE = (*_SETUP, "workload", *_names(PriceOptions))
_PRICES = tuple(name for name in _names(PriceOptions) if not name.startswith("api_"))
# The traffic takes the place of the mode, and only a steady load has a break-even with an API.
_SERVING = (
    *_names(DeploymentOptions, LengthOptions, TrafficOptions),
    *(name for name in _names(RunOptions) if name != "mode"),
    *_PRICES,
)

OPTIONS = {
    "models": _names(ModelOptions),
    "hardware": ("hardware", "set", "with_"),
    "fit": (*_names(DeploymentOptions, LengthOptions), "cached_tokens", "workload", "profile"),
    "estimate": _ESTIMATE,
    "sweep": (*_names(GridOptions), *_ESTIMATE),
    "validate": _SETUP,
    "calibrate": _SETUP,
    "simulate": (*_SERVING, *_names(ClusterOptions, FleetOptions)),
    "plan": (*_SERVING, "router", "prefix_caching", "spill_to", *_names(PlanOptions)),
    "whatif": (*_ESTIMATE, *_names(ChangeOptions), *WHATIF_BORROWS),
    "reason": (*_names(DeploymentOptions, LengthOptions, ReasoningOptions), *_PRICES, *REASON_BORROWS),
}


def question_for(command: str, options: Mapping[str, Any], file: File | None) -> Scenario:
    """Only the keywords must all be the command's own, since one file may serve several commands."""
    taken = OPTIONS[command]
    for name in map(option_name, options):
        if name not in taken:
            raise InputError(
                f"{command} does not take {written(name)}; drop it, or use {commands_taking(name)}."
            )
    for subject in _SUBJECTS:
        if subject not in taken and build_scenario({"set": options.get("set")}).overrides(subject):
            raise InputError(f"{command} has no {subject} for --set {subject}... to change; drop it.")
    start_noting_reads()
    question = build_scenario(options, file)
    if question.input_tokens == 0 and "input_tokens" in taken and command != "reason":
        raise InputError(EMPTY_PROMPT)
    # A broken profile is bad input, and must not become an error in each row of a table.
    if "profile" in taken and question.profile is not None:
        load_profile(Path(question.profile))
    return question


def commands_taking(option: str) -> str:
    return " or ".join(command for command, names in OPTIONS.items() if option in names)


def own_question(command: str, stated: Scenario) -> Scenario:
    """Less the keys that `unused_keys` names, so that those truly have no effect."""
    question = stated.only(OPTIONS[command])
    return question.with_workload_as_lengths() if command in _STEADY else question


def unused_keys(command: str, stated: Scenario) -> str | None:
    """The warning, if one is due, that a scenario file has keys that this command does not take."""
    taken = OPTIONS[command]
    names = [name for name in stated.given() if name not in taken]
    paths = [f"{each}.{path}" for each in _SUBJECTS if each not in taken for path in stated.overrides(each)]
    if not names and not paths:
        return None
    keys = [*map(written, names), *paths]
    warning = f"The command {command} ignores {', '.join(keys)} in the scenario file."
    others = [other for other, options in OPTIONS.items() if {*names, *_SUBJECTS} <= {*options}]
    return f"{warning} Use {others[0]} to take them into account." if others else warning


def worker_count(workers: int | str | None) -> int | None:
    if workers is None:
        return None
    try:
        return parse_count_between(workers, 1, _MOST_WORKERS)
    except InputError as error:
        raise InputError(f"workers: {error}") from None


def save_if_asked(question: Scenario, path: File | None) -> None:
    if path is not None:
        check_outputs(question, [path])
        save_scenario(question, Path(path))
