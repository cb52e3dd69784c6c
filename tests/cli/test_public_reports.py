"""Cases from public bug reports and logs, each with the figure that was seen there."""

import json
import shlex
from functools import reduce

import pytest

AREAS = ["defaults"]


@pytest.mark.parametrize("area", AREAS)
def test_the_reported_figures(shared, tokenroof, monkeypatch, area):
    monkeypatch.chdir(shared)
    reports = json.loads((shared / "faults/reports.json").read_text(encoding="utf-8"))
    cases = [each for each in reports if each["area"] == area]

    assert cases
    for case in cases:
        result = tokenroof(shlex.join([*case["args"], "--json"])).json
        figure = reduce(dict.get, case["key"].split("."), result)
        assert figure == pytest.approx(case["expected"], rel=case["tolerance"]), case["report"]
