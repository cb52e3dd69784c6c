"""The options of one replica under a steady load."""

from typing import Annotated, Any

from tokenroof.cost.economics import OWNED
from tokenroof.cost.engines import ENGINES
from tokenroof.devices.prices import PRICE_BASES
from tokenroof.scenario.options.base import Options, Text, option
from tokenroof.scenario.parsers import (
    ATTENTION,
    GRID,
    MOST_DEVICES,
    MOST_DRAFT_TOKENS,
    MOST_REQUESTS,
    MOST_TOKENS,
    OVERRIDES,
    PORTION,
    SHARE,
    SWITCH,
    TECHNOLOGIES,
    TEXT,
    WATTS,
    amount,
    choice,
    count,
)

_ENGINE_ALIASES = {
    "tensorrt-llm": "trtllm",
    "trt-llm": "trtllm",
    "llamacpp": "llama.cpp",
    "llama-cpp": "llama.cpp",
}
_SPECULATIONS = ("draft", "mtp", "ngram", "none")
_SPECULATION_ALIASES = {"draft-model": "draft", "draft_model": "draft", "n-gram": "ngram"}
_DIFFUSIONS = ("uncached", "prefix-cache", "dual-cache", "none")
_API_TOKENS = ("input", "cached", "output")
Devices = count(1, MOST_DEVICES)


class ModelOptions(Options):
    model: Text = option(None, "A catalog name, a hub id, a config.json or a checkpoint folder.")
    weight_dtype: Text = option(None, "bf16, fp8, int8, int4, mxfp4, nvfp4, q4_k_m... Default: the config's.")
    set: Annotated[dict[str, Any], OVERRIDES] = option(
        {},
        'PATH=VALUE, such as hardware.memory.hbm.bandwidth="6 TB/s" or model.hidden_size=6144. Repeatable.',
    )


class DecodingOptions(Options):
    attention: Annotated[str | None, ATTENTION] = option(
        None, "window:N, topk:N, block-topk:N, unfused, cascade or ttt-e2e. Default: full, the model's own."
    )
    speculation: Annotated[str | None, choice("speculation", _SPECULATIONS, _SPECULATION_ALIASES)] = option(
        None, "What drafts tokens: draft (a smaller model), mtp (a head), ngram or none."
    )
    draft_model: Text = option(None, "The smaller model that drafts.")
    draft_tokens: Annotated[int | None, count(1, MOST_DRAFT_TOKENS)] = option(
        None, "Tokens drafted in a round. Default: 4, or 2 for mtp."
    )
    acceptance: Annotated[float | None, PORTION] = option(
        None, "The chance that a drafted token is accepted. Default: assumed, by the method."
    )
    diffusion: Annotated[str | None, choice("diffusion", _DIFFUSIONS)] = option(
        None, "uncached, prefix-cache, dual-cache or none. Default: uncached for a diffusion model."
    )
    unmasked_tokens: Annotated[float | None, amount(65_536, 0.01)] = option(
        None, "Mean tokens that a diffusion step unmasks. Default: 1."
    )
    diffusion_block_tokens: Annotated[int | None, count(1, 65_536)] = option(
        None, "Tokens in a block of diffusion. Default: 32."
    )
    image_tokens: Annotated[int | None, count(0, MOST_TOKENS)] = option(
        None, "Prompt tokens that come from images, which pass the vision encoder."
    )
    images: Annotated[int | None, count(1, 100_000)] = option(
        None, "The images that those make up. Default: 1."
    )


