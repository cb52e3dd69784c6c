"""A shared prompt is paid for once, and one sample that does not fit spoils only its own problem."""

import polars as pl
from pytest import approx

from tokenroof import api


def test_a_beam_that_keeps_every_sample_shares_its_prompt_as_they_do():
    options = {"input_tokens": 30_000, "output_tokens": 1024, "samples": 8, "beam_width": 8}
    result = api.reason("qwen3-8b", hardware="h100-sxm", attention="cascade", **options)
    usd = {each.strategy: each.usd for each in result.strategies}
    assert usd["beam-search"] == approx(usd["best-of-n"], rel=0.1)
    assert not any("not applied" in each for each in result.warnings)


def test_a_window_that_never_binds_counts_as_full_attention():
    options = {"input_tokens": 30_000, "output_tokens": 1000, "samples": 32, "ridge": 500}
    full, window = (api.reason("qwen3-8b", attention=each, **options) for each in ("full", "window:32768"))
    assert window.eflops == approx(full.eflops)
    assert window.strategies[1].peak_kv_bytes == full.strategies[1].peak_kv_bytes


def test_one_overlong_sample_loses_one_problem_and_none_under_a_cap():
    rows = [("qwen3-8b", f"p{problem}", 2000, 1) for problem in range(20) for _ in range(4)]
    frame = pl.DataFrame(
        [*rows, ("qwen3-8b", "p0", 60_000, 0)], ["model", "problem", "output_tokens", "correct"], orient="row"
    )
    options = {"hardware": "rtx-4090", "tp": 1, "usd_per_device_hour": 1, "cost": "usd", "budget": 1}
    assert api.reason(results=frame, **options).frontier[0].accuracy == approx(19 / 20)
    assert api.reason(results=frame, length_caps=4000, **options).frontier[0].accuracy == 1


def test_chunking_says_that_quality_is_not_modeled():
    result = api.reason("qwen3-4b", output_tokens=24_000, chunk_tokens=2048, ridge=500)
    assert any("quality is not modeled" in each for each in result.warnings)
