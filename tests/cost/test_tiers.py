"""Memory tiers: what is placed where, and what reading it from there costs."""

import random

import pytest
from pytest import approx
from support import DEEPSEEK_V3, H100_BANDWIDTH, LLAMA_8B, MIXTRAL, decode_step, operator, write_chip

from tokenroof import api
from tokenroof.base.errors import InputError

LLAMA_8B_BYTES, LLAMA_8B_KV_BYTES = 2 * 8_030_261_248, 131_072
EXPERT_BYTES = 3 * 7168 * 2048  # one of DeepSeek-V3's, in fp8

PAPER_CHIP = """
name = "paper-chip"
base = "h100-sxm"
tdp = "700 W"

[compute]
bf16 = "989 TFLOP/s"
fp8 = "1979 TFLOP/s"

[memory.hbm]
capacity = "80 GB"
bandwidth = "3.35 TB/s"

[memory.hbf]
capacity = "1024 GB"
bandwidth = "3276 GB/s"
holds = ["experts"]

[fabric.scale_up]
size = 8
bandwidth = "450 GB/s"
latency = "1 us"
topology = "switch"
"""


@pytest.fixture
def paper_chip(tmp_path):
    path = tmp_path / "paper-chip.toml"
    path.write_text(PAPER_CHIP)
    return str(path)


def tier(name, gb, gb_per_s, holds=None, latency_us=0):
    text = f'[memory.{name}]\ncapacity = "{gb} GB"\nbandwidth = "{gb_per_s} GB/s"\n'
    return text + f'latency = "{latency_us} us"\n' + (f"holds = {holds}\n" if holds else "")


def held(result):
    return {each.tier: each.held_bytes for each in result.placement}


def test_flash_holds_the_experts_of_deepseek_v3_so_that_one_device_will_do(paper_chip):
    result = api.fit(DEEPSEEK_V3, hardware=paper_chip)
    assert (result.fits, result.devices) == (True, 1)
    assert held(result)["hbf"] == {"experts": approx(58 * 256 * EXPERT_BYTES, rel=0.001)}
    assert "experts" not in held(result)["hbm"]


@pytest.mark.parametrize("engine", ["ideal", "vllm"])
@pytest.mark.parametrize("batch", [1, 16, 256])
@pytest.mark.parametrize("flash", [3276, 400])
def test_experts_in_flash_are_read_no_faster_than_it_allows(paper_chip, engine, batch, flash):
    options = {"mode": "static", "input_tokens": 16, "output_tokens": 16, "concurrency": batch}
    slower = {"hardware.memory.hbf.bandwidth": f"{flash} GB/s"}
    result = api.estimate(DEEPSEEK_V3, hardware=paper_chip, engine=engine, tp=1, set=slower, **options)
    floor_ms = 58 * 256 * (1 - (31 / 32) ** batch) * EXPERT_BYTES / (flash * 1e9) * 1e3
    assert result.tpot_ms > floor_ms
    if engine == "ideal":
        experts = next(part for part in result.steps[0].parts if part.name == "experts")
        assert experts.time_ms == approx(floor_ms, rel=0.02)


def test_a_tier_for_experts_takes_neither_dense_weights_nor_kv(paper_chip):
    assert not api.fit("meta-llama/Llama-3.1-70B-Instruct", hardware=paper_chip, tp=1).fits
    room = api.fit(LLAMA_8B, hardware=paper_chip, engine="ideal", tp=1).kv_bytes_per_device
    assert room == approx(80e9 - LLAMA_8B_BYTES)


def test_experts_that_overflow_their_tier_spill_to_an_open_one(tmp_path):
    chip = write_chip(tmp_path, capacity=80e9, more=tier("flash", 50, 500, ["experts"]))
    placed = held(api.fit(MIXTRAL, hardware=chip, engine="ideal", tp=1))
    assert placed["flash"] == {"experts": 50e9}
    assert placed["hbm"]["experts"] == approx(32 * 8 * 3 * 4096 * 14336 * 2 - 50e9)


def test_kv_takes_the_fast_tier_first_and_weights_overflow(tmp_path):
    chip = write_chip(tmp_path, capacity=10e9, more=tier("ddr", 100, 100))
    placed = held(api.fit(LLAMA_8B, hardware=chip, engine="ideal", tp=1, concurrency=8, max_model_len=4096))
    kv = 8 * 4096 * LLAMA_8B_KV_BYTES
    assert placed["hbm"] == {"kv": kv, "weights": 10e9 - kv}
    assert placed["ddr"] == {"weights": LLAMA_8B_BYTES - (10e9 - kv)}


def test_spilt_weights_are_read_from_each_tier_at_its_own_rate(tmp_path):
    chip = write_chip(tmp_path, capacity=10e9, more=tier("ddr", 100, 100))
    matmul = operator(decode_step(LLAMA_8B, chip, context=2, tp=1), "ffn up")
    fast = 10e9 / LLAMA_8B_BYTES
    seconds = 32 * 4096 * 2 * 14336 * 2 * (fast / H100_BANDWIDTH + (1 - fast) / 100e9)
    assert matmul.time_ms / 1e3 == approx(seconds, rel=0.001)


def test_a_tier_that_names_kv_serves_attention_at_its_rate(tmp_path):
    chip = write_chip(tmp_path, more=tier("ddr", 100, 100, ["kv"]))
    attention = operator(decode_step(LLAMA_8B, chip, batch=4, context=1000, tp=1), "decode attention")
    assert attention.time_ms / 1e3 == approx(4 * 1000 * LLAMA_8B_KV_BYTES / 100e9)


def test_each_read_of_a_tier_waits_for_its_latency(tmp_path):
    prompt, slow = (
        decode_step(MIXTRAL, write_chip(tmp_path, more=tier("flash", 200, 500, ["experts"], wait)), tp=1)
        for wait in (0, 20)
    )
    assert slow.time_ms - prompt.time_ms == approx(32 * 2 * 0.020)


def test_a_class_that_no_tier_may_hold_is_refused(tmp_path):
    only_weights = {"hardware.memory.hbm.holds": ["weights"]}
    with pytest.raises(InputError, match="may hold"):
        api.fit(LLAMA_8B, hardware=write_chip(tmp_path), set=only_weights)


def test_a_workload_that_fits_overfills_no_tier(tmp_path):
    draw, checked, overfilled = random.Random(4), 0, []
    choices = [None, ["experts"], ["kv"], ["weights"], ["weights", "kv"], ["experts", "kv"]]
    for _ in range(60):
        tiers = [(name, draw.randint(5, 90), draw.randint(50, 3000), draw.choice(choices)) for name in "ab"]
        chip = write_chip(
            tmp_path, capacity=draw.randint(20, 90) * 1e9, more="".join(tier(*t) for t in tiers)
        )
        options = {"hardware": chip, "engine": "ideal", "tp": 1, "weight_dtype": "int4"}
        most = api.fit(MIXTRAL, **options).max_concurrency
        if most:
            checked += 1
            result = api.fit(MIXTRAL, concurrency=most, **options)
            assert result.kv_used_bytes_per_device == approx(most * 2048 * 131_072)
            if any(sum(each.held_bytes.values()) > each.capacity_bytes + 4 for each in result.placement):
                overfilled.append((tiers, result.placement))
    assert checked > 40
    assert not overfilled