class DeploymentOptions(DecodingOptions, ModelOptions):
    hardware: Text = option(None, "A catalog name or a FILE.toml.")
    with_: Annotated[list[str], TECHNOLOGIES] = option(
        [],
        "TECHNOLOGY[:KEY=VALUE,...], such as hbf:stacks=2: hbf, pnm, pim, stacked-3d, low-latency-fabric, "
        "sram, host-memory, in-storage or systolic. Repeatable.",
    )
    engine: Annotated[str, choice("engine", ENGINES, _ENGINE_ALIASES)] = option(
        "vllm", ", ".join(ENGINES) + "."
    )
    engine_version: Text = option(None, "Default: the newest that has measurements.")
    tp: Annotated[int | None, Devices] = option(
        None, "Devices in a pipeline stage. Default: the smallest that fits."
    )
    pp: Annotated[int | None, Devices] = option(None, "Pipeline stages. Default: 1, unless no tp fits.")
    ep: Annotated[int, Devices] = option(1, "Groups of the tp devices that the experts are spread over.")
    dp_attention: Annotated[bool, SWITCH] = option(False, "Give each device its own sequences.")
    cp: Annotated[int, Devices] = option(1, "Shards of the KV cache by position, within the tp devices.")
    kv_dtype: Text = option(None, "bf16, fp8... Default: the checkpoint's.")
    max_num_seqs: Annotated[int | None, count(1, MOST_REQUESTS)] = option(
        None,
        "Most sequences in a batch, which is for each rank under --dp-attention. Default: the engine's, "
        "raised to the concurrency.",
    )
    max_num_batched_tokens: Annotated[int | None, count(1, MOST_TOKENS)] = option(
        None, "Most tokens in a step, likewise for each rank. Default: the engine's."
    )
    max_model_len: Annotated[int | None, count(2, 2 * MOST_TOKENS)] = option(
        None,
        "Longest context that must fit. Default: input plus output; simulate and plan reject what passes the "
        "model's own limit.",
    )
    gpu_memory_utilization: Annotated[float | None, SHARE] = option(
        None, "Share of device memory that the engine may use. Default: the engine's."
    )
    kv_tokens: Annotated[int | None, count(1, 10**12)] = option(None, "The replica's KV capacity, if known.")


class LengthOptions(Options):
    input_tokens: Annotated[int, count(0, MOST_TOKENS)] = option(1024, "Mean prompt length.")
    output_tokens: Annotated[int, count(1, MOST_TOKENS)] = option(1024, "Mean output length.")
    concurrency: Annotated[int | None, count(1, MOST_REQUESTS)] = option(
        None, "Requests in flight. Default: 1; offline, the engine's batch limit."
    )


class RunOptions(Options):
    cached_tokens: Annotated[int, count(0, MOST_TOKENS)] = option(
        0, "Prompt tokens whose KV is already cached."
    )
    mode: Annotated[str, choice("mode", ("closed", "static", "offline"))] = option(
        "closed", "closed (a fixed number in flight), static (one batch) or offline (an endless queue)."
    )
    power_cap_w: Annotated[float | None, WATTS] = option(
        None, "A limit on each device's power, below its TDP."
    )
    profile: Text = option(None, "A file that `tokenroof calibrate` wrote.")


class PriceOptions(Options):
    price_basis: Annotated[str, choice("price basis", (*PRICE_BASES, OWNED))] = option(
        "on-demand", "Rental (on-demand or committed), or owned."
    )
    usd_per_device_hour: Annotated[float | None, amount(1e6)] = option(None, "Your own rental price.")
    purchase_usd: Annotated[float | None, amount(1e9)] = option(None, "What one owned device cost.")
    host_usd: Annotated[float, amount(1e9, 0)] = option(0.0, "An owned device's share of host and network.")
    lifetime_years: Annotated[float, amount(30, 0.1)] = option(5.0, "Spreads capital and embodied carbon.")
    usd_per_kwh: Annotated[float, amount(10, 0)] = option(0.1, "Electricity for owned devices.")
    host_power_w: Annotated[float | None, WATTS] = option(None, "A device's share of host and network power.")
    pue: Annotated[float, amount(5, 1)] = option(1.56, "Facility power over that of its computers.")
    utilization: Annotated[float, SHARE] = option(1.0, "Share of paid hours that serve traffic.")
    region: Annotated[str, TEXT] = option("world", "The grid: a country, or a code such as FR or US-CA.")
    gco2e_per_kwh: Annotated[float | None, amount(3000, 0)] = option(None, "Your own grid intensity.")
    api_usd_per_million_input_tokens: Annotated[float | None, amount(1e5, 0)] = option(
        None, "An API's price, to find the utilization at which serving beats it."
    )
    api_usd_per_million_output_tokens: Annotated[float | None, amount(1e5, 0)] = option(None, "Likewise.")
    api_usd_per_million_cached_tokens: Annotated[float | None, amount(1e5, 0)] = option(
        None, "The API's price for prompt tokens that hit its cache. A cached workload needs it."
    )

    @property
    def has_api_price(self) -> bool:
        return any(getattr(self, f"api_usd_per_million_{kind}_tokens") is not None for kind in _API_TOKENS)


class GridOptions(Options):
    points: Text = option(None, "A table of points, in place of the first argument.")
    vary: Annotated[dict[str, list[Any]], GRID] = option(
        {}, "COLUMN=A,B,C: any option or --set path. Repeatable."
    )
