"""Other ways to attend and decode. Expected values are published, or worked out here from the shapes."""

import json
import math

import pytest
from pytest import approx
from support import (
    DEEPSEEK_V3,
    H100_BANDWIDTH,
    H100_FLOPS,
    LLAMA_8B,
    MIXTRAL,
    decode_step,
    ideal,
    operator,
    prefill_step,
    write_chip,
    write_llama,
)

from tokenroof import api
from tokenroof.architectures.catalog import config_of
from tokenroof.base.errors import InputError

KV_BYTES = 131_072  # a token of Llama-3.1-8B
LLADA = "GSAI-ML/LLaDA-8B-Instruct"


def on_h100(model=LLAMA_8B, **options):
    return api.estimate(model, **{"hardware": "h100-sxm", "tp": 1} | options)


def summed(step, field, *names):
    return sum(getattr(each, field) for each in step.operators if each.name in names)


@pytest.mark.parametrize(
    ("attention", "name", "searched"),
    [
        ("window:1024", "sliding 1024", 0),
        ("topk:1024", "topk 1024", 1 / 16),
        ("top-k:1K,search=1", "topk 1024", 1 / 2),
        ("block-topk:1024", "topk 1024", 1 / 32),
        ("block-topk:1024,block=64", "topk 1024", 1 / 128),
    ],
)
def test_sparse_attention_reads_its_budget_and_its_search(attention, name, searched):
    step = decode_step(LLAMA_8B, batch=4, context=32_768, attention=attention)
    assert operator(step, f"decode attention ({name})").bytes == 4 * 1024 * KV_BYTES
    assert summed(step, "bytes", "decode top-k search") == 4 * 32_768 * KV_BYTES * searched


def test_top_k_saves_reads_and_only_a_window_saves_capacity():
    lengths = {"input_tokens": 30_000, "output_tokens": 2768, "concurrency": 8}
    full, top, block, window = (
        on_h100(attention=each, **lengths) for each in ("full", "topk:1024", "block-topk:1024", "window:1024")
    )
    assert full.max_concurrency == top.max_concurrency == block.max_concurrency
    assert window.max_concurrency // 32 == full.max_concurrency
    assert window.tpot_ms < block.tpot_ms < top.tpot_ms < 0.7 * full.tpot_ms
    for result in (top, block, window):
        assert any("quality is not modeled" in each for each in result.warnings)
    assert not any("quality" in each for each in full.warnings)


def test_unfused_attention_moves_its_scores_four_times():
    fused, unfused = (
        operator(prefill_step(LLAMA_8B, tokens=8192, attention=each), "prefill attention")
        for each in ("full", "unfused")
    )
    scores = 32 * 32 * (8192 * 8193 / 2) * 2 * 4
    assert (unfused.time_ms - fused.time_ms) / 1e3 == approx(scores / H100_BANDWIDTH)


def test_a_cascade_holds_and_reads_the_shared_prefix_once():
    lengths = {"input_tokens": 16_099, "cached_tokens": 16_000, "output_tokens": 2, "concurrency": 64}
    result = ideal(LLAMA_8B, tp=1, attention="cascade", mode="static", **lengths)
    assert result.placement[0].held_bytes["corpus"] == 16_000 * KV_BYTES
    assert result.kv_used_bytes_per_device == 64 * 101 * KV_BYTES
    shared = operator(result.steps[0], "decode attention (shared prefix)")
    assert (shared.bytes, shared.flops) == (16_000 * KV_BYTES, 64 * 16_000 * 32 * 32 * 4 * 128)
    assert operator(result.steps[0], "decode attention (after the prefix)").bytes == 64 * 100 * KV_BYTES
    assert any("not applied" in each for each in on_h100(attention="cascade").warnings)


@pytest.mark.parametrize(
    ("acceptance", "drafted", "tokens"), [(0.8, 4, 3.3616), (0.6, 2, 1.96), (1, 3, 4), (0, 3, 1)]
)
def test_a_round_of_speculation_emits_the_published_tokens(acceptance, drafted, tokens):
    options = {"mode": "static", "engine": "ideal", "input_tokens": 8, "output_tokens": 64}
    result = on_h100(speculation="ngram", acceptance=acceptance, draft_tokens=drafted, **options)
    assert result.speculation.tokens_per_round == approx(tokens)
    # One sequence's few tokens cost next to nothing beside the weights.
    assert on_h100(**options).tpot_ms / result.tpot_ms == approx(tokens, rel=0.003)


