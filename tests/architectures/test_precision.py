import csv
import json

import pytest
from architectures.weight_bytes import (
    LINEAR_CHANNELS,
    LINEAR_PARAMETERS,
    OTHER_PARAMETERS,
    TINY,
    formats,
    tiny,
    weight_bytes,
)

from tokenroof import api
from tokenroof.architectures.dtypes import kv_dtype_named
from tokenroof.architectures.loader import load_model
from tokenroof.architectures.precision import with_weight_dtype
from tokenroof.base.errors import InputError

FLOAT8 = {"num_bits": 8, "type": "float", "strategy": "channel"}
FLOAT4 = {"num_bits": 4, "type": "float", "group_size": 16}
INT4 = {"num_bits": 4, "type": "int", "group_size": 32, "symmetric": True}
INT8 = {"num_bits": 8, "type": "int", "strategy": "channel"}
QUARK_FP4 = {"dtype": "fp4", "group_size": 32}


def group(weights, activations=None, targets=("Linear",)):
    return {"weights": weights, "input_activations": activations, "targets": list(targets)}


def compressed(*groups, **fields):
    named = {f"group_{index}": each for index, each in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, **fields}


@pytest.mark.parametrize(
    ("section", "element_bytes", "channel_bytes", "arithmetic"),
    [
        ({"quant_method": "fp8"}, 1, 0, "fp8"),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 1 + 4 / 16384, 0, "fp8"),
        ({"quant_method": "fbgemm_fp8"}, 1, 4, "fp8"),
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, 0.5 + 2.5 / 64, 0, "bf16"),
        ({"quant_method": "auto-round", "bits": 4, "group_size": 32}, 0.5 + 2.5 / 32, 0, "bf16"),
        (
            {"quant_method": "auto-round", "bits": 4, "group_size": 32, "data_type": "mx_fp", "act_bits": 4},
            *(17 / 32, 0, "fp4"),
        ),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 1, 3, "bf16"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, 0.5 + 4 / 64, 0, "bf16"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, 1, 4, "int8"),
        ({"quant_method": "mxfp4"}, 17 / 32, 0, "fp4"),
        ({"quant_algo": "NVFP4"}, 9 / 16, 0, "fp4"),
        (compressed(group(FLOAT8, FLOAT8)), 1, 4, "fp8"),
        (compressed(group(FLOAT8)), 1, 4, "bf16"),
        (compressed(group(INT8, INT8)), 1, 2, "int8"),
        (compressed(group(INT4)), 18 / 32, 0, "bf16"),
        (compressed(group(FLOAT4, FLOAT4)), 9 / 16, 0, "fp4"),
        (
            {
                "quant_method": "quark",
                "global_quant_config": {"weight": QUARK_FP4, "input_tensors": QUARK_FP4},
            },
            *(17 / 32, 0, "fp4"),
        ),
    ],
)
def test_quantized_weights_carry_their_scales(section, element_bytes, channel_bytes, arithmetic):
    model = tiny(quantization_config=section)
    linear = LINEAR_PARAMETERS * element_bytes + LINEAR_CHANNELS * channel_bytes
    assert weight_bytes(model) == pytest.approx(linear + 2 * OTHER_PARAMETERS)
    assert model.layers[0].blocks[0].matrices[0].dtype.arithmetic == arithmetic
    assert not model.warnings


def test_mlx_quantizes_the_embedding_and_head_too():
    model = tiny(quantization={"bits": 4, "group_size": 64})
    assert weight_bytes(model) == (LINEAR_PARAMETERS + 2 * 1000 * 256) * 36 / 64 + 2 * 9 * 256


@pytest.mark.parametrize(
    "entry",
    [
        "model.layers.1.mlp.down_proj",
        "language_model.model.layers.1.mlp.down*",
        "*.layers.1.*.down_proj",
        r"re:model\.layers\.1\..*down_proj$",
    ],
)
def test_an_ignored_module_is_one_matrix_of_one_layer(entry):
    model = tiny(num_hidden_layers=12, quantization_config=compressed(group(FLOAT8), ignore=[entry]))
    kept = [
        (layer, name) for layer in range(12) for name, kind in formats(model, layer).items() if kind != "fp8"
    ]
    assert kept == [(1, "mlp.down_proj")]


@pytest.mark.parametrize("entry", ["gate", "model.layers.0.mlp.gate", "model.visual*", "re:visual.*mlp.*"])
def test_routers_and_towers_in_an_ignore_list_match_nothing_else(entry):
    model = tiny(quantization_config={"quant_method": "fp8", "modules_to_not_convert": [entry]})
    assert set(formats(model, 0).values()) == {"fp8"}


@pytest.mark.parametrize(
    "section",
    [
        compressed(group(INT4), group(FLOAT8, targets=["re:.*self_attn.*"]), kv_cache_scheme=FLOAT8),
        {
            "quant_algo": "MIXED_PRECISION",
            "kv_cache_quant_algo": "FP8",
            "quantized_layers": {
                "model.layers.0.self_attn.q_proj": {"quant_algo": "FP8"},
                "model.layers.0.mlp": {"quant_algo": "W4A16_AWQ"},
            },
        },
    ],
)
def test_a_checkpoint_may_mix_formats(section):
    model = tiny(quantization_config=section)
    assert (formats(model, 0)["self_attn.q_proj"], formats(model, 0)["mlp.up_proj"]) == ("fp8", "int4")
    assert (model.weight_dtype, model.kv_dtype.name) == ("int4", "fp8")


