"""Predict what a language model will do on given hardware, without that hardware."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenroof.api.codesign import whatif
    from tokenroof.api.measurements import calibrate, validate
    from tokenroof.api.steady_state import estimate, fit, hardware, models, sweep
    from tokenroof.api.strategies import reason
    from tokenroof.api.traffic import plan, simulate
    from tokenroof.base.errors import InputError
    from tokenroof.calibration.calibration import Calibration
    from tokenroof.calibration.validation import Validation
    from tokenroof.codesign.result import WhatIf
    from tokenroof.deploy.device_facts import DeviceCatalog, DeviceFacts
    from tokenroof.deploy.model_facts import ModelCatalog, ModelFacts
    from tokenroof.planning.result import Plans
    from tokenroof.reasoning.result import Reasoning
    from tokenroof.serving.result import Simulation
    from tokenroof.steady.estimate import Estimate
    from tokenroof.steady.fit import Fit
    from tokenroof.steady.sweep import Sweep
    from tokenroof.web import ui

    __version__: str

__all__ = [
    "Calibration",
    "DeviceCatalog",
    "DeviceFacts",
    "Estimate",
    "Fit",
    "InputError",
    "ModelCatalog",
    "ModelFacts",
    "Plans",
    "Reasoning",
    "Simulation",
    "Sweep",
    "Validation",
    "WhatIf",
    "__version__",
    "calibrate",
    "estimate",
    "fit",
    "hardware",
    "models",
    "plan",
    "reason",
    "simulate",
    "sweep",
    "ui",
    "validate",
    "whatif",
]

# Names load on first use. `Sweep` needs polars, and the command line sets numpy up before importing it.
# The functions are found through the table of commands.
_HOMES = {
    "Calibration": "calibration.calibration",
    "DeviceCatalog": "deploy.device_facts",
    "DeviceFacts": "deploy.device_facts",
    "Estimate": "steady.estimate",
    "Fit": "steady.fit",
    "InputError": "base.errors",
    "ModelCatalog": "deploy.model_facts",
    "ModelFacts": "deploy.model_facts",
    "Plans": "planning.result",
    "Reasoning": "reasoning.result",
    "WhatIf": "codesign.result",
    "Simulation": "serving.result",
    "Sweep": "steady.sweep",
    "Validation": "calibration.validation",
}

if not TYPE_CHECKING:  # or a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
