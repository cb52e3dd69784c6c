"""Array helpers. The cost model uses the same arithmetic for one point and for a million."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import add
from typing import Any, TypeAlias, TypeVar

import numpy as np

# A float, or a numpy array that broadcasts with the others. numpy's stubs cannot follow that union through
# arithmetic, so the type is Any.
Values: TypeAlias = Any
Item = TypeVar("Item")


def total(values: Iterable[Values]) -> Values:
    """Adds the plain floats first, so that each of them does not cost a pass over the arrays."""
    plain, arrays = 0.0, []
    for value in values:
        if isinstance(value, np.ndarray):
            arrays.append(value)
        else:
            plain += value
    return reduce(add, [plain, *arrays] if plain or not arrays else arrays)


def known(value: Values) -> float | None:
    """Converts a value for a result. An unknown value is NaN in the cost model and None in a result."""
    return float(value) if math.isfinite(value) else None


def pareto_indices(values: Values) -> list[int]:
    """Returns the indices of the Pareto frontier. The values must be sorted by the other objective."""
    lows = np.fmin.accumulate(np.append(np.inf, values))
    return list(map(int, np.flatnonzero(lows[1:] < lows[:-1])))


def downsampled(items: Sequence[Item], most: int) -> list[Item]:
    """Returns at most `most` evenly spaced items, including the first and the last."""
    return [items[round(place)] for place in np.linspace(0, len(items) - 1, min(len(items), most))]
