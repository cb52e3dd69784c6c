"""Results as figures, tables and charts, which pages, notebooks and the explorer all draw."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from tokenroof.base.results import Result
from tokenroof.report.numbers import UNKNOWN
from tokenroof.report.views.parts import Figure, View

# By name, since importing every kind of result would load polars and scipy for an estimate.
_MODULES = {
    "Calibration": "calibrations",
    "DeviceCatalog": "device_facts",
    "DeviceFacts": "device_facts",
    "Estimate": "estimates",
    "Fit": "fits",
    "ModelCatalog": "model_facts",
    "ModelFacts": "model_facts",
    "Plans": "plans",
    "Reasoning": "reasonings",
    "Simulation": "simulations",
    "Sweep": "sweeps",
    "Validation": "validations",
    "WhatIf": "whatifs",
}
_SPELT_OUT = {"TTFT": "Time to first token (TTFT)", "TPOT": "Time per output token (TPOT)"}
_SUMMARY_FIGURES = 3


def view_of(result: Result) -> View:
    kind = next(each.__name__ for each in type(result).__mro__ if each.__name__ in _MODULES)
    view: View = import_module(f"{__name__}.{_MODULES[kind]}").view(result)
    known = _known(view.figures)
    unknown = [f"{each.label}: {UNKNOWN}." for each in view.figures if each not in known]
    return replace(
        view,
        figures=[_spelt_out(each) for each in known],
        summary=_known(view.summary) or known[:_SUMMARY_FIGURES],
        sections=[section for section in view.sections if section.parts],
        assumptions=[*view.assumptions, *unknown],
    )


def _known(figures: Sequence[Figure]) -> list[Figure]:
    return [each for each in figures if each.value != UNKNOWN]


def _spelt_out(figure: Figure) -> Figure:
    name, comma, rest = figure.label.partition(",")
    return replace(figure, label=_SPELT_OUT.get(name, name) + comma + rest)
