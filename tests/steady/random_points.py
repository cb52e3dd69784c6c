"""Seeded questions over the catalogs, each with a sharding that its model allows."""

import random
from functools import cache

import polars as pl
from support import DEEPSEEK_V3, LLAMA_8B, LLAMA_70B, MIXTRAL

from tokenroof import api
from tokenroof.architectures.loader import load_model

MODELS = (
    LLAMA_8B,
    LLAMA_70B,
    MIXTRAL,
    DEEPSEEK_V3,
    "deepseek-ai/DeepSeek-V2-Lite",
    "deepseek-ai/DeepSeek-V3.2",  # top-k
    "google/gemma-3-27b-it",  # sliding, tied
    "openai/gpt-oss-120b",  # sliding, experts
    "meta-llama/Llama-4-Scout-17B-16E-Instruct",  # chunked
    "Qwen/Qwen3-Next-80B-A3B-Instruct",  # linear attention
    "nvidia/Nemotron-H-56B-Base-8K",  # Mamba
)
DEVICES = ("h100-sxm", "a100-sxm-80gb", "h100-pcie", "b200", "gb200", "mi300x", "mi355x", "tpu-v5p", "gaudi3")
ENGINES = ("vllm", "sglang", "trtllm", "llama.cpp")

model_named = cache(load_model)


def random_sharding(draw, model):
    tp = draw.choice([1, 2, 4, 8] if "Scout" in model or "Nemotron" in model else [1, 2, 4, 8, 16])
    divisors = [each for each in (1, 2, 4, 8, 16) if each <= tp]
    dp_attention = draw.random() < 0.3
    return {
        "tp": tp,
        "pp": draw.choice([1, 1, 2, 3]),
        "ep": draw.choice([each for each in divisors if each <= max(model_named(model).experts, 1)]),
        "dp_attention": dp_attention,
        "cp": 1 if dp_attention or draw.random() < 0.6 else draw.choice(divisors),
    }


def random_workload(draw):
    input_tokens = draw.choice([1, 2, 100, 1024, 5000, 20_000, 100_000])
    return {
        "input_tokens": input_tokens,
        "output_tokens": draw.choice([1, 2, 17, 256, 4000]),
        "cached_tokens": draw.choice([0, 0, input_tokens // 2, input_tokens]),
        "concurrency": draw.choice([1, 2, 3, 9, 64, 500, 100_000]),
    }


def random_points(seed, deployments, workloads=1):
    draw, points = random.Random(seed), []
    for _ in range(deployments):
        model = draw.choice(MODELS)
        deployment = random_sharding(draw, model) | {
            "model": model,
            "hardware": draw.choice(DEVICES),
            "engine": draw.choice(("ideal", *ENGINES)),
            "weight_dtype": draw.choice(["bf16", "fp8", "int4"]),
            "kv_dtype": draw.choice(["bf16", "fp8"]),
            "max_num_batched_tokens": draw.choice([512, 8192]),
            "mode": draw.choice(["closed", "static", "offline"]),
        }
        points += [deployment | random_workload(draw) for _ in range(workloads)]
    return points


def swept(points):
    return api.sweep(pl.DataFrame(points, infer_schema_length=None)).frame.to_dicts()


def answered(points):
    """Each point that fits, with its row of a sweep. Most must, or a property would hold of nothing."""
    pairs = [(point, row) for point, row in zip(points, swept(points), strict=True) if row["error"] is None]
    assert len(pairs) > len(points) / 2
    return pairs
