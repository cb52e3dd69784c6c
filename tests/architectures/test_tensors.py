import json

import pytest
from architectures.checkpoints import files, header, layer, llama, module, plain, size, write
from architectures.weight_bytes import LINEAR_PARAMETERS, OTHER_PARAMETERS, TINY, formats, weight_bytes

from tokenroof import api
from tokenroof.architectures.loader import load_model
from tokenroof.base.errors import InputError

PARAMETERS = LINEAR_PARAMETERS + OTHER_PARAMETERS
SHARD = "model-00002-of-00003.safetensors"


def gptq(outputs, inputs, bits=4):
    return {
        "qweight": ("I32", [inputs * bits // 32, outputs]),
        "qzeros": ("I32", [inputs // 128, outputs * bits // 32]),
        "scales": ("F16", [inputs // 128, outputs]),
        "g_idx": ("I32", [inputs]),
    }


def awq(outputs, inputs):
    return {
        "qweight": ("I32", [inputs, outputs // 8]),
        "qzeros": ("I32", [inputs // 128, outputs // 8]),
        "scales": ("F16", [inputs // 128, outputs]),
    }


def pack_quantized(outputs, inputs):
    return {
        "weight_packed": ("I32", [outputs, inputs // 8]),
        "weight_scale": ("BF16", [outputs, inputs // 32]),
        "weight_shape": ("I64", [2]),
    }


def block_fp8(outputs, inputs):
    return {
        "weight": ("F8_E4M3", [outputs, inputs]),
        "weight_scale_inv": ("F32", [outputs // 128, inputs // 128]),
    }


def nvfp4(outputs, inputs):
    return {
        "weight": ("U8", [outputs, inputs // 2]),
        "weight_scale": ("F8_E4M3", [outputs, inputs // 16]),
        "weight_scale_2": ("F32", []),
        "input_scale": ("F32", []),
    }


def nf4(outputs, inputs, storage="U8"):
    return {
        "weight": (storage, [outputs * inputs // (2 if storage == "U8" else 4), 1]),
        "weight.absmax": ("F32", [outputs * inputs // 64]),
        "weight.quant_map": ("F32", [16]),
        "weight.quant_state.bitsandbytes__nf4": ("U8", [79]),
    }


def llm_int8(outputs, inputs):
    return {"weight": ("I8", [outputs, inputs]), "SCB": ("F32", [outputs]), "weight_format": ("U8", [])}


def mlx(outputs, inputs, bits=4):
    groups = ("F16", [outputs, inputs // 64])
    return {"weight": ("U32", [outputs, inputs * bits // 32]), "scales": groups, "biases": groups}


def aqlm(outputs, inputs):
    return {"codes": ("I8", [outputs, inputs // 8, 2]), "codebooks": ("F16", [2, 256, 1, 8])}


BNB = {"quant_method": "bitsandbytes", "load_in_4bit": True}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
W4A16 = {"weights": {"num_bits": 4, "type": "int", "group_size": 32}, "targets": ["Linear"]}


@pytest.fixture
def facts(tmp_path):
    def of(content, **options):
        return api.models(write(tmp_path, content), **options)

    return of


@pytest.mark.parametrize(
    ("tensors", "section", "dtype"),
    [
        (llama(), None, "bf16"),
        (llama(gptq), GPTQ, "int4"),
        (llama(lambda *shape: gptq(*shape, 3)), GPTQ | {"bits": 3}, "int3"),
        (llama(gptq), GPTQ | {"quant_method": "auto-round"}, "int4"),
        (llama(awq), GPTQ | {"quant_method": "awq"}, "int4"),
        (
            llama(pack_quantized),
            {"quant_method": "compressed-tensors", "config_groups": {"0": W4A16}},
            "int4",
        ),
        (llama(block_fp8), {"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8"),
        (llama(nvfp4), {"quant_algo": "NVFP4"}, "nvfp4"),
        (llama(nf4), BNB, "nf4"),
        (llama(lambda *shape: nf4(*shape, "BF16")), BNB, "nf4"),
        (llama(llm_int8), {"quant_method": "bitsandbytes", "load_in_8bit": True}, "int8"),
        (llama(mlx, mlx), {"bits": 4, "group_size": 64}, "int4"),
        (llama(aqlm), {"quant_method": "aqlm"}, "int2"),
        # The config is wrong about these.
        (llama(gptq), None, "int4"),
        (llama(block_fp8), None, "fp8"),
        (llama(), GPTQ, "bf16"),
    ],
)
def test_the_bytes_are_those_of_the_tensors(facts, tensors, section, dtype):
    model = facts(files(tensors, shards=3, quantization_config=section))
    assert (model.weights_bytes, model.checkpoint_bytes) == (size(tensors), size(tensors))
    assert (model.parameters, model.weight_dtype, model.warnings) == (PARAMETERS, dtype, [])


def test_the_bytes_reach_the_memory_budget(tmp_path):
    tensors = llama(gptq) | layer(0)
    tensors = {name: each for name, each in tensors.items() if ".0." not in name or name in layer(0)}
    folder = write(tmp_path, files(tensors, quantization_config=GPTQ))
    for command in (api.fit, api.estimate):
        assert command(folder, hardware="l4", engine="ideal").weights_bytes_per_device == size(tensors)
    model = load_model(folder)
    assert [set(formats(model, index).values()) for index in (0, 1)] == [{"bf16"}, {"int4"}]


def test_mlx_may_give_each_module_its_own_width(facts):
    tensors = llama(mlx, mlx) | module("model.layers.1.mlp.down_proj", mlx(256, 512, 6))
    section = {"bits": 4, "group_size": 64, "model.layers.1.mlp.down_proj": {"bits": 6, "group_size": 64}}
    assert facts(files(tensors, quantization=section)).weights_bytes == size(tensors)


def with_experts(experts):
    tensors = llama(ffn={})
    for index in range(4):
        tensors |= module(f"model.layers.{index}.mlp", experts)
    return tensors


def test_experts_one_by_one(facts):
    experts = {"gate.weight": ("BF16", [8, 256])}
    for index in range(8):
        for name, shape in {"gate_proj": (512, 256), "up_proj": (512, 256), "down_proj": (256, 512)}.items():
            experts |= module(f"experts.{index}.{name}", awq(*shape))
    tensors, config = with_experts(experts), {"model_type": "olmoe", "num_experts_per_tok": 2}
    config["quantization_config"] = GPTQ | {"quant_method": "awq"}
    assert facts(files(tensors, 3, num_experts=8, **config)).weights_bytes == size(tensors)
    with pytest.raises(
        InputError, match=r"Missed.* model.layers.\d.mlp.experts.\*.\w+.qweight and 3 like it"
    ):
        facts(files(tensors, 3, num_experts=4, **config))


def test_the_fused_mxfp4_experts_of_gpt_oss(facts):
    experts = {"router.weight": ("BF16", [8, 256]), "router.bias": ("BF16", [8])}
    for name, (outputs, inputs) in {"gate_up_proj": (1024, 256), "down_proj": (256, 512)}.items():
        experts[f"experts.{name}_blocks"] = "U8", [8, outputs, inputs // 32, 16]
        experts[f"experts.{name}_scales"] = "U8", [8, outputs, inputs // 32]
        experts[f"experts.{name}_bias"] = "BF16", [8, outputs]
    tensors = with_experts(experts)
    config = {
        "model_type": "gpt_oss",
        "num_local_experts": 8,
        "quantization_config": {"quant_method": "mxfp4"},
    }
    model = facts(files(tensors, **config))
    assert (model.weights_bytes, model.weight_dtype) == (size(tensors), "mxfp4")


@pytest.mark.parametrize("absent", [None, "lm_head.weight", "model.embed_tokens.weight"])
def test_a_tied_table_is_loaded_once_under_either_name(facts, absent):
    tensors = {name: each for name, each in llama().items() if name != absent}
    assert facts(files(tensors, tie_word_embeddings=True)).weights_bytes == 2 * (PARAMETERS - 1000 * 256)


def test_gpt2_holds_masks_and_is_served_in_16_bits(facts):
    shapes = {
        "attn.c_attn": [64, 192],
        "attn.c_proj": [64, 64],
        "mlp.c_fc": [64, 256],
        "mlp.c_proj": [256, 64],
    }
    tensors = {"wte.weight": ("F32", [500, 64]), "wpe.weight": ("F32", [128, 64])}
    for name, shape in {**module("h.0", shapes), "h.0.ln_1": [64], "h.0.ln_2": [64], "ln_f": [64]}.items():
        tensors |= {f"{name}.weight": ("F32", shape), f"{name}.bias": ("F32", shape[-1:])}
    config = {"model_type": "gpt2", "n_embd": 64, "n_layer": 1, "n_head": 4, "n_positions": 128}
    content = files(tensors | {"h.0.attn.bias": ("F32", [1, 1, 128, 128])}, config=config, vocab_size=500)
    model = facts(content)
    assert (model.weights_bytes, model.checkpoint_bytes) == (size(tensors) / 2, size(tensors) + 4 * 128 * 128)
    assert "float32, and is counted in bf16" in model.warnings[0]
    assert facts(content, weight_dtype="fp32").weights_bytes == size(tensors)


@pytest.mark.parametrize(
    ("extra", "fields"),
    [
        ({"model.layers.0.self_attn.rotary_emb.inv_freq": ("F32", [32])}, {}),
        (layer(4), {"num_nextn_predict_layers": 1}),
        (layer(4) | module("model.layers.4.eh_proj", plain(256, 512)), {}),
        ({name.replace("model", "mtp"): each for name, each in layer(0).items()}, {}),
    ],
)
def test_buffers_and_prediction_heads_are_not_loaded(facts, extra, fields):
    model = facts(files(llama() | extra, **fields))
    assert (model.weights_bytes, model.checkpoint_bytes) == (2 * PARAMETERS, 2 * PARAMETERS + size(extra))


def test_unused_projections_of_layers_that_share_a_cache_are_not_loaded(facts):
    config = {"model_type": "gemma4_text", "head_dim": 64, "global_head_dim": 64, "num_kv_shared_layers": 2}
    config |= {"hidden_size_per_layer_input": 0, "tie_word_embeddings": False}
    assert facts(files(llama(), **config)).weights_bytes == 2 * (PARAMETERS - 2 * 2 * 128 * 256)


def test_any_tower_is_counted_from_its_tensors(tmp_path, facts):
    vision = module("vision_tower.encoder.layers.7.mlp.fc1", gptq(512, 256))
    towers = vision | module("multi_modal_projector.linear", plain(256, 512))
    config = {"model_type": "novel_vl", "text_config": TINY, "vision_config": {"hidden_size": 256}}
    content = files(module("language_model", llama(gptq)) | towers, config=config, quantization_config=GPTQ)
    for options in ({}, {"set": {"model.layers": 2}}):
        model = facts(content, **options)
        assert (model.tower_parameters, model.warnings) == (2 * 512 * 256, [])
    assert facts(content).weights_bytes == size(module("language_model", llama(gptq)) | towers)


@pytest.mark.parametrize(
    ("tensors", "fields", "message"),
    [
        (llama() | layer(4), {}, r"Missed.*: model.layers.4.mlp.gate_proj.weight \(131,072\)"),
        (
            llama() | {"model.memory.table": ("BF16", [200, 256])},
            {},
            r"Missed.*: model.memory.table \(51,200\)",
        ),
        (llama() | {"model.gain": ("BF16", [51_200])}, {}, r"Missed.*: model.gain"),
        (llama(), {"num_hidden_layers": 5}, r"absent or smaller: layers.4.mlp.gate_proj \(131,072\)"),
        (llama(ffn={"up_proj": (512, 256), "down_proj": (256, 512)}), {}, r"absent.*gate_proj and 3 like it"),
        # Twice the parameters at half the bits would have the same bytes.
        (llama(gptq), {"intermediate_size": 1024, "quantization_config": GPTQ}, r"absent.*mlp.gate_proj"),
    ],
)
def test_a_miscount_is_refused_with_its_tensors(facts, tensors, fields, message):
    with pytest.raises(InputError, match=message):
        facts(files(tensors, **fields))


def test_the_limit_of_a_miscount_is_one_percent(facts):
    small, large = (llama() | {"model.extra.weight": ("BF16", [rows, 256])} for rows in (113, 114))
    assert 113 * 256 < 0.01 * size(small) / 2 < 0.01 * size(large) / 2 < 114 * 256
    assert facts(files(small)).weights_bytes == size(small)
    with pytest.raises(InputError, match=f"gives {PARAMETERS:,} parameters, but its tensors hold"):
        facts(files(large))


def test_the_advice_for_a_missing_head_leads_to_the_right_size(facts):
    tensors = without_head(llama())
    content = files(tensors, tie_word_embeddings=False)
    with pytest.raises(InputError, match=r"--set model.tie_word_embeddings=true"):
        facts(content)
    assert facts(content, set={"model.tie_word_embeddings": True}).checkpoint_bytes == size(tensors)


def test_options_keep_the_exact_bytes_unless_they_change_the_weights(facts):
    content = files(llama(gptq), quantization_config=GPTQ)
    for options in ({"set": {"model.max_position_embeddings": 99}}, {"weight_dtype": "int4"}):
        assert facts(content, **options).weights_bytes == size(llama(gptq))
    wide, short = facts(content, weight_dtype="bf16"), facts(content, set={"model.layers": 2})
    assert (wide.weights_bytes, wide.checkpoint_bytes) == (2 * PARAMETERS, None)
    assert short.weights_bytes == LINEAR_PARAMETERS / 2 * (0.5 + 2.5 / 128) + 2 * (OTHER_PARAMETERS - 4 * 256)


@pytest.mark.parametrize("overrides", [{"model.layers": 2}, {"model.model_type": "granite"}])
def test_an_override_does_not_hide_a_miscount(facts, overrides):
    with pytest.raises(InputError, match="Missed"):
        facts(files(llama() | layer(4), model_type="novel"), set=overrides)


COPY = header(module("copy", llama()))
STALE_INDEX = json.dumps({"weight_map": {"a": "model-00001-of-00009.safetensors"}}).encode()


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(
    "others",
    [
        {"consolidated.safetensors": COPY, "original/model.safetensors": COPY},
        {"adapter_model.safetensors": COPY},
        {"model.safetensors.index.json": STALE_INDEX},
        {"model.safetensors.index.json": None, "consolidated.safetensors": COPY},
    ],
)
def test_one_copy_of_the_weights_is_read(facts, shards, others):
    model = facts({name: data for name, data in (files(llama(), shards) | others).items() if data})
    assert (model.checkpoint_bytes, model.warnings) == (2 * PARAMETERS, [])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({SHARD: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"}, "Git LFS pointer"),
        ({SHARD: header(llama())[:100]}, f"{SHARD} has no valid safetensors header"),
        ({SHARD: b""}, "no valid safetensors header"),
        ({SHARD: b"\xff" * 99}, "no valid safetensors header"),
        ({SHARD: header({"a": ("U8", [-1])})}, "no valid safetensors header"),
        ({SHARD: None}, f"{SHARD} is missing"),
        ({SHARD: None, "model.safetensors.index.json": None}, "shards are missing"),
        ({"model.safetensors.index.json": b"{"}, "not valid JSON"),
    ],
)
def test_an_incomplete_download_is_estimated_from_its_config_and_says_so(facts, changes, cause):
    model = facts({name: data for name, data in (files(llama(), 3) | changes).items() if data is not None})
    assert (model.weights_bytes, model.checkpoint_bytes) == (2 * PARAMETERS, None)
    assert cause in model.warnings[0]


def test_a_checkpoint_in_another_format_is_estimated_from_its_config(tmp_path):
    head = header({"v_head.weight": ("F32", [1, 256])})
    content = {
        "config.json": files({})["config.json"],
        "pytorch_model.bin": b"",
        "value_head.safetensors": head,
    }
    model = load_model(write(tmp_path, content))
    assert (weight_bytes(model), model.checkpoint_bytes, model.warnings) == (2 * PARAMETERS, None, ())


def without_head(tensors):
    return {name: each for name, each in tensors.items() if name != "lm_head.weight"}


@pytest.mark.parametrize("tensors", [llama(), without_head(llama())], ids=["two tables", "one table"])
@pytest.mark.parametrize(("outer", "inner"), [(True, False), (False, True), (None, None)])
def test_the_tensors_settle_a_tie_that_the_config_leaves_open(facts, tensors, outer, inner):
    config = {"model_type": "novel_vl", "text_config": TINY | {"tie_word_embeddings": inner}}
    model = facts(files(module("language_model", tensors), config=config, tie_word_embeddings=outer))
    assert (model.parameters, model.weights_bytes, model.warnings) == (size(tensors) / 2, size(tensors), [])


def test_only_a_lone_table_is_tied_if_the_config_does_not_say(facts):
    renamed = without_head(llama()) | module("unembedding", plain(1000, 256))
    assert facts(files(renamed)).parameters == PARAMETERS
    assert facts(files(without_head(llama()))).parameters == PARAMETERS - 1000 * 256


def test_the_tensors_say_whether_there_is_a_prediction_head(tmp_path):
    def warnings(tensors, **fields):
        folder = write(tmp_path, files(tensors, **fields))
        return " ".join(api.estimate(folder, hardware="l4", speculation="mtp").warnings)

    with pytest.raises(InputError, match="has no multi-token-prediction head"):
        warnings(llama())
    assert "prediction head" not in warnings(llama() | module("mtp.fc", plain(256, 512)))
    assert "is not known to have a multi-token" in warnings(llama(), num_nextn_predict_layers=1)
    assert "head has 2 layers" in warnings(llama() | layer(4) | layer(5), num_nextn_predict_layers=2)


def test_a_folder_with_only_a_config_gives_no_warning(facts):
    model = facts({"config.json": json.dumps(TINY).encode()})
    assert (model.weights_bytes, model.checkpoint_bytes, model.warnings) == (2 * PARAMETERS, None, [])
