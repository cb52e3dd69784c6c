"""Fits the shipped constants, and measures by cross-validation how far they can be trusted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from tokenroof.calibration.measurements import (
    LABELS,
    MEASURED_COLUMNS,
    METRICS,
    Array,
    Measurements,
    joined,
    measurements_of,
)
from tokenroof.calibration.solver import TTFT_WEIGHT, solve
from tokenroof.cost.constants import Constants, Fitted, constant_specs
from tokenroof.cost.intervals import COVERAGE, NOVELTIES, half_width, names_of, novelties, structure_of
from tokenroof.deploy.library import Library
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.points import read_points

# Rows of one sweep are near copies, so together they weigh as this power of their number.
_SWEEP_POWER = 0.75
_ROW_WEIGHT = 0.2
# The energy table's prompt lengths are assumed.
_ENERGY_TABLE_SPEED, _POWER = 0.4, 0.5
_SETUP_FOLDS = 5
# An error for something unmeasured is never taken to be less than this share of the dense models' own.
_LEAST_NOVELTY = 0.5


@dataclass(frozen=True)
class Corpus:
    data: Measurements
    serving: Array  # the rows of the serving table, which are the ones scored for speed
    weights: Mapping[str, Array]
    names: Mapping[str, Array]  # each row's name for each kind of novelty
    structure: Array

    def measured(self, rows: Array) -> dict[str, list[str]]:
        return {kind: sorted(set(names[rows & self.serving])) for kind, names in self.names.items()}

    def fit(self, rows: Array, guess: Constants | None = None) -> dict[str, float]:
        """A hardware family with none of these rows gets no constants, and so inherits another's."""
        absent = set(self.names["family"]) - set(self.names["family"][rows])
        specs = [spec for spec in constant_specs() if spec.name.partition(".")[2] not in absent]
        return solve(
            self.data, {metric: weight * rows for metric, weight in self.weights.items()}, specs, {}, guess
        )


@dataclass(frozen=True)
class Fold:
    scheme: str  # "setup", "model" or "hardware"
    name: str
    held_out: Array


@dataclass(frozen=True)
class Residuals:
    """Held-out rows of any number of folds."""

    fold: Array
    structure: Array
    unseen: Mapping[str, Array]  # by kind of novelty
    log_ratio: Array

    def widths(self, rows: Array) -> dict[str, float]:
        """The error of each structure where all is measured, and what each novelty adds in quadrature."""
        size = np.abs(self.log_ratio)
        band = dict.fromkeys(("dense", "experts", *self.unseen), 0.0)
        known = rows & ~np.any(list(self.unseen.values()), axis=0)
        for structure in ("dense", "experts"):
            band[structure] = float(np.quantile(size[known & (self.structure == structure)], COVERAGE))
        for pair in NOVELTIES:
            least = _LEAST_NOVELTY * band["dense"]
            for kind in pair:
                novel = rows & self.unseen[kind]
                needed = np.sqrt(np.maximum(size**2 - self.half_widths(band) ** 2, 0.0))[novel]
                band[kind] = max(least, float(np.quantile(needed, COVERAGE)) if novel.any() else 0.0)
                least = band[kind]
        return band

    def half_widths(self, band: Mapping[str, float]) -> Array:
        kinds = ([kind for kind, rows in self.unseen.items() if rows[row]] for row in range(len(self.fold)))
        return np.array(
            [half_width(band, structure, each) for structure, each in zip(self.structure, kinds, strict=True)]
        )

    def covered(self) -> Array:
        """Whether each row lies in a band that was set without its fold."""
        inside = np.zeros(len(self.fold), dtype=bool)
        for fold in np.unique(self.fold):
            rows = self.fold == fold
            inside[rows] = (np.abs(self.log_ratio) <= self.half_widths(self.widths(~rows)))[rows]
        return inside


def read_corpus(folder: Path) -> Corpus:
    starts = {spec.name: spec.start for spec in constant_specs()}
    unknown: dict[str, list[str]] = {kind: [] for pair in NOVELTIES for kind in pair}
    band = dict.fromkeys(("dense", "experts", *unknown), 0.0)
    library = Library(Fitted(starts, unknown, {"speed": band, "ttft": band}))
    tables = [read_points(folder / name, MEASURED_COLUMNS) for name in ("serving.csv", "energy.csv")]
    data = joined([measurements_of(table, Scenario(), library) for table in tables])
    serving = np.arange(data.labels.height) < tables[0].frame.height

    sweep_rows = data.labels.select(pl.len().over(LABELS)).to_series().to_numpy()
    weight = _ROW_WEIGHT * sweep_rows ** (_SWEEP_POWER - 1)
    # The energy table's TPOT is a median gap between tokens, which is not ours.
    speed = np.where(serving, data.speed_metric(), "output_tok_s")
    weights = {
        metric: weight * (speed == metric) * np.where(serving, 1, _ENERGY_TABLE_SPEED) for metric in METRICS
    }
    weights["ttft_ms"] = weight * np.where(speed == "", 1, TTFT_WEIGHT)
    weights["power_w_per_device"] = weight * _POWER

    names = {kind: np.full(len(serving), "", dtype=object) for kind in unknown}
    structure = np.full(len(serving), "", dtype=object)
    for case in data.cases:
        structure[case.rows] = structure_of(case.deployment)
        for kind, name in names_of(case.deployment).items():
            names[kind][case.rows] = name
    return Corpus(data, serving, weights, names, structure)


def folds(corpus: Corpus) -> list[Fold]:
    """Whole models, whole devices, and whole set-ups (a model, device and engine) dealt round in turn."""
    labels = corpus.data.labels
    setups = labels.select(
        pl.concat_str("model", "hardware", "engine").rank("dense") % _SETUP_FOLDS
    ).to_series()
    # Configs of one shape are one model, whatever their names.
    groups = {
        "setup": setups.to_numpy(),
        "model": corpus.names["model"],
        "hardware": labels["hardware"].to_numpy(),
    }
    return [
        Fold(scheme, str(name), column == name)
        for scheme, column in groups.items()
        for name in sorted(set(column[corpus.serving]))
    ]


def residuals(corpus: Corpus, held_out: Iterable[tuple[Fold, Array]]) -> Residuals:
    """From each fold's logarithms of predicted over measured, which are NaN where there is no figure."""
    numbers, structures, unseen, logs = [], [], [], []
    for number, (fold, log_ratio) in enumerate(held_out):
        measured = corpus.measured(~fold.held_out)
        for row in np.flatnonzero(fold.held_out & corpus.serving & np.isfinite(log_ratio)):
            numbers.append(number)
            structures.append(corpus.structure[row])
            unseen.append(novelties({kind: names[row] for kind, names in corpus.names.items()}, measured))
            logs.append(log_ratio[row])
    by_kind = {kind: np.array([kind in each for each in unseen]) for kind in corpus.names}
    return Residuals(np.array(numbers), np.array(structures), by_kind, np.array(logs))
