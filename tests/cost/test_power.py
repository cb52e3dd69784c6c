"""Board power from activity, and what a cap on it does."""

import pytest
from pytest import approx
from support import LLAMA_8B

from tokenroof import api
from tokenroof.base.errors import InputError

ENGINES = ["ideal", "vllm"]


def batch(engine, **options):
    lengths = {"input_tokens": 4096, "output_tokens": 128, "concurrency": 4}
    return api.estimate(LLAMA_8B, hardware="h100-sxm", engine=engine, mode="static", **lengths, **options)


@pytest.mark.parametrize("engine", ENGINES)
def test_prefill_draws_more_than_decode(engine):
    result = batch(engine)
    assert 75 < result.decode_power_w_per_device < result.power_w_per_device
    assert result.power_w_per_device < result.prefill_power_w_per_device <= 700 * (1 + 1e-9)


def test_energy_is_the_power_of_each_phase_times_its_time():
    result = batch("ideal", tp=2)
    prefill = result.prefill_power_w_per_device * result.ttft_ms / 1e3
    decode = result.decode_power_w_per_device * result.tpot_ms * 127 / 1e3
    per_request = 2 * (prefill + decode) / 4
    assert result.energy_j_per_request == approx(per_request)
    assert result.energy_j_per_output_token == approx(per_request / 128)
    assert result.energy_j_per_input_token == approx(per_request / 4096)
    assert result.output_tokens_per_joule == approx(128 / per_request)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("cap", [500, 400, 300])
def test_a_cap_holds_and_slows_prefill_more_than_decode(engine, cap):
    free, capped = batch(engine), batch(engine, power_cap_w=cap)
    assert max(capped.prefill_power_w_per_device, capped.decode_power_w_per_device) <= cap * (1 + 1e-9)
    assert capped.tpot_ms >= free.tpot_ms
    if (engine, cap) != ("ideal", 300):  # where reading at the datasheet's rate alone passes the cap
        assert capped.ttft_ms / free.ttft_ms > capped.tpot_ms / free.tpot_ms


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lower_cap_is_never_faster(engine):
    times = [batch(engine, power_cap_w=cap).e2e_ms for cap in (900, 700, 699, 600, 450, 300, 150, 100)]
    assert times == sorted(times)
    assert times[0] == times[1] == batch(engine).e2e_ms


def test_a_cap_below_idle_is_refused():
    with pytest.raises(InputError, match="idle"):
        batch("ideal", power_cap_w=60)


def test_a_mild_cap_costs_about_what_the_cube_law_says_and_saves_energy():
    options = {"hardware": "h100-sxm", "input_tokens": 8192, "output_tokens": 1, "mode": "static"}
    free, capped = (api.estimate(LLAMA_8B, power_cap_w=cap, **options) for cap in (None, 560))
    assert 1 < capped.ttft_ms / free.ttft_ms < 1.06 * (700 / 560) ** (1 / 3)
    assert capped.energy_j_per_request < free.energy_j_per_request
