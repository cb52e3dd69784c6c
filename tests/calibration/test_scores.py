"""Scores against hand calculation, on measurements that are set multiples of the estimates."""

import polars as pl
import pytest

import tokenroof

SETUP = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "tp": 1, "concurrency": 32}


def validate(**columns):
    return tokenroof.validate(pl.DataFrame(columns), **SETUP)


def test_errors_and_an_unanswered_row():
    tpot = tokenroof.estimate(**SETUP).tpot_ms
    result = validate(
        source=["a", "a", "b", "b"],
        model=[None, None, None, "llama-3.3-70b"],
        measured_tpot_ms=[tpot / 1.05, tpot / 0.9, tpot / 1.6, 20.0],
    )
    speed = result.speed  # errors of 5%, 10% and 60%, and 100% for the model that does not fit
    assert (result.rows, result.answered, speed.rows, speed.answered) == (4, 3, 4, 3)
    assert (speed.median, speed.mean, speed.p90) == pytest.approx((0.35, 0.4375, 0.6 + 0.7 * 0.4))
    assert (speed.bias, speed.band_coverage) == pytest.approx((0.05, 0.5))
    assert [each.speed.mean for each in result.by_source.values()] == pytest.approx([0.075, 0.8])
    ((reason, rows),) = result.unanswered.items()
    assert reason.startswith("does not fit") and rows == 1
    assert result.ttft is result.power is None


def test_a_slow_prediction_has_a_positive_bias_for_a_time_and_for_a_rate():
    closed, static = (tokenroof.estimate(**SETUP, mode=mode) for mode in ("closed", "static"))
    result = validate(
        source=["closed", "static"],
        mode=["closed", "static"],
        measured_tpot_ms=[closed.tpot_ms / 1.25, 999.0],
        measured_output_tok_s=[1.0, static.output_tok_s * 1.25],
    )
    time, rate = (each.speed for each in result.by_source.values())
    assert (time.bias, rate.bias) == pytest.approx((0.25, 0.25))
    assert (time.median, rate.median) == pytest.approx((0.25, 0.2))


def test_ttft_is_scored_against_the_statistic_that_the_row_names():
    estimate = tokenroof.estimate(**SETUP)
    assert estimate.ttft_ms > 1.2 * estimate.ttft_p50_ms
    result = validate(
        stat=["mean", "Median", None], measured_ttft_ms=[estimate.ttft_ms, estimate.ttft_p50_ms, 5.0]
    )
    assert (result.ttft.rows, result.ttft.mean) == (2, pytest.approx(0, abs=1e-9))
    assert "neither mean nor median" in result.warnings[0]
