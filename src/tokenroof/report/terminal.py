"""A result as text for the terminal."""

from importlib import import_module

from tokenroof.base.results import Result
from tokenroof.report.console import print_report
from tokenroof.report.views import _MODULES


def print_result(result: Result) -> None:
    module = _MODULES.get(type(result).__name__, "sweeps")
    print_report(import_module(f"tokenroof.report.{module}").lines, result)
