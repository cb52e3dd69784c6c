"""Flags made from the scenario's options. They carry text, and the scenario does all the checking."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from tokenroof.scenario.parsers import spelt
from tokenroof.scenario.scenario import ALIASES, Scenario, group_of

OUTPUT = "Input and output"


@dataclass(frozen=True)
class Flag:
    name: str  # the function's keyword
    help: str
    group: str
    kind: Any = str  # bool is a switch, and list[str] repeats
    placeholder: str = "VALUE"
    negatable: bool = False  # so that a switch can override a scenario file both ways
    aliases: tuple[str, ...] = ()


SHARED_FLAGS = (
    Flag("json", "Print one JSON object and nothing else.", OUTPUT, bool),
    Flag("html", "Write one page of charts that opens offline.", OUTPUT, placeholder="FILE"),
    Flag(
        "scenario", "Start from the options in a file. Flags override them.", OUTPUT, placeholder="FILE.toml"
    ),
    Flag("save", "Write the options that were given as a scenario file.", OUTPUT, placeholder="FILE.toml"),
)


def option_flags() -> dict[str, Flag]:
    flags = {}
    for name, field in Scenario.model_fields.items():
        kind = {bool: bool, dict: list[str], list: list[str]}.get(type(field.default), str)
        shown = f"{field.default:g}" if isinstance(field.default, float) else field.default
        default = f" Default: {shown}." if kind is str and shown is not None else ""
        aliases = "".join(f" Also {spelt(alias)}." for alias in _aliases(name))
        flags[name] = Flag(
            name,
            help=f"{field.description}{default}{aliases}",
            group=group_of(name),
            kind=kind,
            placeholder=_placeholder(field),
            negatable=kind is bool,
            aliases=_aliases(name),
        )
    return flags


def receiver(flags: Sequence[Flag]) -> Callable[..., None]:
    """A function with these flags as its parameters, because cyclopts reads flags from a signature."""
    titles = dict.fromkeys(flag.group for flag in flags)
    groups = {title: Group(title, sort_key=place) for place, title in enumerate(titles)}
    parameters = [
        inspect.Parameter(
            flag.name,
            inspect.Parameter.KEYWORD_ONLY if place else inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=flag.kind(),  # never passed on, but cyclopts checks it against the type
            annotation=Annotated[flag.kind, _parameter(flag, groups[flag.group])],
        )
        for place, flag in enumerate(flags)
    ]

    def receive(*_: object, **__: object) -> None: ...

    vars(receive)["__signature__"] = inspect.Signature(parameters)
    return receive


def _parameter(flag: Flag, group: Group) -> Parameter:
    return Parameter(
        name=[spelt(name) for name in (flag.name, *flag.aliases)],
        help=flag.help,
        group=group,
        metavar=flag.placeholder,
        negative=spelt(f"no_{flag.name}") if flag.negatable else (),
        json_list=False,
        allow_repeating=True,  # the last counts, so a remedy can be pasted after the flag it replaces
    )


def _placeholder(field: FieldInfo) -> str:
    if isinstance(field.default, dict):
        return "NAME=VALUE"
    types = (field.annotation, *get_args(field.annotation))
    return "N" if int in types else "X" if float in types else "NAME"


def _aliases(name: str) -> tuple[str, ...]:
    return tuple(alias for alias, option in ALIASES.items() if option == name)
