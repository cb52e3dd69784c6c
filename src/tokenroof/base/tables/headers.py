"""Matches a table's column names loosely, and warns of the columns that are not used."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path

from tokenroof.base.errors import InputError

_MOST_NAMED = 100


def column_key(name: str) -> str:
    return "".join(name.split()).replace("_", "").replace("-", "").casefold()


class KnownColumns:
    """The columns that a reader uses. `by_pattern` maps other headers to the reader's names."""

    def __init__(self, names: Collection[str], by_pattern: Callable[[str], str | None] | None = None) -> None:
        self.by_key = {column_key(name): name for name in names}
        self.by_pattern = by_pattern or (lambda _: None)

    def __contains__(self, header: str) -> bool:
        return column_key(header) in self.by_key or self.by_pattern(header.strip()) is not None

    def require_one(self, path: Path, headers: Sequence[str], where: str = "") -> None:
        if not any(header in self for header in headers):
            found = ", ".join(headers)[:80]
            expected = ", ".join(islice(self.by_key.values(), 12))
            raise InputError(
                f"{path} has no known column in {found!r}; name its columns{where}, such as {expected}."
            )

    def standard_names(self, path: Path, headers: Sequence[str]) -> list[str]:
        """Returns each header in the reader's spelling. A pattern never takes a name that is in use."""
        places: dict[str, int] = {}
        for place, header in enumerate(headers, 1):
            name = self.by_key.get(column_key(header)) or header.strip() or f"column_{place}"
            if places.setdefault(name, place) != place:
                raise InputError(
                    f"{path} has {name[:40]!r} as columns {places[name]} and {place}; rename one."
                )
        names, taken = list(places), set(places)
        for place, name in enumerate(names):
            if (matched := self.by_pattern(name)) and matched not in taken:
                names[place] = matched
                taken.add(matched)
        return names


def unused_columns(path: Path, headers: Iterable[str], fate: str = "not used") -> list[str]:
    """Returns one warning that names these columns, or none if there are no such columns."""
    names = [repr(header[:60]) for header in headers]
    if len(names) <= 1:
        return [f"The column {name} of {path} is {fate}." for name in names]
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return [f"These columns of {path} are {fate}: {', '.join(names[:_MOST_NAMED])}{more}."]
