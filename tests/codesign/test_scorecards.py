"""The scorecard of `hardware`, against published arithmetic."""

import pytest
from pytest import approx
from support import H100_BANDWIDTH, H100_FLOPS, H100_LINK, write_chip

import tokenroof
from tokenroof.report.terminal import print_result


def test_the_h100():
    device = tokenroof.hardware("h100-sxm")
    card = device.scorecard
    assert (card.reference_ffn_width, card.reference_kv_bytes_per_token) == (18_432, (512 + 64) * 61 * 2)
    assert (round(card.ridge_flops_per_byte), round(card.tp_limit, 1)) == (295, 8.4)
    assert card.flops_per_link_byte == approx(H100_FLOPS / H100_LINK)
    assert card.on_chip_kv_tokens == 50 * 2**20 // 70_272
    assert (card.fastest_dtype, round(card.fastest_dtype_speedup)) == ("fp8", 2)
    # Half the bytes at twice the rate leave the batch as it was.
    assert device.memory[0].critical_batch["fp8"] == approx(H100_FLOPS / H100_BANDWIDTH, rel=0.001)
    assert device.fabric[1].tp_limit == approx(card.tp_limit * 50 / 450)


def test_what_a_device_does_not_state_is_unknown(tmp_path):
    chip = write_chip(tmp_path)
    card = tokenroof.hardware(chip, set={"hardware.fabric.scale_up": "none"}).scorecard
    assert (card.on_chip_kv_tokens, card.tp_limit, card.prefetch_needed_bytes) == (None, None, None)


def test_a_memory_of_sram_is_on_chip():
    assert tokenroof.hardware("groq-lpu").scorecard.on_chip_kv_tokens == 230_000_000 // 70_272


def test_technologies_show_in_the_figures():
    specs = ["hbf:stacks=1,bandwidth=1TB/s,latency=20us", "pnm", "low-latency-fabric:overlap=0"]
    device = tokenroof.hardware("h100-sxm", with_=specs)
    hbm, hbf = device.memory
    assert device.scorecard.prefetch_needed_bytes == approx(40e6)
    assert device.scorecard.communication_offloads == ["in_network", "sram_landing"]
    assert (hbf.page_bytes, hbf.ridge_flops_per_byte["bf16"]) == (4096, approx(989))
    # The processor reads no faster for the logic that is beside its memory.
    assert hbm.bandwidth_bytes_per_s > hbm.delivered_bandwidth_bytes_per_s == H100_BANDWIDTH
    assert round(hbm.ridge_flops_per_byte["bf16"]) == 295


def test_a_technology_needs_a_device():
    with pytest.raises(tokenroof.InputError, match="with changes one device"):
        tokenroof.hardware(with_="hbf")


def test_the_roofline_in_characters_bends_at_the_ridge(tmp_path, capsys):
    device = tokenroof.hardware(write_chip(tmp_path, flops=100e12, bandwidth=1e12))
    print_result(device)
    top, *_, ticks, _ = capsys.readouterr().out.split("Roofline, bf16\n")[1].split("\n\n")[0].splitlines()
    assert top.startswith("  100 TFLOP/s |")
    assert 0 <= ticks.index("100") - top.index("*") <= 3
