"""Errors of predictions: |predicted / measured - 1|."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokenroof.calibration.measurements import Array, Measurements

_UNANSWERED_ERROR = 1.0


@dataclass(frozen=True, kw_only=True)
class Errors:
    """Shares, so 0.1 is 10%. A row with no answer counts as an error of 1."""

    rows: int
    answered: int
    median: float
    mean: float
    p90: float
    bias: float | None  # the median of predicted over measured, less 1; for speed, of the time a token takes
    band_coverage: float | None  # rows inside their 80% interval


class Compared(NamedTuple):
    """One figure for every row. It is scored where `measured` is not NaN."""

    predicted: Array
    measured: Array
    is_rate: Array

    @property
    def log_ratio(self) -> Array:
        """Above zero where the prediction is the slower or the larger."""
        logs: Array = np.log(self.predicted / self.measured) * np.where(self.is_rate, -1, 1)
        return logs

    def errors(self, among: Array | bool = True, band_factors: Array | None = None) -> Errors | None:
        scored = np.isfinite(self.measured) & among
        if not scored.any():
            return None
        errors = np.nan_to_num(np.abs(self.predicted / self.measured - 1)[scored], nan=_UNANSWERED_ERROR)
        logs = self.log_ratio[scored]
        answered = np.isfinite(logs)
        coverage = None
        if band_factors is not None and np.isfinite(band_factors[scored]).any():
            coverage = float(np.mean(np.abs(logs) <= np.log(band_factors[scored])))
        return Errors(
            rows=len(errors),
            answered=int(answered.sum()),
            median=float(np.median(errors)),
            mean=float(np.mean(errors)),
            p90=float(np.quantile(errors, 0.9)),
            bias=float(np.expm1(np.median(logs[answered]))) if answered.any() else None,
            band_coverage=coverage,
        )


def compared(data: Measurements, predicted: Mapping[str, Array]) -> dict[str, Compared]:
    """By the name of the score: speed, ttft, power and energy."""
    metric = data.speed_metric()
    metrics = ("tpot_ms", "output_tok_s", "e2e_ms")

    def speed(figures: Mapping[str, Array]) -> Array:
        return np.select([metric == each for each in metrics], [figures[each] for each in metrics], np.nan)

    others = {"ttft": "ttft_ms", "power": "power_w_per_device", "energy": "energy_j_per_output_token"}
    never = np.zeros(len(metric), dtype=bool)
    return {"speed": Compared(speed(predicted), speed(data.measured), metric == "output_tok_s")} | {
        name: Compared(predicted[each], data.measured[each], never) for name, each in others.items()
    }
