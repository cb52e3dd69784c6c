"""Reads llama-bench's tests as points. Each test runs one sequence to its end."""

import re

from tokenroof.calibration.bench_record import BenchRow, Record, recorded

TEXT_FIELDS = ("gpu_info", "cpu_info", "model_filename", "model_type", "type_k", "type_v", "split_mode")
NUMBER_FIELDS = ("n_prompt", "n_gen", "n_depth", "avg_ns", "model_size", "model_n_params")

_FLOATS = {"f32": "fp32", "f16": "fp16"}
_QUANTISATION = re.compile(r"\b(?:b?f|mxfp|[it]?q)(\d{1,2})\w*")
_K_QUANT_SIZES = {" - small": "_s", " - medium": "_m", " - large": "_l"}
# Scales, and tensors kept in a wider type, add up to this many bits per weight to a format's own bits.
_MOST_EXTRA_BITS = 3


def llama_bench_row(record: Record) -> BenchRow:
    warnings: list[str] = []
    batch_limits = [size for name in ("n_batch", "n_ubatch") if (size := record.count(name))]
    build = record.count("build_number")
    return recorded(
        source="llama-bench",
        model=record.text("model_filename"),
        **_devices(record, warnings),
        engine="llama.cpp",
        engine_version=f"b{build}" if build else None,
        weight_dtype=_weight_dtype(record, warnings),
        kv_dtype=_kv_dtype(record, warnings),
        max_num_batched_tokens=min(batch_limits, default=None),
        mode="static",
        concurrency=1,
        **_test(record),
        stat="mean",
        warnings=warnings,
    )


def _test(record: Record) -> BenchRow:
    """The timer starts after `n_depth` tokens are cached, and covers the prompt and `n_gen` decode steps."""
    prompt, steps, depth = (record.count(name) or 0 for name in ("n_prompt", "n_gen", "n_depth"))
    if not prompt and not steps:
        raise record.error("n_prompt and n_gen are both missing or 0")
    ms = record.positive("avg_ns") / 1e6
    lengths = recorded(input_tokens=depth + max(prompt, 1), cached_tokens=depth or None)
    if not steps:
        return lengths | {"output_tokens": 1, "measured_ttft_ms": ms}
    if prompt:
        tokens = steps + 1  # the prefill step produces the first token
        timing: BenchRow = {"measured_e2e_ms": ms}
    else:
        tokens = steps
        timing = {"measured_tpot_ms": ms / steps}
    return lengths | {"output_tokens": tokens, **timing, "measured_output_tok_s": tokens / ms * 1e3}


def _devices(record: Record, warnings: list[str]) -> BenchRow:
    layers = None if str(record.get("n_gpu_layers")).startswith("-") else record.count("n_gpu_layers")
    listed = record.text("gpu_info")
    if not listed or layers == 0:
        return {"hardware": record.text("cpu_info")}
    if record.count("n_cpu_moe") or record.get("no_kv_offload") not in (None, False, "0"):
        warnings.append("Experts or the KV cache stayed in host memory, which slows the run.")
    if layers is not None and layers < 99:
        warnings.append(f"At most {layers} layers ran on the GPU; any others ran on the CPU, far slower.")
    # gpu_info lists every device that was visible, used or not.
    names = re.split(r"(?:, |/)(?![^(]*\))", listed)
    shares = str(record.get("tensor_split") or "").split("/")
    used = [name for name, share in zip(names, shares, strict=False) if share.strip("0.")] or names
    split = record.text("split_mode") or "layer"
    if split == "none":
        used = [names[min(record.count("main_gpu") or 0, len(names) - 1)]]
    elif len(names) > 1 and (chosen := record.text("devices")) not in (None, "auto"):
        warnings.append(f"Only {str(chosen)[:40]} of {listed[:200]} ran; give --hardware and --pp.")
        return {}
    if len(set(used)) > 1:
        warnings.append(f"The model was spread over different devices ({listed[:200]}); give --hardware.")
    return {
        "hardware": used[0] if len(set(used)) == 1 else None,
        "tp": 1 if split == "layer" else len(used),
        "pp": len(used) if split == "layer" else 1,
    }


def _weight_dtype(record: Record, warnings: list[str]) -> str | None:
    """Returns the format that the label names, if the size of the file agrees with it."""
    label = (record.text("model_type") or "").lower()
    for words, suffix in _K_QUANT_SIZES.items():
        label = label.replace(words, suffix)
    bits = 8 * record.positive("model_size") / record.positive("model_n_params")
    if label.startswith("gpt-oss") and bits < 6:
        warnings.append(
            f"The weights average {bits:.1f} bits and are taken as mxfp4: "
            "a gpt-oss label names only the format outside the experts."
        )
        return "mxfp4"
    named = _QUANTISATION.search(label)
    if named and -0.5 <= bits - int(named[1]) <= _MOST_EXTRA_BITS:
        return _FLOATS.get(named[0], named[0])
    warnings.append(f"The weights average {bits:.1f} bits, unlike {label[:60]!r}; give --weight-dtype.")
    return None


def _kv_dtype(record: Record, warnings: list[str]) -> str | None:
    keys, values = record.text("type_k"), record.text("type_v")
    if keys != values:
        warnings.append(f"Keys were cached as {keys} and values as {values}; give the nearest --kv-dtype.")
        return None
    return keys and _FLOATS.get(keys, keys)
