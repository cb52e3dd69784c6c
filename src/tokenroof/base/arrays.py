"""The number type of the cost model: one point or a million pass through the same arithmetic."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np

# A float, or a numpy array of them that broadcasts with the others. numpy's stubs cannot follow that
# union through arithmetic, so it is left open to the type checker.
Values: TypeAlias = Any
Item = TypeVar("Item")


def total(values: Iterable[Values]) -> Values:
    """A sum that adds the plain floats first, which saves a pass over the arrays for each."""
    plain, arrays = 0.0, []
    for value in values:
        if isinstance(value, np.ndarray):
            arrays.append(value)
        else:
            plain += value
    return reduce(add, [plain, *arrays] if plain or not arrays else arrays)


def known(value: Values) -> float | None:
    """One figure as results hold it. Inside, an unknown is NaN."""
    return float(value) if math.isfinite(value) else None


def record_lows(values: Values) -> list[int]:
    """The places of values below all before them: a Pareto frontier, if they are sorted by its other axis."""
    lows = np.fmin.accumulate(np.append(np.inf, values))
    return list(map(int, np.flatnonzero(lows[1:] < lows[:-1])))


def thinned(items: Sequence[Item], most: int) -> list[Item]:
    """Both ends, and items evenly spread between them."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(len(items), most))]
