"""Parses the NAME:KEY=VALUE,... syntax of `--with` and `--attention`."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from tokenroof.base.errors import InputError, unknown_name

Arguments = Mapping[str, Any]

_LONGEST_SPEC = 1000
# A value may contain commas too, as in holds=experts,kv or 1,638 GB/s.
_BEFORE_KEY = re.compile(r",(?=\s*[A-Za-z][\w-]*\s*=)")


class Parameter(NamedTuple):
    parse: Callable[[str], Any]
    default: str | None  # None means that it is unset, or computed from the other parameters
    source: str | None = None  # where the default comes from; None means that it is an assumption


def name_of(spec: str, kind: str, names: Collection[str]) -> str:
    if len(spec) > _LONGEST_SPEC:
        raise InputError(f"the {kind} is over the limit of {_LONGEST_SPEC:,} characters; shorten it.")
    typed = spec.partition(":")[0].strip()
    if (name := typed.lower().replace("_", "-")) not in names:
        raise unknown_name(kind, typed, names, "Parameters follow a colon: NAME:KEY=VALUE,KEY=VALUE.")
    return name


def stated(spec: str, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    """Returns the parameters that the spec gives. A value without a key sets the first parameter."""
    name, _, rest = (part.strip() for part in spec.partition(":"))
    found: dict[str, Any] = {}
    for entry in filter(str.strip, _BEFORE_KEY.split(rest.rstrip(", "))):
        if not parameters:
            raise InputError(f"{name} takes no parameters; drop {rest[:40]!r}.")
        typed, _, value = entry.partition("=") if "=" in entry else (next(iter(parameters)), "", entry)
        key = typed.strip().lower().replace("-", "_")
        if key not in parameters:
            raise unknown_name(f"parameter of {name}", typed.strip(), parameters)
        if key in found:
            raise InputError(f"{name} has {key} twice; keep one.")
        try:
            found[key] = parameters[key].parse(value.strip().strip("\"'"))
        except InputError as error:
            raise InputError(f"{name}:{key}: {error}") from None
    return found


def arguments_of(spec: str, parameters: Mapping[str, Parameter]) -> dict[str, Any]:
    defaults = {key: each.default and each.parse(each.default) for key, each in parameters.items()}
    return defaults | stated(spec, parameters)
