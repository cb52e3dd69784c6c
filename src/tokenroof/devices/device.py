"""An accelerator, in bytes, seconds, FLOPs and watts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

# A corpus is KV that was computed beforehand and is only read.
TensorClass = Literal["weights", "experts", "kv", "activations", "corpus"]
Topology = Literal["switch", "mesh", "ring", "torus-2d", "torus-3d", "tree", "dragonfly", "pcie"]

# An HBM4 stack's 40 W at 1,638 GB/s (Ma and Patterson, arXiv 2601.05047).
HBM_JOULES_PER_BYTE = 40 / 1638e9
_LEAST_MAIN_MEMORY = 8e9


@dataclass(frozen=True, slots=True)
class Tier:
    name: str
    capacity: float
    bandwidth: float
    latency: float = 0.0  # before the first byte of an operator's reads arrives
    holds: tuple[TensorClass, ...] | None = None  # None leaves placement to tokenroof
    link: float | None = None  # bandwidth to the processor, where that is less than the tier's own
    page: float | None = None  # the least bytes in a read
    prefetch_buffer: float | None = None  # hides the latency of reads that are known ahead
    endurance: float | None = None  # times that all of it can be written
    energy: float | None = None  # joules a byte, in the memory itself
    energy_saving: float | None = None  # divides that of a whole read by the processor
    compute: float | None = None  # FLOP/s of its own logic, in any format
    compute_energy_saving: float | None = None  # and that of a read by this logic
    shard: float | None = None  # bytes that each unit of that logic can reach
    stacks: int | None = field(default=None, compare=False)
    added: bool = False  # by a technology, so that its power is on top of the TDP

    @property
    def delivered_bandwidth(self) -> float:
        """What the processor gets. A buffer is filled and drained by halves, each once in a latency."""
        buffered = self.prefetch_buffer and self.latency and self.prefetch_buffer / (2 * self.latency)
        return min(self.bandwidth, self.link or math.inf, buffered or math.inf)

    @property
    def is_plain(self) -> bool:
        """Whether a read's time and energy follow from its bandwidth and latency alone."""
        return (self.page, self.energy, self.energy_saving, self.compute) == (None,) * 4


@dataclass(frozen=True, slots=True)
class Fabric:
    bandwidth: float  # of one device, in one direction, over all its links
    latency: float  # of one hop
    topology: Topology = "switch"
    size: int | None = None  # devices in one domain; None is unlimited
    in_network: bool = False  # the switches reduce and multicast
    sram_landing: float = 0.0  # share of a collective's software time saved, as packets bypass DRAM
    timeout: float | None = None  # the longest wait for a straggler
    overlap: float = 0.0  # share of an all-reduce that can be sent while its matmul still runs


@dataclass(frozen=True, eq=False, kw_only=True)
class Device:
    name: str
    description: str = ""
    family: str | None = None  # whose achieved efficiencies it shares
    compute: Mapping[str, float]  # dense FLOP/s by arithmetic; always has bf16
    systolic_array: int | None = None  # its side, where matrices are multiplied in one
    tiers: tuple[Tier, ...]  # fastest first
    on_chip_memory: float | None = None  # caches and scratchpads, which placement leaves alone
    scale_up: Fabric | None = None
    scale_out: Fabric | None = None
    tdp: float | None = None
    idle_power: float | None = None
    rental: Mapping[str, float] = field(default_factory=dict)  # USD an hour, by a key of PRICE_BASES
    purchase_usd: float | None = None
    embodied_kgco2e: float | None = None
    catalog_name: str | None = None  # the catalog entry that it is or derives from
    modified: bool = False  # whether a figure that bears on speed differs from that entry's
    sources: Mapping[str, str] = field(default_factory=dict)  # by dotted path
    assumed: tuple[str, ...] = ()  # dotted paths of the figures that have no source
    warnings: tuple[str, ...] = ()

    technologies: tuple[str, ...] = ()
    unchanged: "Device | None" = None  # before them
    added_usd: float = 0.0
    added_idle_power: float = 0.0
    thermal_limit: float | None = None  # watts of the processor, where that is below its TDP

    @property
    def rated(self) -> "Device":
        """The device that prices, power shares and engines' defaults are known for."""
        return self.unchanged or self

    @property
    def domain(self) -> float:
        """Devices that the scale-up fabric joins."""
        return (self.scale_up.size or math.inf) if self.scale_up else 1

    def ridge(self, tier: Tier, arithmetic: str = "bf16") -> float:
        """FLOPs a byte, above which an operator that reads the tier is limited by compute."""
        return self.compute[arithmetic] / tier.delivered_bandwidth

    def rate(self, arithmetic: str) -> float:
        """A format that the device cannot multiply is unpacked to 16 bits."""
        return self.compute.get(arithmetic, self.compute["bf16"])

    @property
    def main_memory(self) -> Tier:
        """An engine works in this tier: not in a small on-chip one, in flash, or in one that is added."""
        writable = [tier for tier in self.tiers if tier.endurance is None and not tier.added] or self.tiers
        tiers = [tier for tier in writable if tier.holds is None] or writable
        largest = max(tiers, key=lambda tier: tier.capacity)
        return next((tier for tier in tiers if tier.capacity >= _LEAST_MAIN_MEMORY), largest)


def fastest_first(*tiers: Tier) -> tuple[Tier, ...]:
    return tuple(sorted(tiers, key=lambda tier: -tier.delivered_bandwidth))
