"""Fits constants by bounded, robust least squares on log(predicted / measured)."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from scipy.optimize import least_squares

from tokenroof.calibration.measurements import Array, Measurements
from tokenroof.cost.constants import Constants, ConstantSpec

# TTFT is several times as noisy as speed.
TTFT_WEIGHT = 0.15
# Errors above this typical size count linearly, not squared, so that one bad run cannot distort the fit.
_TYPICAL_ERROR = 0.08
_STEP = 1e-4
_TOLERANCE = 1e-5


def solve(
    data: Measurements,
    weights: Mapping[str, Array],
    specs: Sequence[ConstantSpec],
    fixed: Constants,
    guess: Constants | None = None,
) -> dict[str, float]:
    """Returns the values of `specs` that best fit the measurements, regularized towards their starts.

    A typical error in a measurement of weight 1 costs about as much as moving a constant by its `spread`.
    """
    names = [spec.name for spec in specs]
    start, low, high = (np.log([getattr(spec, part) for spec in specs]) for part in ("start", "low", "high"))
    spread = np.array([spec.spread for spec in specs])
    errors = _weighted_errors(data, weights)

    @lru_cache(maxsize=1)
    def residuals_around(*point: float) -> Array:
        """Evaluates the point, and a small step along each axis, in one vectorized pass."""
        logs = np.vstack([point, point + _STEP * np.eye(len(point))])
        values = np.exp(logs).T[..., np.newaxis]
        constants = {**fixed, **dict(zip(names, values, strict=True))}
        return np.concatenate([errors(constants), (logs - start) / spread], axis=-1)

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


def _weighted_errors(data: Measurements, weights: Mapping[str, Array]) -> Callable[[Constants], Array]:
    used = {metric: (weight > 0) & np.isfinite(data.measured[metric]) for metric, weight in weights.items()}
    rows = np.any(list(used.values()), axis=0)

    def errors(constants: Constants) -> Array:
        predicted, parts = data.predict(constants, among=rows), []
        for metric, mask in used.items():
            ratio = predicted[metric][..., mask] / data.measured[metric][mask]
            error = np.nan_to_num(np.log(ratio)) / _TYPICAL_ERROR
            # The square of this is the soft-L1 loss.
            parts.append(error * np.sqrt(2 * weights[metric][mask] / (np.sqrt(1 + error**2) + 1)))
        return np.concatenate(parts, axis=-1)

    return errors
