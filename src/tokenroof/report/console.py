"""Standard output and standard error. Nothing that a user's file holds reaches them as a control code."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from rich.console import Console

# Prose is hard to read on longer lines.
_WIDEST = 110


def printable(text: str) -> str:
    """With escapes, line breaks and direction marks spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_error(message: str) -> None:
    _write(sys.stderr, f"tokenroof: {printable(message)}\n")


def print_json(content: dict[str, Any]) -> None:
    """A value that is an iterator is a list, printed an entry to a line as it comes, in bounded memory."""
    for place, (key, value) in enumerate(content.items()):
        sys.stdout.write(f"{',' if place else '{'}\n  {json.dumps(key)}: ")
        if isinstance(value, Iterator):
            sys.stdout.write("[")
            sys.stdout.writelines(f"{',' * (at > 0)}\n    {_json(each)}" for at, each in enumerate(value))
            sys.stdout.write("\n  ]")
        else:
            sys.stdout.write(_json(value, indent=2).replace("\n", "\n  "))
    _write(sys.stdout, "\n}\n")


def _json(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, indent=indent, allow_nan=False, default=str)
    except ValueError:
        return json.dumps(_finite(value), indent=indent, allow_nan=False, default=str)


@contextmanager
def terminal() -> Iterator["Console"]:
    """It prints at the end, because rich would turn a closed pipe into the exit status that means "no"."""
    from rich.console import Console

    console = Console()
    console.width = min(console.width, _WIDEST)
    with console.capture() as captured:
        yield console
    _write(sys.stdout, captured.get())


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()  # so that a failure is known before the exit status is


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, and a column that a sweep carries through may hold them."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
