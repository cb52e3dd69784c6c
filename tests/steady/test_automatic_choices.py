"""What an estimate chooses or concludes by itself: devices, the bottleneck, and self-hosting or an API."""

import pytest
from pytest import approx

import tokenroof

L = {"model": "llama-3.1-8b", "hardware": "h100-sxm"}
KIMI = {"model": "kimi-k2.5", "hardware": "h200-sxm", "tp": 8, "concurrency": 12}
KIMI |= {"input_tokens": 66_000, "cached_tokens": 62_000, "output_tokens": 400}
KIMI |= {"api_usd_per_million_input_tokens": 0.6, "api_usd_per_million_output_tokens": 3}


@pytest.mark.parametrize(
    ("model", "hardware"),
    [("llama-3.3-70b", "h100-sxm"), ("qwen3-32b", "l40s"), ("deepseek-v3", "b200"), ("qwen3-8b", "rtx-4090")],
)
def test_more_load_never_picks_fewer_devices(model, hardware):
    loads = [1, 8, 64, 256, 512, 768, 2048, 100_000]
    devices = [tokenroof.estimate(model, hardware=hardware, concurrency=each).devices for each in loads]
    swept = tokenroof.sweep(model, hardware=hardware, vary={"concurrency": loads}).frame["devices"]

    assert devices == sorted(devices) == swept.to_list()
    assert devices[0] < devices[-1]


def test_the_estimate_and_fit_choose_the_same_replica():
    options = {"model": "llama-3.3-70b", "hardware": "h100-sxm", "concurrency": 768}
    estimate, fit = tokenroof.estimate(**options), tokenroof.fit(**options)

    assert (estimate.tp, estimate.pp) == (fit.tp, fit.pp)
    assert estimate.ttft_ms < 5000


@pytest.mark.parametrize(
    ("options", "bottleneck", "raised"),
    [
        ({"max_num_seqs": 16, "concurrency": 40}, "max_num_seqs", {"max_num_seqs": 32}),
        ({"tp": 1, "kv_tokens": 30_000, "concurrency": 40}, "kv_capacity", {"kv_tokens": 60_000}),
        (
            {"max_num_batched_tokens": 32, "input_tokens": 8000, "output_tokens": 4},
            "max_num_batched_tokens",
            {"max_num_batched_tokens": 64},
        ),
        ({"concurrency": 40}, "memory", {"set": {"hardware.memory.hbm.bandwidth": "6.7 TB/s"}}),
    ],
)
def test_removing_the_named_bottleneck_helps(options, bottleneck, raised):
    before, after = tokenroof.estimate(**L | options), tokenroof.estimate(**L | options | raised)

    assert before.bottleneck == bottleneck
    assert after.output_tok_s > 1.3 * before.output_tok_s


def test_a_limit_whose_removal_gains_nothing_is_not_the_bottleneck():
    options = L | {"tp": 1, "concurrency": 48, "input_tokens": 8000, "output_tokens": 2}
    limited, free = tokenroof.estimate(**options, max_num_seqs=32), tokenroof.estimate(**options)

    assert free.output_tok_s == approx(limited.output_tok_s, rel=0.05)
    assert limited.bottleneck == "compute"


def test_a_presets_shared_prefix_is_no_longer_than_the_prompt():
    assert tokenroof.estimate(**L, workload="rag", input_tokens=256).cached_tokens == 256
    swept = tokenroof.sweep(**L, workload="rag", vary={"input_tokens": [256, 4000]})
    assert swept.frame["error"].to_list() == [None, None]


def test_a_cached_workload_has_no_verdict_without_the_price_of_cached_tokens():
    result = tokenroof.estimate(**KIMI)

    assert result.break_even_utilization is None
    assert any("--api-usd-per-million-cached-tokens" in each for each in result.warnings)


def test_cached_tokens_are_billed_at_their_own_price():
    result = tokenroof.estimate(**KIMI, api_usd_per_million_cached_tokens=0.1)

    api_usd_per_hour = (4000 * 0.6 + 62_000 * 0.1 + 400 * 3) / 1e6 * result.requests_per_s * 3600
    assert result.break_even_utilization == approx(8 * 4.54 / api_usd_per_hour)
    assert result.break_even_utilization > 1


@pytest.mark.parametrize(
    "options",
    [
        {"model": "llama-3.1-405b", "hardware": "apple-m4-pro"},
        {"model": "llama-3.1-405b", "hardware": "h100-sxm", "tp": 1, "pp": 1},
        {"model": "llama-3.3-70b", "hardware": "l4", "tp": 1, "pp": 1, "concurrency": 64},
    ],
)
def test_every_remedy_fits_when_it_is_followed(options):
    result = tokenroof.fit(**options)

    assert not result.fits and result.remedies
    for remedy in result.remedies:
        assert tokenroof.fit(**options | {remedy.option: remedy.value} | remedy.also).fits, remedy


@pytest.mark.parametrize(
    ("price", "usd_per_hour"),
    [
        ({"usd_per_device_hour": 2}, 2),
        ({"price_basis": "owned", "purchase_usd": 43_830, "usd_per_kwh": 0}, 1),
    ],
)
def test_a_technology_does_not_mark_up_a_price_that_the_user_gave(price, usd_per_hour):
    result = tokenroof.estimate(**L, with_="host-memory", **price)  # five years are 43,830 hours

    assert result.usd_per_hour == approx(usd_per_hour, rel=1e-3)
    assert any("include the technologies" in each for each in result.warnings)


@pytest.mark.parametrize("mode", ["closed", "static", "offline"])
def test_the_chosen_replica_holds_the_concurrency_in_every_mode(mode):
    # 64 requests of 2,048 tokens take 43 GB of KV, and two H100s have about 4 GB beside the weights.
    assert tokenroof.estimate("llama-3.3-70b", hardware="h100-sxm", concurrency=64, mode=mode).tp == 4


def test_two_limits_that_bind_together_are_both_named():
    result = tokenroof.estimate(**L, tp=1, concurrency=40, max_num_seqs=16, kv_tokens=26_000)

    assert result.bottleneck in ("kv_capacity", "max_num_seqs")
    assert [text for text in ("KV capacity", "max-num-seqs") if text not in " ".join(result.warnings)] == []


def test_the_price_of_cached_tokens_alone_gives_no_verdict():
    result = tokenroof.estimate(**L, tp=1, api_usd_per_million_cached_tokens=0.1)

    assert result.break_even_utilization is None
    assert ["no break-even" in each for each in result.warnings] == [True]
