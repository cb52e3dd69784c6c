"""Before and after, each side at its best, and the price that breaks even."""

import pytest
from pytest import approx
from support import DEEPSEEK_V3, LLAMA_8B, LLAMA_70B

import tokenroof

TRIPLED = {"hardware.memory.hbm.bandwidth": "10.05 TB/s"}
ROOMY = {"hardware.memory.hbm.capacity": "170 GB"}
SMALL = {"model": LLAMA_8B, "hardware": "h100-sxm"}
LARGE = {"model": LLAMA_70B, "hardware": "h100-sxm"}


def figures(estimate):
    return estimate.to_dict() | {"warnings": None}


def test_tripling_bandwidth_takes_tpot_at_batch_one_to_six_tenths():
    result = tokenroof.whatif(**SMALL, weight_dtype="bf16", concurrency=1, set=TRIPLED)
    assert 1 / 3 < result.after.tpot_ms / result.before.tpot_ms <= 0.6
    assert result.gains.tpot == approx(result.before.tpot_ms / result.after.tpot_ms)
    assert "The change is taken to cost nothing in price or power." in result.warnings


def test_each_side_is_an_estimate_and_other_options_hold_for_both():
    options = SMALL | {"concurrency": 8, "kv_dtype": "fp8", "region": "FR"}
    change = TRIPLED | {"model.num_hidden_layers": 16}
    result = tokenroof.whatif(**options, set=change)
    assert figures(result.before) == figures(tokenroof.estimate(**options))
    assert figures(result.after) == figures(tokenroof.estimate(**options, set=change))


def test_both_sides_take_the_smallest_sharding_that_fits_after():
    shrunk = tokenroof.whatif(**LARGE, set={"hardware.memory.hbm.capacity": "24 GB"})
    assert (shrunk.before.tp, shrunk.after.tp) == (8, 8)  # 141 GB of weights
    grown = tokenroof.whatif(**LARGE, set=ROOMY)
    assert (grown.fits, grown.after.tp, grown.before, grown.gains) == (True, 1, None, None)


def test_a_change_that_no_longer_fits_keeps_its_before():
    result = tokenroof.whatif(**SMALL, tp=1, set={"hardware.memory.hbm.capacity": "8 GB"})
    assert (result.fits, result.after, result.before.tp) == (False, None, 1)


def test_a_sharding_that_only_the_change_allows_has_no_before():
    heads = {"model.num_attention_heads": 48, "model.num_key_value_heads": 6, "model.head_dim": 128}
    result = tokenroof.whatif(**SMALL, tp=3, set=heads)
    assert (result.before, result.after.tp) == (None, 3)
    assert "does not divide the heads" in result.warnings[0]


def test_at_its_best_capacity_saves_devices():
    result = tokenroof.whatif(**LARGE, set=ROOMY, optimize=True, objective="devices", concurrency=4)
    assert (result.before.devices, result.after.devices, result.after.concurrency) == (2, 1, 4)


@pytest.mark.parametrize(
    ("objective", "figure"),
    [("cost", "usd_per_million_output_tokens"), ("energy", "energy_j_per_output_token")],
)
def test_the_best_is_that_of_an_exhaustive_sweep(objective, figure):
    best = tokenroof.whatif(**LARGE, optimize=True, objective=objective, tpot_ms=22, ttft_ms=400).after
    grid = {"tp": [2, 4, 8, 16], "pp": [1, 2], "concurrency": range(1, 400)}
    rows = tokenroof.sweep(**LARGE, vary=grid, workers=1).frame.rows(named=True)
    within = [row[figure] for row in rows if row["tpot_ms"] <= 22 and row["ttft_ms"] <= 400]
    assert best.tpot_ms <= 22
    assert best.ttft_ms <= 400
    assert min(within) * (1 - 1e-9) <= getattr(best, figure) <= min(within) * 1.015


def test_the_search_spreads_experts_and_keeps_what_is_given():
    options = {"model": DEEPSEEK_V3, "hardware": "h200-sxm", "optimize": True, "tp": 8, "pp": 1}
    free, held = (tokenroof.whatif(**options, **more).after for more in ({}, {"dp_attention": False}))
    assert (free.devices, free.dp_attention, held.dp_attention) == (8, True, False)
    assert free.output_tok_s > held.output_tok_s


def test_a_limit_that_nothing_meets_gives_the_nearest_and_says_so():
    result = tokenroof.whatif(**SMALL, optimize=True, tpot_ms=0.1, max_devices=2)
    assert (result.after.devices, result.after.concurrency) == (2, 1)
    assert "Nothing meets --tpot-ms; the nearest is shown." in result.warnings


@pytest.mark.parametrize("basis", ["on-demand", "owned"])
@pytest.mark.parametrize("speed", ["6 TB/s", "2 TB/s"])
def test_at_the_break_even_price_a_token_costs_what_it_did(basis, speed):
    options = LARGE | {"tp": 4, "concurrency": 16, "price_basis": basis, "utilization": 0.6}
    change = {"hardware.memory.hbm.bandwidth": speed}
    result = tokenroof.whatif(**options, set=change)
    price = result.break_even
    if basis == "owned":
        paid = {"purchase_usd": 30_000 + price.added_usd}
    else:
        paid = {"usd_per_device_hour": price.usd_per_device_hour}
        assert price.added_usd == approx(30_000 * (price.usd_per_device_hour / 3.95 - 1), abs=0.01)
    cost = tokenroof.estimate(**options, set=change, **paid).usd_per_million_output_tokens
    assert cost == approx(result.before.usd_per_million_output_tokens, rel=1e-6)
    assert (price.added_usd > 0, price.assumed_added_usd) == (speed == "6 TB/s", 0)


@pytest.mark.parametrize(
    "prices", [{}, {"price_basis": "committed"}, {"price_basis": "owned", "host_usd": 9000}]
)
def test_a_technology_at_its_break_even_price_gains_nothing_per_dollar(prices):
    options = LARGE | {"tp": 4, "concurrency": 16, **prices}
    result = tokenroof.whatif(**options, with_="pnm:usd=1234")
    assert result.break_even.assumed_added_usd == 1234
    even = tokenroof.estimate(**options, with_=f"pnm:usd={result.break_even.added_usd}")
    assert even.output_tokens_per_usd == approx(result.before.output_tokens_per_usd, rel=1e-6)


def test_a_price_that_the_user_gives_holds_on_both_sides_of_a_change():
    result = tokenroof.whatif(**LARGE, tp=4, concurrency=16, usd_per_device_hour=2, with_="pnm")

    assert (result.before.usd_per_hour, result.after.usd_per_hour) == (8, 8)
    assert result.break_even.assumed_added_usd == 0
    assert result.break_even.added_usd == approx(30_000 * (result.gains.per_usd - 1), abs=0.01)
    assert "The change is taken to cost nothing in price." in result.warnings


def test_flash_lets_one_device_run_what_did_not_fit():
    result = tokenroof.whatif(DEEPSEEK_V3, hardware="h200-sxm", with_="hbf:stacks=2")
    assert (result.before, result.after.devices, result.change) == (None, 1, ["hbf:stacks=2"])
    assert result.after.placement[1].held_bytes["experts"] > 500e9
    assert result.sensitivity["read_latency"].tpot_percent > 0


def test_an_unknown_price_has_no_break_even():
    result = tokenroof.whatif(LLAMA_8B, hardware="gaudi3", set=TRIPLED)
    assert (result.break_even, result.gains.per_usd) == (None, None)