@pytest.mark.parametrize("pattern", ["re:(", "re:(.*)*x"])
def test_a_broken_pattern_is_refused(pattern):
    with pytest.raises(InputError, match="has the pattern"):
        tiny(quantization_config=compressed(group(INT4), ignore=[pattern]))


@pytest.mark.parametrize(
    "section",
    [
        {"bits": 3, "group_size": 64},
        {"quant_config": {"weight_quant_params": {"nbits": 3, "group_size": 64}}},
    ],
)
def test_an_unknown_method_counts_the_bits_that_it_states(section):
    model = tiny(quantization_config={"quant_method": "novel", **section})
    assert weight_bytes(model) == LINEAR_PARAMETERS * (3 + (16 + 3) / 64) / 8 + 2 * OTHER_PARAMETERS
    assert "'novel' is unknown" in model.warnings[0]
    assert not with_weight_dtype(model, "fp8").warnings


def test_an_unknown_method_that_states_no_bits_is_refused_until_they_are_given(tmp_path):
    (tmp_path / "config.json").write_text(
        json.dumps(TINY | {"quantization_config": {"quant_method": "novel"}})
    )
    with pytest.raises(InputError, match=r"--set model.quantization_config.bits=N"):
        api.models(str(tmp_path))
    assert api.models(str(tmp_path), set={"model.quantization_config.bits": 2}).weight_dtype == "int2"
    assert api.models(str(tmp_path), weight_dtype="bf16").weight_dtype == "bf16"


def test_auto_round_has_exceptions_by_name_and_by_pattern():
    extra = {"model.layers.1.mlp.down_proj": {"bits": 8}, r".*self_attn\.[kv]_proj": {"bits": 16}}
    section = {"quant_method": "auto-round", "bits": 4, "group_size": 128, "extra_config": extra}
    others = {
        name: kind for name, kind in formats(tiny(quantization_config=section), 1).items() if kind != "int4"
    }
    assert others == {"mlp.down_proj": "int8", "self_attn.k_proj": "bf16", "self_attn.v_proj": "bf16"}
    model = tiny(quantization_config=section | {"block_name_to_quantize": "model.layers.0,model.layers.2"})
    assert [formats(model, layer)["mlp.up_proj"] for layer in range(4)] == ["int4", "bf16", "int4", "bf16"]


def test_gemma_4_by_auto_round_with_its_audio_tower(shared):
    model = api.models(str(shared / "models/gemma-4-e4b-autoround-size-fields.json"))
    assert model.weights_bytes == pytest.approx(10_041_735_652, rel=0.01)  # the sum of its shards
    assert not model.warnings


@pytest.mark.parametrize(
    ("name", "dtype", "gigabytes"),
    [
        # Sizes of the GGUF files on the hub, which also hold up to 8 MB of tokenizer.
        ("llama-3-8b", "Q4_K_M", 4.92),
        ("llama-3-8b", "q8_0", 8.54),
        ("llama-3-70b", "q4_k_m", 42.52),
        ("llama-2-7b", "q4_k_m", 4.08),
        # The gpt-oss model card's 60.8 GiB.
        ("gpt-oss-120b", "mxfp4", 60.8 * 2**30 / 1e9),
    ],
)
def test_published_checkpoint_sizes(name, dtype, gigabytes):
    assert weight_bytes(with_weight_dtype(load_model(name), dtype)) / 1e9 == pytest.approx(
        gigabytes, rel=2e-3
    )


def test_weights_match_what_vllm_loads_on_one_device(shared):
    for row in csv.DictReader((shared / "measured/memory.csv").read_text().splitlines()):
        if row["tp"] == row["pp"] == "1":
            model = with_weight_dtype(load_model(shared / "measured" / row["model"]), row["weight_dtype"])
            assert weight_bytes(model) / 2**30 == pytest.approx(float(row["measured_weights_gib"]), rel=0.01)


def test_the_usual_mxfp4_of_gpt_oss_covers_experts_only():
    model = with_weight_dtype(with_weight_dtype(load_model("gpt-oss-20b"), "bf16"), "mxfp4")
    assert all((kind == "mxfp4") == ("experts" in name) for name, kind in formats(model, 0).items())


def test_another_dtype_forgets_the_checkpoint_and_the_same_one_keeps_it():
    model = load_model("nvidia/Llama-3.1-70B-Instruct-FP8")
    assert with_weight_dtype(model, "FP8_E4M3") is model
    wide = with_weight_dtype(model, "float32")
    assert (weight_bytes(wide), wide.kv_dtype) == (4 * 70_553_706_496, None)


def test_dtype_names():
    assert [kv_dtype_named(name).bytes for name in ("half", "fp8_e5m2", "Q8_0")] == [2, 1, 34 / 32]
    with pytest.raises(InputError, match="choose from bf16"):
        kv_dtype_named("fp7")
    with pytest.raises(InputError, match="choose from bf16"):
        with_weight_dtype(tiny(), "fp7")
