"""The one error that bad input raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Input that cannot be answered. The message is one line with the cause and the mend."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


def unknown_name(kind: str, name: str, known: Iterable[str], hint: str = "") -> InputError:
    """The error for a misspelt name: it lists all the valid names if they are few, else the nearest."""
    spellings = {candidate.lower(): candidate for candidate in known}
    typed = name.lower()[:80]
    containing = sorted((each for each in spellings if typed in each), key=len)
    similar = get_close_matches(typed, spellings, n=5, cutoff=0.6) or get_close_matches(
        typed, spellings, 3, 0
    )
    if len(spellings) <= 14:
        mend = "choose from " + ", ".join(spellings.values())
    else:
        nearest = list(dict.fromkeys(containing + similar))[:5]
        mend = "the nearest are " + ", ".join(spellings[each] for each in nearest)
    return InputError(f"unknown {kind} {name[:80]!r}; {mend}. {hint}")
