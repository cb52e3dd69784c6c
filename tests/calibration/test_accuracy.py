"""Fails if the errors on published measurements grow."""

import numpy as np

import tokenroof
from tokenroof.calibration.calibration import fit_machine
from tokenroof.calibration.refit import read_dataset
from tokenroof.calibration.scores import compared


def test_speed_and_ttft(shared):
    result = tokenroof.validate(shared / "measured" / "serving.csv")
    assert result.answered >= 0.98 * result.rows
    assert result.speed.median <= 0.085
    assert result.speed.p90 <= 0.27
    assert result.by_source["inferencex"].ttft.median <= 0.27


def test_power_and_energy(shared):
    result = tokenroof.validate(shared / "measured" / "energy.csv")
    assert result.power.median <= 0.10
    assert result.energy.median <= 0.20


def test_a_left_out_device_before_and_after_five_points_an_engine(shared):
    dataset = read_dataset(shared / "measured")
    data = dataset.data
    held_out = (data.labels["hardware"] == "h200-sxm").to_numpy()
    constants = dataset.fit(~held_out)  # from the starting values: the shipped ones have seen this device
    scored = held_out & dataset.serving & (data.speed_metric() != "")

    def errors(used, rows):
        speed = compared(data, data.predict(used, rows))["speed"]
        return list(np.abs(speed.predicted / speed.measured - 1)[rows])

    assert np.median(errors(constants, scored)) <= 0.16
    engines, before, after = data.labels["engine"].to_numpy(), [], []
    for engine in sorted(set(engines[scored])):
        pair = scored & (engines == engine)
        drawn = np.random.default_rng(0).choice(np.flatnonzero(pair), 5, replace=False)
        chosen = np.isin(np.arange(len(pair)), drawn)
        machine = fit_machine(data, chosen, constants, "h200-sxm", engine)
        before += errors(constants, pair & ~chosen)
        after += errors(constants | machine.constants, pair & ~chosen)
    assert np.median(after) <= np.median(before)
