"""Launch commands, as a shell would split them. The flags are those of the engines' documentation."""

import json
import shlex
from pathlib import Path

import pytest
from planning.plans import planned
from support import DEEPSEEK_V3, LLAMA_8B, write_llama

from tokenroof.deploy.deployments import deployment_of
from tokenroof.deploy.library import Library
from tokenroof.planning.launch_commands import launch_command, launch_notes
from tokenroof.scenario.scenario import build_scenario

LIMITS = {"max_num_seqs": 64, "max_num_batched_tokens": 2048}
SPREAD = {"model": DEEPSEEK_V3, "tp": 8, "ep": 8, "dp_attention": True, "stored": "fp8"}


def deployed(model=LLAMA_8B, **options):
    scenario = build_scenario({"model": model, "hardware": "h200-sxm"} | LIMITS | options)
    return scenario, deployment_of(scenario, Library())


def parsed(command):
    """The words before the first flag, and the flags. A switch is True."""
    words = shlex.split(command)
    starts = [place for place, word in enumerate(words) if word.startswith("--")]
    flags = {}
    for start, end in zip(starts, [*starts[1:], len(words)], strict=True):
        (flags[words[start]],) = words[start + 1 : end] or [True]
    assert len(flags) == len(starts)
    return words[: starts[0]], flags


def launched(role="both", stored="bf16", context=4096, **options):
    return parsed(launch_command(*deployed(**options), role, stored, context))


def notes(role="both", stored="bf16", **options):
    return list(launch_notes(deployed(**options)[1], role, stored))


def test_vllm_gets_the_sharding_and_the_limits():
    assert launched(tp=4, pp=2, cp=2, gpu_memory_utilization=0.85, prefix_caching=False) == (
        ["vllm", "serve", LLAMA_8B],
        {
            "--tensor-parallel-size": "4",
            "--pipeline-parallel-size": "2",
            "--decode-context-parallel-size": "2",
            "--max-model-len": "4096",
            "--max-num-seqs": "64",
            "--max-num-batched-tokens": "2048",
            "--gpu-memory-utilization": "0.85",
            "--no-enable-prefix-caching": True,
        },
    )


def test_sglang_gets_the_sharding_and_the_limits():
    assert launched(engine="sglang", tp=4, pp=2, prefix_caching=False) == (
        ["python", "-m", "sglang.launch_server"],
        {
            "--model-path": LLAMA_8B,
            "--tp-size": "4",
            "--pp-size": "2",
            "--context-length": "4102",  # it takes prompts of up to 6 tokens less than this
            "--max-running-requests": "64",
            "--chunked-prefill-size": "2048",
            "--disable-radix-cache": True,
        },
    )


def test_sglangs_spare_tokens_stay_within_the_models_context():
    assert launched(engine="sglang", context=131_072)[1]["--context-length"] == "131072"


def test_vllm_counts_dp_attention_ranks_apart_from_tp():
    expected = {
        "--tensor-parallel-size": "1",
        "--data-parallel-size": "8",
        "--enable-expert-parallel": True,
        "--max-num-seqs": "64",
    }
    assert launched(**SPREAD)[1].items() >= expected.items()


def test_sglang_takes_dp_attention_limits_for_all_ranks_together():
    expected = {
        "--tp-size": "8",
        "--dp-size": "8",
        "--ep-size": "8",
        "--enable-dp-attention": True,
        "--max-running-requests": str(8 * 64),
        "--chunked-prefill-size": str(8 * 2048),
    }
    assert launched(engine="sglang", **SPREAD)[1].items() >= expected.items()


@pytest.mark.parametrize(("role", "kv_role"), [("prefill", "kv_producer"), ("decode", "kv_consumer")])
def test_each_phase_is_told_its_role(role, kv_role):
    transfer = json.loads(launched(role)[1]["--kv-transfer-config"])
    assert transfer == {"kv_connector": "NixlConnector", "kv_role": kv_role}
    assert launched(role, engine="sglang")[1]["--disaggregation-mode"] == role


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"weight_dtype": "fp8"}, {"--quantization": "fp8"}),
        ({"weight_dtype": "fp8", "stored": "fp8"}, {}),
        ({"weight_dtype": "fp16"}, {"--dtype": "float16"}),
        ({"weight_dtype": "int4"}, {}),
        ({"kv_dtype": "bf16"}, {}),
        (
            {"model": "llama-3.1-70b-fp8", "stored": "fp8", "kv_dtype": "bf16"},
            {"--kv-cache-dtype": "bfloat16"},
        ),
        ({"kv_dtype": "fp8"}, {"--kv-cache-dtype": "fp8"}),
        ({"kv_dtype": "fp8", "engine": "sglang"}, {"--kv-cache-dtype": "fp8_e4m3"}),
    ],
)
def test_only_dtypes_that_the_engine_can_convert_to_are_flags(options, expected):
    flags = launched(**options)[1]
    assert {flag: flags[flag] for flag in flags if "dtype" in flag or "quantization" in flag} == expected


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"weight_dtype": "int4"}, "int4 checkpoint"),
        ({"kv_dtype": "int8"}, "int8 cache"),
        ({"tp": 16}, "several nodes"),
        ({"role": "decode"}, "proxy or router"),
        ({"power_cap_w": 400}, "400 W"),
        ({"tp": 2, "dp_attention": True}, "whole copies"),
        (SPREAD | {"ep": 2}, "all 8 devices"),
        ({"engine": "sglang", "tp": 2, "cp": 2}, "cp 2"),
        ({"engine": "sglang", "gpu_memory_utilization": 0.5}, "--mem-fraction-static"),
        ({"engine": "trtllm"}, "no launch command"),
    ],
)
def test_what_the_command_leaves_undone_is_said(options, said):
    (note,) = set(notes(**options)) - set(notes(engine="sglang"))
    assert said in note


def test_a_complete_command_has_no_notes_and_other_engines_have_no_command():
    assert notes(tp=8) == notes(**SPREAD) == []
    (only_note,) = notes(engine="sglang", **SPREAD)
    assert "--enable-mixed-chunk" in only_note
    assert launch_command(*deployed(engine="trtllm"), "both", "bf16", 4096) is None


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(
    "name",
    ["my model", "it's", 'a"b', "$(echo x)", "`echo x`", "a;b&c|d>e", "--help", "a\nb", "a\\", "*", "модель"],
)
def test_a_folder_of_any_name_is_one_word(name, engine, tmp_path, monkeypatch):
    folder = tmp_path.resolve() / name
    folder.mkdir()
    Path(write_llama(folder)).rename(folder / "config.json")
    monkeypatch.chdir(tmp_path)
    command = launch_command(*deployed(name, engine=engine), "both", "bf16", 4096)
    words, flags = parsed(command)
    assert flags.get("--model-path", words[-1]) == str(folder)
    # shlex.split expands nothing, so it would also pass a word that a shell would run.
    assert name == "--help" or f" '{folder.parent}/" in command


def test_a_folder_under_the_home_folder_is_spelt_out(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(write_llama(tmp_path)).rename(tmp_path / "config.json")
    assert launched(model="~/config.json")[0][-1] == str(tmp_path.resolve())


def test_a_plans_command_starts_the_replica_that_was_simulated():
    answer = planned(hardware="h100-sxm", tp=2, rate=1, input_tokens=3000, output_tokens=100, requests=200)
    words, flags = parsed(answer.plans[0].pools[0].launch_command)
    assert words[2].startswith("meta-llama/")
    assert (flags["--tensor-parallel-size"], flags["--max-num-seqs"]) == ("2", "128")
    assert int(flags["--max-model-len"]) >= 3100
