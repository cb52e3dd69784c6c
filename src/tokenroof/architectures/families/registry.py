"""The reader of each model_type, its defaults, and what its usual quantized checkpoints leave in 16 bits."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tokenroof.architectures.config import Config
from tokenroof.architectures.families import classic, deepseek, gemma, llama, mamba, mixtral, nemotron, qwen
from tokenroof.architectures.model import Model

READERS: dict[str, Callable[[Config], Model]] = {
    "bloom": classic.bloom,
    "cohere": llama.cohere,
    "cohere2": llama.cohere2,
    "dbrx": mixtral.dbrx,
    "deepseek_v2": deepseek.deepseek,
    "deepseek_v3": deepseek.deepseek,
    "deepseek_v32": deepseek.deepseek_sparse,
    "exaone4": llama.exaone4,
    "falcon": classic.falcon,
    "falcon_mamba": mamba.mamba,
    "gemma": llama.llama,
    "gemma2": gemma.gemma2,
    "gemma3": gemma.gemma3,
    "gemma4": gemma.gemma4,
    "gemma4_unified": gemma.gemma4,
    "glm": llama.glm,
    "glm4": llama.glm4,
    "glm4_moe": deepseek.glm4_moe,
    "glm4_moe_lite": deepseek.deepseek,
    "glm4v": llama.glm4,
    "glm4v_moe": deepseek.glm4_moe,
    "glm_moe_dsa": deepseek.deepseek_sparse,
    "gpt2": classic.gpt2,
    "gpt_bigcode": classic.gpt2,
    "gpt_neox": classic.gpt_neox,
    "gpt_oss": mixtral.gpt_oss,
    "gptj": classic.gptj,
    "granite": llama.llama,
    "granitemoe": mamba.granite_moe,
    "granitemoehybrid": mamba.granite_hybrid,
    "granitemoeshared": mamba.granite_moe,
    "jamba": mamba.jamba,
    "kimi_k2": deepseek.deepseek,
    "llada": llama.llada,
    "llama": llama.llama,
    "llama4": mixtral.llama4,
    "mamba": mamba.mamba,
    "mamba2": mamba.mamba2,
    "mimo": qwen.qwen2,
    "mimo_v2_flash": deepseek.mimo_v2,
    "minimax_m2": mixtral.minimax_m2,
    "ministral": llama.mistral,
    "ministral3": llama.mistral,
    "mistral": llama.mistral,
    "mistral4": deepseek.deepseek,
    "mixtral": mixtral.mixtral,
    "nemotron-nas": nemotron.nemotron_nas,
    "nemotron_h": nemotron.nemotron_h,
    "olmo": llama.olmo,
    "olmo2": llama.olmo2,
    "olmo3": llama.olmo3,
    "olmoe": mixtral.olmoe,
    "opt": classic.opt,
    "phi": classic.phi,
    "phi3": llama.phi3,
    "phimoe": mixtral.phimoe,
    "qwen2": qwen.qwen2,
    "qwen2_5_vl": qwen.qwen2,
    "qwen2_moe": qwen.qwen2_moe,
    "qwen2_vl": qwen.qwen2,
    "qwen3": qwen.qwen3,
    "qwen3_5": qwen.qwen3_5,
    "qwen3_5_moe": qwen.qwen3_5_moe,
    "qwen3_moe": qwen.qwen3_moe,
    "qwen3_next": qwen.qwen3_next,
    "qwen3_vl": qwen.qwen3,
    "qwen3_vl_moe": qwen.qwen3_moe,
    "seed_oss": llama.seed_oss,
    "smollm3": llama.smollm3,
    "starcoder2": classic.starcoder2,
}

REFUSALS = {
    "deepseek_v4": "its attention compresses runs of tokens into single cache entries, which is not modeled",
}

_ATTENTION = ("self_attn",)
_LATENT_PROJECTIONS = ("q_proj", "q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "indexer")
_ALL_BUT_EXPERTS = (
    *("self_attn", "linear_attn", "shared_expert", "shared_experts"),
    *(f"{ffn}.{matrix}_proj" for ffn in ("mlp", "feed_forward") for matrix in ("gate", "up", "down")),
)
_STATE_GATES = ("in_proj_a", "in_proj_b")
_DEEPSEEK = {"nvfp4": _LATENT_PROJECTIONS, "mxfp4": _ATTENTION}

# The NVFP4 lists follow hf_quant_config.json of nvidia/DeepSeek-V3.1-NVFP4, GLM-5-NVFP4, Kimi-K2.5-NVFP4,
# MiniMax-M2.5-NVFP4, Gemma-4-31B-IT-NVFP4 and Qwen3.5-397B-A17B-NVFP4. The lists for Llama 4, for
# Qwen3.5 in fp8 and for MXFP4 outside gpt-oss have not been compared with a checkpoint.
USUALLY_UNQUANTIZED: dict[str, Mapping[str, tuple[str, ...]]] = {
    "deepseek_v3": _DEEPSEEK,
    "deepseek_v32": _DEEPSEEK,
    "gemma4": {"nvfp4": _ATTENTION},
    "glm_moe_dsa": {"nvfp4": _ATTENTION, "mxfp4": _ATTENTION},
    "gpt_oss": {"mxfp4": _ALL_BUT_EXPERTS, "nvfp4": _ALL_BUT_EXPERTS},
    "kimi_k2": {"nvfp4": _ATTENTION, "mxfp4": _ATTENTION},
    "llama4": {"fp8": _ALL_BUT_EXPERTS, "nvfp4": _ATTENTION},
    "minimax_m2": {"nvfp4": _ATTENTION},
    "qwen3_5": {"fp8": _STATE_GATES},
    "qwen3_5_moe": {"fp8": _STATE_GATES, "nvfp4": _ALL_BUT_EXPERTS},
}

# These families' fp8 checkpoints have one scale per 128 x 128 weights, which needs different kernels.
USUAL_FP8_BLOCK = {
    family: 128 * 128
    for family in READERS
    if family.startswith(("qwen3", "deepseek_v3", "kimi_k2", "glm_moe_dsa", "minimax_m2", "mimo_v2"))
}

_CORE_KEYS = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size")


def defaults(family: str, nested: bool) -> dict[str, Any]:
    """Returns the values that transformers assumes for missing keys.

    transformers omits default values from a nested text_config. At the top level it always writes the core
    sizes, so a missing one there means that the file is broken.
    """
    values = _defaults().get(family, {})
    return {key: value for key, value in values.items() if nested or key not in _CORE_KEYS}


@cache
def _defaults() -> dict[str, dict[str, Any]]:
    return dict(json.loads(Path(__file__).with_name("defaults.json").read_bytes())["families"])
