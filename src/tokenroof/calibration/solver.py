"""Bounded, robust least squares over constants, on logarithms of predicted over measured."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from tokenroof.calibration.measurements import Array, Measurements
from tokenroof.cost.constants import Constants, ConstantSpec

# TTFT scatters several times as much as speed.
TTFT_WEIGHT = 0.15
# A miss of about this much is ordinary; past it a row pulls no harder, so that a bad run cannot bend the fit.
_ORDINARY_MISS = 0.08
_STEP = 1e-4
_TOLERANCE = 1e-5


def solve(
    data: Measurements,
    weights: Mapping[str, Array],
    specs: Sequence[ConstantSpec],
    fixed: Constants,
    guess: Constants | None = None,
) -> dict[str, float]:
    """The values of `specs` that best explain the weighted figures, each drawn towards its start.

    A figure of weight 1 that misses by the ordinary amount costs about as much as a constant that lies one
    spread from its start.
    """
    names = [spec.name for spec in specs]
    start, low, high = (np.log([getattr(spec, part) for spec in specs]) for part in ("start", "low", "high"))
    spread = np.array([spec.spread for spec in specs])
    misses = _weighted_misses(data, weights)

    @lru_cache(maxsize=1)
    def residuals_around(*point: float) -> Array:
        """At the point, then a step along each axis. The cost model broadcasts, so this is one pass."""
        logs = np.vstack([point, point + _STEP * np.eye(len(point))])
        values = np.exp(logs).T[..., np.newaxis]
        constants = {**fixed, **dict(zip(names, values, strict=True))}
        return np.concatenate([misses(constants), (logs - start) / spread], axis=-1)

    def residuals(logs: Array) -> Array:
        return np.array(residuals_around(*logs)[0])

    def jacobian(logs: Array) -> Array:
        stack = residuals_around(*logs)
        slopes: Array = (stack[1:] - stack[0]).T / _STEP
        return slopes

    first = np.log([guess[name] for name in names]) if guess else start
    found = least_squares(
        residuals,
        np.clip(first, low, high),
        jacobian,
        (low, high),
        x_scale=spread,
        ftol=_TOLERANCE,
        max_nfev=60,
    )
    return {name: float(f"{value:.4g}") for name, value in zip(names, np.exp(found.x), strict=True)}


def _weighted_misses(data: Measurements, weights: Mapping[str, Array]) -> Callable[[Constants], Array]:
    used = {metric: (weight > 0) & np.isfinite(data.measured[metric]) for metric, weight in weights.items()}
    rows = np.any(list(used.values()), axis=0)

    def misses(constants: Constants) -> Array:
        predicted, parts = data.predict(constants, among=rows), []
        for metric, mask in used.items():
            miss = (
                np.nan_to_num(np.log(predicted[metric][..., mask] / data.measured[metric][mask]))
                / _ORDINARY_MISS
            )
            # The square of this is the soft-L1 loss.
            parts.append(miss * np.sqrt(2 * weights[metric][mask] / (np.sqrt(1 + miss**2) + 1)))
        return np.concatenate(parts, axis=-1)

    return misses