def test_a_round_is_the_drafts_steps_and_one_wider_step(tmp_path):
    chip = write_chip(tmp_path, bandwidth=1e19)
    options = {"batch": 8, "context": 512, "tp": 1}
    target, draft = (decode_step(each, chip, **options).time_ms for each in (LLAMA_8B, "llama-3.2-1b"))
    both = decode_step(LLAMA_8B, chip, draft_model="llama-3.2-1b", draft_tokens=3, **options)
    assert both.time_ms == approx(3 * draft + 4 * target, rel=1e-3)
    assert operator(both, "decode attention").bytes == 8 * 512 * KV_BYTES


def test_a_draft_takes_memory_and_a_head_takes_one_layers():
    def weights(model, **options):
        return api.fit(model, hardware="b200", engine="ideal", **options).weights_bytes_per_device

    assert weights(LLAMA_8B, draft_model="llama-3.2-1b") - weights(LLAMA_8B) == 2 * 1_235_814_400
    # DeepSeek's README gives 11.5B for its head, without the embedding and the output head that it shares.
    added = weights(DEEPSEEK_V3, tp=1, speculation="mtp") - weights(DEEPSEEK_V3, tp=1)
    assert added == approx(11.5e9, rel=0.02)


def test_the_best_draft_length_and_the_last_batch_that_gains_agree_with_a_search():
    options = {"draft_model": "llama-3.2-1b", "acceptance": 0.6, "input_tokens": 128, "output_tokens": 256}
    gain = on_h100(concurrency=8, **options).speculation
    rates = {each: on_h100(concurrency=8, draft_tokens=each, **options).output_tok_s for each in range(1, 9)}
    assert gain.best_draft_tokens == max(rates, key=rates.get)

    def speedup(batch):
        plain = on_h100(concurrency=batch, speculation="none", **options)
        return on_h100(concurrency=batch, **options).output_tok_s / plain.output_tok_s

    assert gain.speedup == approx(speedup(8))
    assert (
        speedup(int(0.95 * gain.stops_helping_at_concurrency))
        > 1
        >= speedup(gain.stops_helping_at_concurrency)
    )


@pytest.fixture
def ttt_3b(tmp_path):
    """The paper's full-attention baseline."""
    shape = {"hidden_size": 2560, "intermediate_size": 6912, "num_hidden_layers": 32, "vocab_size": 128_256}
    return write_llama(tmp_path, num_key_value_heads=32, max_position_embeddings=2**22, **shape)


def test_ttt_keeps_the_published_fast_weights_and_its_time_a_token_is_flat(ttt_3b):
    short, long = (
        on_h100(ttt_3b, attention="ttt-e2e", mode="static", input_tokens=each, concurrency=4)
        for each in (2**14, 2**21)
    )
    assert long.tpot_ms == approx(short.tpot_ms)
    assert long.ttft_ms / 2**21 == approx(short.ttft_ms / 2**14, rel=0.15)
    window = 8192 * 32 * 2 * 2560 * 2
    assert (long.kv_used_bytes_per_device / 4 - window) / 2 == approx(346e6, rel=0.002)
    step = decode_step(ttt_3b, batch=4, attention="ttt-e2e")
    assert operator(step, "fast weights").bytes == approx(4 * 2 * 346e6, rel=0.002)


@pytest.mark.parametrize(("tokens", "published", "by_flops"), [(2**17, 2.7, 2.1), (2**21, 35, 27)])
def test_ttt_gains_what_is_published_in_prefill(ttt_3b, tokens, published, by_flops):
    def gain(**options):
        roomy = {"set": {"hardware.memory.hbm.capacity": "2 TB"}, "input_tokens": tokens, "output_tokens": 1}
        full, ttt = (
            on_h100(ttt_3b, attention=each, mode="static", **roomy, **options) for each in ("full", "ttt-e2e")
        )
        return full.ttft_ms / ttt.ttft_ms

    assert gain() == approx(published, rel=0.3)
    # The roofline also pays for the traffic of the fast weights and of each chunk's window.
    assert 0.9 * by_flops < gain(engine="ideal") < by_flops


