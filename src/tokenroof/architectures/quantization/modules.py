"""Matches matrices against the lists of module names in a quantization config."""

import fnmatch
import re
from collections.abc import Iterable

from tokenroof.base.errors import InputError

_WRAPPERS = r"^(?:(?:model|language_model|backbone|transformer|decoder|gpt_neox)\.)+"
_LAYER_PREFIXES = (
    "model.layers.",
    "model.language_model.layers.",
    "language_model.model.layers.",
    "backbone.layers.",
    "model.decoder.layers.",
    "transformer.h.",
)


def module_path(layer: int | None, name: str) -> str:
    return name if layer is None else f"layers.{layer}.{name}"


def unwrapped(module: str) -> str:
    """Converts a checkpoint's name for a module to the form that `module_path` returns."""
    return re.sub(r"^(h|blocks)\.", "layers.", re.sub(_WRAPPERS, "", module)).removesuffix(".weight")


class Modules:
    """Each entry is a regular expression after `re:`, a glob, or consecutive parts of a dotted path."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._subpaths: set[str] = set()
        self._expressions: list[re.Pattern[str]] = []
        self._answers: dict[str, bool] = {}
        self._names_layers = False
        starts = []
        for entry in entries:
            self._names_layers |= bool(re.search(r"[0-9]|\\d", entry))
            plain = unwrapped(entry)
            if entry.startswith("re:"):
                self._expressions.append(_compiled(entry[3:]))
            elif "*" not in plain:
                self._subpaths.add(plain)
            elif "*" not in plain[:-1]:
                starts.append(plain[:-1])
            else:
                glob = plain if plain.startswith("*") else f"*{plain}"
                self._expressions += [re.compile(fnmatch.translate(each)) for each in (glob, f"{glob}.*")]
        self._starts = tuple(starts)

    def __contains__(self, path: str) -> bool:
        key = path if self._names_layers else path.removeprefix("layers.").lstrip("0123456789")
        if key not in self._answers:
            self._answers[key] = self._match(path)
        return self._answers[key]

    def _match(self, path: str) -> bool:
        if path.startswith(self._starts) or (
            self._subpaths and not self._subpaths.isdisjoint(subpaths(path))
        ):
            return True
        if not self._expressions:
            return False
        below = path.removeprefix("layers.")
        spellings = [path] if below == path else [prefix + below for prefix in _LAYER_PREFIXES]
        return any(expression.match(each) for expression in self._expressions for each in spellings)


def subpaths(path: str) -> list[str]:
    """Returns every sequence of consecutive parts, ordered by start and then from longest to shortest."""
    parts = path.split(".")
    return [".".join(parts[start:end]) for start in range(len(parts)) for end in range(len(parts), start, -1)]


def _compiled(expression: str) -> re.Pattern[str]:
    problem = "it has nested repetition, which can take forever to match"
    if not re.search(r"[*+]\)[*+{]", expression):
        try:
            return re.compile(expression)
        except (re.error, RecursionError, OverflowError) as error:
            problem = str(error)
    raise InputError(f"quantization_config has the pattern {expression[:60]!r}: {problem}; fix it.")
