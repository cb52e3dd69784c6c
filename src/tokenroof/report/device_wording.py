"""The sentences and table rows of `hardware`, which its terminal report and its page share."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tokenroof.base.units import format_bytes, format_seconds, format_si
from tokenroof.deploy.device_facts import DeviceCatalog, DeviceFacts, FabricFacts, TierFacts
from tokenroof.report.layout import Rows
from tokenroof.report.numbers import UNKNOWN, counted, dollars, duration, number, share

CATALOG_NOTE = (
    "Memory is the fastest tier, compute is dense bf16, the ridge is in FLOPs a byte, and prices are "
    "on demand. `tokenroof hardware NAME` gives the rest, with sources."
)
_OFFLOADS = {
    "in_network": "switches reduce and multicast",
    "sram_landing": "packets land in SRAM",
    "overlap": "collectives overlap matmuls",
}


class Roof(NamedTuple):
    name: str
    bandwidth: float
    peak: float


def roofs(device: DeviceFacts) -> Iterator[Roof]:
    """The processor's on each tier, and that of any logic beside a tier."""
    for tier in device.memory:
        yield Roof(tier.tier, tier.delivered_bandwidth_bytes_per_s, device.compute_flops_per_s["bf16"])
        if tier.own_compute_flops_per_s:
            yield Roof(f"logic in {tier.tier}", tier.bandwidth_bytes_per_s, tier.own_compute_flops_per_s)


def headline(device: DeviceFacts) -> str:
    name = " with ".join(filter(None, [device.name, " and ".join(device.technologies)]))
    return ": ".join(filter(None, [name, device.description]))


def ridge_rows(device: DeviceFacts) -> Rows:
    """Several tiers leave no room for more than their ridges."""
    batch = ["Critical batch"] * (len(device.memory) == 1)
    rows = [
        (
            dtype,
            format_si(rate, "FLOP/s"),
            *(number(tier.ridge_flops_per_byte[dtype], "FLOP/B") for tier in device.memory),
            *(number(device.memory[0].critical_batch[dtype]) for _ in batch),
        )
        for dtype, rate in device.compute_flops_per_s.items()
    ]
    return [("Compute", "Dense peak", *(f"Ridge on {tier.tier}" for tier in device.memory), *batch), *rows]


def figures(device: DeviceFacts) -> dict[str, list[str]]:
    watts = {"TDP": device.tdp_w, "idle": device.idle_power_w}
    if device.thermal_limit_w:
        watts["thermal limit"] = device.thermal_limit_w
    rents = [f"{dollars(usd)} an hour {basis}" for basis, usd in device.usd_per_hour.items()]
    added = f", with {dollars(device.added_usd)} assumed for the technologies" * bool(device.added_usd)
    side = device.systolic_array_side
    return {
        **({"Array": [f"systolic, {side} x {side}"]} if side else {}),
        "Memory": list(map(_tier, device.memory)),
        "Fabric": list(map(_fabric, device.fabric)) or ["none"],
        "Power": [", ".join(f"{name} {number(value, 'W')}" for name, value in watts.items())],
        "Rent": [", ".join(rents) or UNKNOWN],
        "Purchase": [dollars(device.purchase_usd) + added],
        "Embodied": [number(device.embodied_kgco2e, "kgCO2e")],
    }