@pytest.mark.parametrize("unmasked", [1, 4])
@pytest.mark.parametrize("cache", ["uncached", "prefix-cache", "dual-cache"])
def test_diffusion_does_the_flops_of_its_steps_taken_one_by_one(tmp_path, cache, unmasked):
    prompt, output, block, flops = 500, 256, 32, 0.0
    for start in range(0, output, block):
        for step in range(block // unmasked):
            later = {"uncached": prompt + output, "prefix-cache": output - start, "dual-cache": block}[cache]
            tokens = later if step else prompt + output
            per_token = 32 * (2 * 4096 * (4 * 4096 + 3 * 12_288) + 4 * 4096 * (prompt + output))
            flops += tokens * per_token + block * 2 * 4096 * 126_464
    lengths = {
        "input_tokens": prompt,
        "output_tokens": output,
        "diffusion": cache,
        "unmasked_tokens": unmasked,
    }
    result = ideal(LLADA, write_chip(tmp_path, bandwidth=1e19), mode="static", **lengths)
    assert result.e2e_ms / 1e3 == approx(flops / H100_FLOPS, rel=1e-3)
    whole = (prompt + output) * per_token + block * 2 * 4096 * 126_464
    assert result.ttft_ms / 1e3 == approx(whole / H100_FLOPS, rel=1e-3)


def test_a_diffusion_model_runs_uncached_by_default_and_keeps_next_to_no_kv():
    uncached, cached = on_h100(LLADA, mode="static"), on_h100(LLADA, mode="static", diffusion="dual-cache")
    assert cached.kv_used_bytes_per_device == 2048 * 262_144 * 2 == 32 * uncached.kv_used_bytes_per_device
    assert any("quality is not modeled" in each for each in uncached.warnings)


def test_images_add_the_encoders_pass_to_the_prompt_alone():
    # Gemma 3's encoder has 27 layers of width 1152 and 417M parameters, and makes 256 tokens of 4096 patches.
    step = prefill_step("gemma-3-27b", tokens=1024, image_tokens=512, images=2)
    expected = 2 * 4096 * (2 * 417e6 + 27 * 4 * 1152 * 4096)
    assert operator(step, "vision encoder").flops == approx(expected, rel=0.015)
    text, images = (on_h100("gemma-3-27b", mode="static", image_tokens=each) for each in (0, 512))
    assert images.tpot_ms == text.tpot_ms and images.ttft_ms > text.ttft_ms + expected / H100_FLOPS * 1e3


def test_images_do_not_go_through_an_audio_tower(tmp_path):
    config = config_of("google/gemma-4-31B-it")
    costs = []
    for audio in ({}, {"audio_config": {"hidden_size": 1024}}):
        path = tmp_path / f"{len(audio)}.json"
        path.write_text(json.dumps(config | audio))
        encoder = operator(prefill_step(str(path), tokens=1024, image_tokens=256), "vision encoder")
        costs.append((encoder.flops, encoder.bytes, api.models(str(path)).tower_parameters))
    without, with_audio = costs
    assert with_audio[:2] == without[:2] and with_audio[2] > without[2]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LLAMA_8B, {"attention": "window"}, "window:4096"),
        (LLAMA_8B, {"attention": "topk:0"}, "out of range"),
        (LLAMA_8B, {"attention": "sparse:8"}, "choose from full"),
        (LLAMA_8B, {"attention": "cascade:8"}, "no parameters"),
        (LLAMA_8B, {"attention": "block-topk:8"}, "lower block"),
        (LLAMA_8B, {"attention": "ttt-e2e:layers=33"}, "lower layers"),
        (MIXTRAL, {"attention": "ttt-e2e"}, "dense"),
        (LLAMA_8B, {"speculation": "draft"}, "--draft-model"),
        (LLAMA_8B, {"acceptance": 0.5}, "--speculation"),
        (LLAMA_8B, {"speculation": "mtp", "acceptance": 1.5}, "share"),
        (LLAMA_8B, {"unmasked_tokens": 2}, "--diffusion"),
        (LLADA, {"speculation": "ngram"}, "drop one"),
        (LLADA, {"unmasked_tokens": 64}, "--diffusion-block-tokens"),
        (LLADA, {"diffusion": "none"}, "only by diffusion"),
        (LLAMA_8B, {"image_tokens": 100}, "no vision encoder"),
        ("gemma-3-27b", {"image_tokens": 2000}, "part of the prompt"),
        ("gemma-3-27b", {"images": 2}, "--image-tokens"),
    ],
)
def test_what_cannot_be_decoded_is_refused_with_its_fix(model, options, message):
    with pytest.raises(InputError, match=message):
        on_h100(model, **options)


def test_speculation_on_experts_stops_helping_only_after_its_gain_has_come_back():
    options = {"hardware": "h200-sxm", "speculation": "ngram"}
    few, many = (on_h100("qwen3-30b-a3b", concurrency=each, **options).speculation for each in (4, 64))
    assert few.speedup < 1 < many.speedup
    assert (many.stops_helping_at_concurrency or math.inf) > 64
