"""Serving engines: their defaults, their policies and their age. Speeds are in `constants.toml`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np

from tokenroof.devices.device import Device

GIB = 2**30


@dataclass(frozen=True, slots=True)
class Reserves:
    """Memory that an engine takes for itself, in bytes per device. The defaults are vLLM 0.19's on H100."""

    driver: float = 0.46 * GIB  # what the device reports, less what a process can have
    runtime: float = 0.25 * GIB
    communication: float = 1.85 * GIB  # once there is more than one device in a stage
    per_logit: float = 14.6  # the sampler's copies of each logit
    activations: bool = True
    rotary_table: bool = True


@dataclass(frozen=True, slots=True)
class BatchLimits:
    tokens: int  # in one step
    sequences: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Engine:
    name: str
    version: str | None = None  # by default, the newest that has measurements
    age_years: float = 0.0  # since that newest version
    releases: Mapping[str, str] = field(default_factory=dict)  # the month in which each version came out
    limits: Mapping[float, BatchLimits]  # defaults, by the least device memory that each applies to
    memory_utilization: float = 0.9
    kv_block_tokens: int = 16
    reserves: Reserves = Reserves()
    scheduler: str = "vllm"  # its name in serving/core/schedulers.py
    reserves_output: bool = False  # admits a request only when its whole output has room
    quantizes_kv: bool = False  # its usual fp8 and fp4 checkpoints come with an fp8 cache
    # Hardware families on which its attention kernel groups a KV head's queries only in steps of pure decode.
    ungrouped_beside_prefill: tuple[str, ...] = ()
    pads_tiles: bool = True  # multiplies whole tensor-core tiles even for a few rows
    warnings: tuple[str, ...] = ()

    def default_limits(self, device: Device) -> BatchLimits:
        capacity = max(tier.capacity * (tier.endurance is None) for tier in device.rated.tiers)
        return self.limits[max(least for least in self.limits if least <= capacity)]


_VLLM_LIMITS = {
    0.0: BatchLimits(2048, 256),
    70.0 * GIB: BatchLimits(8192, 1024),
    160.0 * GIB: BatchLimits(16384, 1024),
}
_VLLM_COUNTS_GRAPHS_FROM = (0, 21, 0)
_VLLM_GRAPH_BYTES = 1.0 * GIB

ENGINES = {
    engine.name: engine
    for engine in (
        Engine(
            name="vllm",
            version="0.19.0",
            releases={
                "0.2": "2023-09",
                "0.4": "2024-03",
                "0.5": "2024-06",
                "0.6": "2024-09",
                "0.6.6": "2024-12",
                "0.7": "2025-01",
                "0.8": "2025-03",
                "0.9": "2025-05",
                "0.10": "2025-07",
                "0.10.2": "2025-09",
                "0.11": "2025-10",
                "0.12": "2025-12",
                "0.15": "2026-01",
                "0.19": "2026-04",
            },
            limits=_VLLM_LIMITS,
            ungrouped_beside_prefill=(
                "ampere",
                "ada",
                "geforce",
                "blackwell-rtx",
            ),  # where it runs FlashAttention-2
        ),
        Engine(
            name="sglang",
            version="0.5.12",
            releases={
                "0.2": "2024-07",
                "0.3": "2024-09",
                "0.4": "2024-12",
                "0.5": "2025-08",
                "0.5.5": "2025-11",
                "0.5.9": "2026-02",
                "0.5.12": "2026-05",
            },
            limits={
                0.0: BatchLimits(2048, 2048),
                20.0 * GIB: BatchLimits(4096, 2048),
                60.0 * GIB: BatchLimits(8192, 2048),
                160.0 * GIB: BatchLimits(16384, 2048),
            },
            kv_block_tokens=1,
            reserves=Reserves(per_logit=4),
        ),
        Engine(
            name="trtllm",
            version="1.3.0",
            releases={
                "0.9": "2024-04",
                "0.11": "2024-07",
                "0.17": "2025-01",
                "0.21": "2025-06",
                "1.0": "2025-07",  # from here on, midway through the release candidates
                "1.1": "2025-09",
                "1.2": "2025-12",
                "1.3": "2026-04",
            },
            limits={0.0: BatchLimits(8192, 2048)},
            memory_utilization=0.95,
            kv_block_tokens=32,
            reserves=Reserves(per_logit=4),
            reserves_output=True,
            quantizes_kv=True,
        ),
        Engine(
            name="llama.cpp",
            limits={0.0: BatchLimits(512, 4)},
            memory_utilization=1.0,
            kv_block_tokens=1,
            reserves=Reserves(communication=0, per_logit=4, rotary_table=False),
            pads_tiles=False,
            reserves_output=True,
        ),
        Engine(
            name="ideal",
            limits={least: replace(limits, sequences=2**31) for least, limits in _VLLM_LIMITS.items()},
            memory_utilization=1.0,
            kv_block_tokens=1,
            reserves=Reserves(0, 0, 0, 0, activations=False, rotary_table=False),
        ),
    )
}


def engine_at(name: str, version: str | None) -> Engine:
    engine = ENGINES[name]
    if version is None or engine.version is None:
        return replace(engine, version=version or engine.version)
    number, stamp = (
        _version_number(version),
        re.search(r"(?<!\d)(20\d\d)(0[1-9]|1[0-2])[0-3]\d(?!\d)", version),
    )
    if not (number or stamp):
        warning = (
            f"{name} version {version!r} has no release number or build date; taken as {engine.version}."
        )
        return replace(engine, warnings=(warning,))

    newest = _version_number(engine.version)
    assert newest
    released = _year(f"{stamp[1]}-{stamp[2]}") if stamp else _release_year(engine, number or newest)
    warnings = []
    if not stamp and number and number[:2] > newest[:2]:
        warnings.append(
            f"{name} {version} is newer than any measured; taken to be as fast as {engine.version}."
        )
    if name == "vllm" and number and number >= _VLLM_COUNTS_GRAPHS_FROM:
        runtime = engine.reserves.runtime + _VLLM_GRAPH_BYTES
        engine = replace(engine, reserves=replace(engine.reserves, runtime=runtime))
    age = max(0.0, _release_year(engine, newest) - released)
    return replace(engine, version=version, age_years=age, warnings=tuple(warnings))


def _version_number(version: str) -> tuple[int, int, int] | None:
    """Image tags also name ROCm, CUDA and Ubuntu, whose numbers are far above any engine's."""
    found = re.search(r"(?<![\d.a-uw-z])([0-3])\.(\d{1,3})(?:\.(\d{1,3}))?", version.lower())
    return (int(found[1]), int(found[2]), int(found[3] or 0)) if found else None


def _release_year(engine: Engine, number: tuple[int, int, int]) -> float:
    """The release date in years. It is interpolated between the listed releases."""

    def rank(number: tuple[int, int, int] | None) -> float:
        assert number
        return number[0] * 1000 + number[1] + number[2] / 20

    ranks = [rank(_version_number(version)) for version in engine.releases]
    return float(np.interp(rank(number), ranks, [_year(month) for month in engine.releases.values()]))


def _year(month: str) -> float:
    day = date.fromisoformat(f"{month}-01")
    return day.year + (day.month - 1) / 12
