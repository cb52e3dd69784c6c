"""The error that all bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is one line that gives the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error lists all the valid names if there are few, and otherwise the most similar ones."""
    spellings = {candidate.lower(): candidate for candidate in known}
    typed = name.lower()[:80]
    containing = sorted((each for each in spellings if typed in each), key=len)
    similar = get_close_matches(typed, spellings, 5, 0.6) or get_close_matches(typed, spellings, 3, 0)
    if len(spellings) <= 14:
        choices = f"choose from {', '.join(spellings.values())}" if spellings else "there are none"
    else:
        nearest = list(dict.fromkeys(containing + similar))[:5]
        choices = "the nearest are " + ", ".join(spellings[each] for each in nearest)
    return InputError(f"unknown {kind} {name[:80]!r}; {choices}. {hint}")
