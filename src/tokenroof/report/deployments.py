"""What the reports of deployments share: memory, settings and remedies."""

import shlex
from collections.abc import Sequence
from typing import Protocol

from tokenroof.base.units import format_bytes
from tokenroof.deploy.remedies import Remedy
from tokenroof.deploy.summary import MemoryUse, ReplicaSettings, Settings, TierUse
from tokenroof.report.layout import Lines, labelled, table
from tokenroof.report.numbers import UNKNOWN, counted, number, share
from tokenroof.scenario.parsers import spelt

NO_REMEDY = "no change of one or two options makes it fit; try a smaller model or a shorter context"


class Sharded(Protocol):
    @property
    def tp(self) -> int: ...
    @property
    def pp(self) -> int: ...
    @property
    def ep(self) -> int: ...
    @property
    def dp_attention(self) -> bool: ...


def sharding_parts(replica: Sharded) -> list[str]:
    """tp, and whichever other kinds of sharding are in use."""
    counts = {"pp": replica.pp, "ep": replica.ep, "cp": getattr(replica, "cp", 1)}
    used = [f"{name} {count}" for name, count in counts.items() if count > 1]
    return [f"tp {replica.tp}", *used, *["dp-attention"] * replica.dp_attention]


def decoding_parts(settings: ReplicaSettings) -> list[str]:
    """Whichever of attention and decoding is not the plain kind."""
    attention = [] if settings.attention == "full" else [f"{settings.attention} attention"]
    return attention if settings.decoding == "plain" else [*attention, settings.decoding]


def hardware_of(settings: ReplicaSettings) -> str:
    added = " and ".join(settings.technologies)
    return f"{settings.hardware} with {added}" if added else settings.hardware


def subject(settings: Settings) -> str:
    return f"{settings.model} on {settings.devices:,} x {hardware_of(settings)}"


def memory_parts(memory: MemoryUse) -> dict[str, int]:
    capacity, room = memory.capacity_bytes_per_device, memory.kv_bytes_per_device
    used = min(memory.kv_used_bytes_per_device, room)
    parts = {
        "weights": memory.weights_bytes_per_device,
        "KV in use": used,
        "KV free": room - used,
        "working": memory.activation_bytes_per_device + memory.runtime_bytes_per_device,
    }
    if room and (rest := capacity - sum(parts.values())) > capacity / 1000:
        parts["not used"] = rest
    return parts


def memory_lines(memory: MemoryUse, width: int) -> Lines:
    capacity = memory.capacity_bytes_per_device
    holds = f"all KV holds {counted(memory.kv_tokens, 'token')}, {counted(memory.max_concurrency, 'request')}"
    notes = {"KV free": holds, "working": "activations and runtime", "not used": "left alone by the engine"}
    rows = [
        (f"  {name}", format_bytes(size), share(size, capacity), notes.get(name, ""))
        for name, size in memory_parts(memory).items()
        if memory.kv_bytes_per_device or size
    ]
    yield from table([("Memory a device", format_bytes(capacity), "", ""), *rows], "<>><")
    yield from labelled("Tiers", *several_tiers(memory.placement), width=width)


def tier_texts(placement: Sequence[TierUse]) -> list[str]:
    return [
        f"{tier.tier} ({format_bytes(tier.capacity_bytes)}): "
        + (", ".join(f"{name} {format_bytes(size)}" for name, size in tier.held_bytes.items()) or "empty")
        for tier in placement
    ]


def several_tiers(placement: Sequence[TierUse]) -> list[str]:
    """One tier has no placement to speak of."""
    return tier_texts(placement) if len(placement) > 1 else []


def settings_lines(settings: Settings, width: int) -> Lines:
    parts = [
        f"{settings.engine} {settings.engine_version or ''}".rstrip(),
        *sharding_parts(settings),
        f"{settings.weight_dtype} weights",
        f"{settings.kv_dtype} KV",
        *decoding_parts(settings),
    ]
    limits = (
        f"max-num-batched-tokens {settings.max_num_batched_tokens}, "
        f"gpu-memory-utilization {settings.gpu_memory_utilization:g}"
    )
    return labelled("Settings", ", ".join(filter(None, parts)), limits, width=width)


def remedy_lines(remedies: Sequence[Remedy], width: int) -> Lines:
    if not remedies:
        return labelled("Remedy", NO_REMEDY, width=width)
    return labelled("Remedies", "any one of these makes it fit:", *map(as_flag, remedies), width=width)


def as_flag(remedy: Remedy) -> str:
    changes = {**remedy.also, remedy.option: remedy.value}
    return " ".join(
        spelt(option) if value is True else f"{spelt(option)} {shlex.quote(str(value))}"
        for option, value in changes.items()
    )


def carbon_texts(
    whole: float | None, operational: float | None, note: str, embodied: float | None = None
) -> list[str]:
    """From grams for a million output tokens. The embodied part is named if it is given."""
    unit = "gCO2e a million output tokens"
    if operational is None:
        return [UNKNOWN]
    if whole is None:
        return [f"{number(operational, unit)} to run; embodied {UNKNOWN}", note]
    return [number(whole, unit) + f", {number(embodied)} of them embodied" * (embodied is not None), note]


def lengths_text(input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> str:
    cached = f" ({cached_tokens:,} cached)" if cached_tokens else ""
    return f"{counted(input_tokens, 'token')} in{cached} and {output_tokens:,} out"
