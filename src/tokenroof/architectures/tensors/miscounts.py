"""Checks the config's parameter count against the tensors, and reports which tensors differ."""

import re
from collections import Counter
from collections.abc import Mapping

from tokenroof.architectures.quantization.modules import module_path
from tokenroof.architectures.tensors.matches import VECTORS, ModulePlace, Pair

TOLERANCE = 0.01
_SHOWN = 4


def miscount(pairs: Mapping[ModulePlace, Pair]) -> str | None:
    """Returns an error message if the count is wrong by more than the tolerance."""
    counted = sum(each.counted for each in pairs.values())
    stored = sum(each.stored for each in pairs.values())
    if abs(counted - stored) <= TOLERANCE * stored:
        return None
    missed: Counter[str] = Counter()
    absent: Counter[str] = Counter()
    for (layer, _), pair in pairs.items():
        if pair.stored > pair.counted:
            sizes = [(each.tensor.name, each.weight_bytes) for each in pair.modules]
            _share_out(missed, pair.stored - pair.counted, sizes)
        elif pair.stored < pair.counted:
            sizes = [
                (module_path(layer, each.name), each.parameters * copies) for each, copies in pair.matrices
            ]
            _share_out(absent, pair.counted - pair.stored, sizes or [(VECTORS[1], 1)])
    lists = {"Missed, in whole or in part": missed, "Counted, but absent or smaller": absent}
    named = "".join(f" {title}: {_largest(tensors)}." for title, tensors in lists.items() if tensors)
    fix = "Check that config.json belongs to these weights; if it does, tokenroof cannot estimate this model."
    if abs(counted - absent["lm_head"] - stored) <= TOLERANCE * stored:
        fix = "If its head shares the embedding's weights, add --set model.tie_word_embeddings=true."
    return f"its config gives {counted:,} parameters, but its tensors hold {stored:,}.{named} {fix}"


def _share_out(totals: Counter[str], parameters: int, sizes: list[tuple[str, int]]) -> None:
    whole = sum(size for _, size in sizes)
    for name, size in sizes:
        totals[name] += parameters * size // whole


def _largest(tensors: Counter[str]) -> str:
    """Lists the largest tensors. Those whose names differ only in their numbers are grouped."""
    alike: dict[str, list[str]] = {}
    for name in +tensors:
        alike.setdefault(re.sub(r"\.\d+(?=\.)", ".*", name), []).append(name)
    totals = Counter({pattern: sum(tensors[name] for name in names) for pattern, names in alike.items()})
    shown = []
    for pattern, total in totals.most_common(_SHOWN):
        first, *others = alike[pattern]
        shown.append(f"{first[:120]}{f' and {len(others)} like it' * bool(others)} ({total:,})")
    return ", ".join(shown) + (", and smaller ones" if len(totals) > _SHOWN else "")