def principles(device: DeviceFacts) -> dict[str, str]:
    card = device.scorecard
    precision = f"{card.fastest_dtype} at {number(card.fastest_dtype_speedup)} times the bf16 rate"
    prefetch, page, on_chip = card.prefetch_needed_bytes, card.largest_page_bytes, card.on_chip_memory_bytes
    tokens = counted(card.on_chip_kv_tokens or 0, "token")
    return {
        "Low precision": precision if card.fastest_dtype_speedup > 1 else "nothing is faster than bf16",
        "Asynchronous transfers": f"hiding read latency takes a buffer of {format_bytes(prefetch)}"
        if prefetch
        else f"{UNKNOWN}: no tier states a latency",
        "Tensor-aware transfers": f"gathers must fill pages of {format_bytes(page)}"
        if page
        else f"{UNKNOWN}: no tier states a page size",
        "On-chip memory": f"{format_bytes(on_chip)}, the KV of {tokens}" if on_chip else UNKNOWN,
        "Memory bandwidth": f"ridge {number(card.ridge_flops_per_byte, 'FLOP/B')}, critical batch "
        f"{number(card.critical_batch)}; {duration(card.memory_read_ms)} to read the main memory",
        "Scale-out": f"{number(card.flops_per_link_byte)} FLOPs a link byte, TP limit {number(card.tp_limit)}"
        if card.tp_limit
        else "no fabric",
        "Communication hardware": ", ".join(_OFFLOADS[each] for each in card.communication_offloads)
        or "none is stated",
    }


def reference_note(device: DeviceFacts) -> str:
    card = device.scorecard
    return (
        f"Rates are bf16. KV and the TP limit are for {card.reference_model}, with a dense FFN "
        f"{card.reference_ffn_width:,} wide and {card.reference_kv_bytes_per_token:,.0f} bytes a token."
    )


def paths_by_source(device: DeviceFacts) -> dict[str, list[str]]:
    by_source = defaultdict(list)
    for path, source in device.sources.items():
        by_source[source].append(path)
    return by_source


def catalog_rows(catalog: DeviceCatalog) -> Rows:
    rows = [
        (
            device.name,
            format_bytes(device.memory[0].capacity_bytes),
            format_si(device.memory[0].bandwidth_bytes_per_s, "B/s"),
            number(device.compute_flops_per_s["bf16"] / 1e12),
            number(device.memory[0].ridge_flops_per_byte["bf16"]),
            number(device.tdp_w, "W"),
            dollars(device.usd_per_hour.get("on-demand")),
        )
        for device in catalog.hardware
    ]
    return [("Device", "Memory", "Bandwidth", "TFLOP/s", "Ridge", "TDP", "An hour"), *rows]


def _tier(tier: TierFacts) -> str:
    bandwidth, delivered = tier.bandwidth_bytes_per_s, tier.delivered_bandwidth_bytes_per_s
    parts = [
        f"{tier.tier}: {format_bytes(tier.capacity_bytes)} at {format_si(bandwidth, 'B/s')}",
        delivered < bandwidth and f"{format_si(delivered, 'B/s')} to the processor",
        tier.stacks and counted(tier.stacks, "stack"),
        tier.latency_us and f"{format_seconds(tier.latency_us / 1e6)} latency",
        tier.page_bytes and f"pages of {format_bytes(tier.page_bytes)}",
        tier.prefetch_buffer_bytes and f"a prefetch buffer of {format_bytes(tier.prefetch_buffer_bytes)}",
        tier.endurance_writes and f"endures {counted(tier.endurance_writes, 'write')}",
        tier.own_compute_flops_per_s and f"its own {format_si(tier.own_compute_flops_per_s, 'FLOP/s')}",
        tier.shard_bytes and f"shards of {format_bytes(tier.shard_bytes)}",
        tier.holds and f"holds {', '.join(tier.holds)}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _fabric(fabric: FabricFacts) -> str:
    size = f" of {fabric.devices:,}" if fabric.devices else ""
    parts = [
        f"{fabric.level}: {fabric.topology}{size}",
        f"{format_si(fabric.bandwidth_bytes_per_s, 'B/s')} each way",
        f"{format_seconds(fabric.latency_us / 1e6)} a hop",
        fabric.in_network and "in-network reduction",
        fabric.sram_landing_share
        and f"SRAM landing saves {share(fabric.sram_landing_share)} of software time",
        fabric.overlap_share and f"{share(fabric.overlap_share)} overlap",
        fabric.timeout_us is not None and f"a time-out of {format_seconds(fabric.timeout_us / 1e6)}",
    ]
    return ", ".join(str(part) for part in parts if part)
