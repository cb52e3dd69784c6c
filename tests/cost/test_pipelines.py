"""Pipeline stages: who holds which layers, and what a pipeline gains."""

import pytest
from pytest import approx
from support import H100_BANDWIDTH, ideal, write_chip, write_llama

from tokenroof import api
from tokenroof.architectures.loader import load_model
from tokenroof.cost.parallelism import Sharding

LAYER_BYTES = 2 * (2 * 4096 * 4096 + 2 * 4096 * 1024 + 3 * 4096 * 14336 + 2 * 4096)
LAYER_KV_BYTES = 2 * 8 * 128 * 2
TINY_VOCABULARY = {"vocab_size": 8}


@pytest.mark.parametrize(
    ("layers", "sizes"),
    # The cases of vLLM's own test of get_pp_indices.
    [(2, [1, 1]), (3, [2, 1]), (3, [1, 1, 1]), (4, [1, 2, 1]), (5, [2, 2, 1]), (5, [1, 1, 2, 1])],
)
def test_spare_layers_go_where_vllm_puts_them(tmp_path, layers, sizes):
    model = load_model(write_llama(tmp_path, num_hidden_layers=layers))
    assert [len(stage) for stage in Sharding(pp=len(sizes)).stages(model)] == sizes


def test_the_fullest_stage_sets_the_capacity(tmp_path):
    model = write_llama(tmp_path, num_hidden_layers=7, **TINY_VOCABULARY)
    result = api.fit(model, hardware=write_chip(tmp_path, capacity=4e9), engine="ideal", tp=1, pp=3)
    assert result.weights_bytes_per_device == 3 * LAYER_BYTES
    assert result.kv_tokens == approx((4e9 - 3 * LAYER_BYTES) / (3 * LAYER_KV_BYTES), abs=1)


def test_a_pipeline_does_not_speed_up_one_request(tmp_path):
    model, chip = write_llama(tmp_path, num_hidden_layers=7), write_chip(tmp_path)
    one, three = (ideal(model, chip, tp=1, pp=pp, concurrency=1) for pp in (1, 3))
    assert three.tpot_ms == approx(one.tpot_ms)


@pytest.mark.parametrize(("layers", "slowest"), [(6, 2), (7, 3)])
def test_a_full_pipeline_runs_at_the_pace_of_its_slowest_stage(tmp_path, layers, slowest):
    model = write_llama(tmp_path, num_hidden_layers=layers, **TINY_VOCABULARY)
    lengths = {"input_tokens": 1, "output_tokens": 2}
    result = ideal(model, write_chip(tmp_path), tp=1, pp=3, concurrency=3, mode="static", **lengths)
    assert result.tpot_ms / 1e3 == approx(3 * slowest * LAYER_BYTES / H100_BANDWIDTH, rel=0.002)


def test_tied_weights_are_held_twice_once_the_ends_are_apart(tmp_path):
    model, chip = write_llama(tmp_path, tie_word_embeddings=True), write_chip(tmp_path)
    whole, half = (api.fit(model, hardware=chip, engine="ideal", tp=1, pp=pp) for pp in (1, 2))
    table = 32000 * 4096 * 2
    assert whole.weights_bytes_per_device == approx(4 * LAYER_BYTES + table, rel=1e-4)
    assert half.weights_bytes_per_device == approx(2 * LAYER_BYTES + table, rel=1e-4)
