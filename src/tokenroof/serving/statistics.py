"""Distributions and time series of a run."""

from dataclasses import dataclass

import numpy as np

from tokenroof.base.arrays import Values

_QUANTILES = (0.5, 0.9, 0.99)


@dataclass(frozen=True)
class Distribution:
    """None throughout if there is nothing to measure."""

    mean: float | None = None
    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    max: float | None = None


def distribution(values: Values) -> Distribution:
    values = values[np.isfinite(values)]
    if not values.size:
        return Distribution()
    p50, p90, p99 = np.quantile(values, _QUANTILES).tolist()
    return Distribution(float(values.mean()), p50, p90, p99, float(values.max()))


def weighted_distribution(values: Values, weights: Values) -> Distribution:
    values, weights = values[weights > 0], weights[weights > 0]
    if not values.size:
        return Distribution()
    order = np.argsort(values)
    below = np.cumsum(weights[order], dtype=float)
    p50, p90, p99 = values[order[np.searchsorted(below, np.array(_QUANTILES) * below[-1])]].tolist()
    return Distribution(float(np.sum(values * weights) / below[-1]), p50, p90, p99, float(values.max()))


def ramps_as_steps(
    starts: Values, ends: Values, firsts: Values, lasts: Values, longest: float
) -> tuple[Values, Values, Values]:
    """Starts, ends and levels of flat pieces, none over `longest`, that follow these straight ramps."""
    pieces = np.maximum(np.ceil((ends - starts) / longest), 1).astype(np.intp)
    ramp = np.repeat(np.arange(len(pieces)), pieces)
    place = np.arange(len(ramp)) - (np.cumsum(pieces) - pieces)[ramp]
    length, rise = ((ends - starts) / pieces)[ramp], ((lasts - firsts) / pieces)[ramp]
    begins = starts[ramp] + place * length
    return begins, begins + length, firsts[ramp] + (place + 0.5) * rise


def means_over_time(starts: Values, ends: Values, levels: Values, width: float, bins: int) -> Values:
    """The mean, in each bin, of a sum of levels that each hold from their start to their end."""
    means = np.zeros(bins + 1)
    for times, sign in ((starts, 1.0), (ends, -1.0)):
        position = np.clip(times / width, 0, bins)
        index = position.astype(np.intp)
        change = np.broadcast_to(sign * levels, index.shape)
        # A change counts in full from the next bin on, and in part in its own.
        means += np.cumsum(np.bincount(index, change, bins + 1))
        means -= np.bincount(index, change * (position - index), bins + 1)
    return np.maximum(means[:bins], 0.0)
