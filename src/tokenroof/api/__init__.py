"""The public functions. Each is a command of the same name, and takes the command's flags as keywords."""

from collections.abc import Callable
from typing import Any

from tokenroof.api.commands import COMMANDS


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in COMMANDS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return COMMANDS[name].function
