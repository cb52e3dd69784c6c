"""Technologies that add a tier of memory."""

from dataclasses import replace
from functools import partial
from typing import Any

from tokenroof.base.errors import InputError
from tokenroof.base.specs import Arguments, Parameter
from tokenroof.base.units import format_bytes, parse_count_between
from tokenroof.devices.device import HBM_JOULES_PER_BYTE, Device, Tier
from tokenroof.devices.schema import parse_endurance, parse_holdings, parse_latency, parse_page
from tokenroof.devices.technologies.technology import (
    BANDWIDTH,
    PATTERSON,
    RATE,
    SIZE,
    AddedCosts,
    Technology,
    with_tier,
)

IDLE_SHARE = 0.1
_INSTINFER = "InstInfer, arXiv 2409.04992, quoted second-hand"
_HOW_MANY = partial(parse_count_between, least=0, most=1024)

# Assumed: dollars and kilograms of CO2e for a gigabyte.
_HBM, _HBF, _DDR, _SSD = (15, 0.8), (2, 0.05), (5, 0.15), (0.2, 0.03)
_HBF_WATTS_PER_STACK, _DDR_WATTS_PER_MODULE, _WATTS_PER_DRIVE = 80, 12, 50


def tier_costs(capacity: float, per_gigabyte: tuple[float, float], watts: float) -> AddedCosts:
    usd, kilograms = per_gigabyte
    return AddedCosts(usd * capacity / 1e9, watts, kilograms * capacity / 1e9)


def parse_holds(text: str) -> tuple[str, ...] | None:
    return None if text.lower() == "none" else parse_holdings(text)


def with_added_tier(device: Device, name: str, count: int, unit: Arguments, **figures: Any) -> Device:
    """Adds a tier of this many units, each with the capacity and the bandwidth that `unit` gives."""
    if not (count and unit["capacity"]):
        return device
    bandwidth = count * unit["bandwidth"]
    tier = Tier(
        name,
        count * unit["capacity"],
        bandwidth,
        unit.get("latency", 0.0),
        unit["holds"],
        page=unit.get("page"),
        endurance=unit.get("endurance"),
        energy=(1 - IDLE_SHARE) * unit["power"] / bandwidth,
        added=True,
        **figures,
    )
    return with_tier(device, tier)


def _replaced_share(device: Device, flash: Arguments) -> float:
    """Of the main memory."""
    if not flash["replace"]:
        return 0.0
    main = device.main_memory
    if main.stacks is None:
        raise InputError(
            f"the stacks of {device.name} are not known; add --set hardware.memory.{main.name}.stacks=6, say."
        )
    if flash["replace"] >= main.stacks:
        raise InputError(
            f"live KV needs one of the {main.stacks} {main.name} stacks; replace at most {main.stacks - 1}."
        )
    return float(flash["replace"] / main.stacks)


def _hbf_costs(device: Device, flash: Arguments) -> AddedCosts:
    added = tier_costs(flash["stacks"] * flash["capacity"], _HBF, flash["stacks"] * _HBF_WATTS_PER_STACK)
    saved = tier_costs(_replaced_share(device, flash) * device.main_memory.capacity, _HBM, 0.0)
    return AddedCosts(*(more - less for more, less in zip(added, saved, strict=True)))


def _hbf(device: Device, flash: Arguments) -> Device:
    if (kept := 1 - _replaced_share(device, flash)) < 1:
        main = device.main_memory
        fewer = replace(
            main,
            capacity=main.capacity * kept,
            bandwidth=main.bandwidth * kept,
            link=main.link and main.link * kept,
            compute=main.compute and main.compute * kept,
            energy=main.energy or HBM_JOULES_PER_BYTE,
            stacks=(main.stacks or 0) - flash["replace"],
        )
        device = with_tier(device, fewer, replacing=main)
    stacks = flash["stacks"]
    if stacks and (wanted := 2 * flash["bandwidth"] * flash["latency"]) > flash["prefetch_buffer"]:
        warning = (
            f"hbf's prefetch_buffer holds its bandwidth back; all of it needs {format_bytes(wanted)} a stack."
        )
        device = replace(device, warnings=(*device.warnings, warning))
    return with_added_tier(
        device, "hbf", stacks, flash, prefetch_buffer=stacks * flash["prefetch_buffer"], stacks=stacks
    )


HBF = Technology(
    "hbf",
    "High Bandwidth Flash",
    {
        "stacks": Parameter(_HOW_MANY, "2"),
        "replace": Parameter(_HOW_MANY, "0"),
        "capacity": Parameter(SIZE, "512 GB", PATTERSON),
        "bandwidth": Parameter(BANDWIDTH, "1638 GB/s", PATTERSON),
        "latency": Parameter(parse_latency, "20 us"),
        "page": Parameter(parse_page, "4096 B", PATTERSON),
        "prefetch_buffer": Parameter(SIZE, "64 MiB"),
        "endurance": Parameter(parse_endurance, "3000"),
        "holds": Parameter(parse_holds, None),
    },
    _hbf_costs,
    _hbf,
    IDLE_SHARE,
    added_tier="hbf",
)


def _host_memory(device: Device, host: Arguments) -> Device:
    return with_added_tier(
        device, "host", host["modules"], host, link=host["link"], compute=host["compute"] or None
    )


HOST_MEMORY = Technology(
    "host-memory",
    "the host's DRAM",
    {
        "modules": Parameter(_HOW_MANY, "8"),
        "capacity": Parameter(SIZE, "64 GB", PATTERSON),
        "bandwidth": Parameter(BANDWIDTH, "51 GB/s", PATTERSON),
        "link": Parameter(BANDWIDTH, "64 GB/s", "PCIe 5.0 x16, in one direction"),
        "latency": Parameter(parse_latency, "10 us"),
        "compute": Parameter(partial(RATE, allow_zero=True), "4 TFLOP/s"),
        "holds": Parameter(parse_holds, None),
    },
    lambda _, host: tier_costs(
        host["modules"] * host["capacity"], _DDR, host["modules"] * _DDR_WATTS_PER_MODULE
    ),
    _host_memory,
    IDLE_SHARE,
    added_tier="host",
)


def _in_storage(device: Device, ssd: Arguments) -> Device:
    drives = ssd["drives"]
    return with_added_tier(
        device, "ssd", drives, ssd, link=drives * ssd["link"], compute=drives * ssd["compute"] or None
    )


IN_STORAGE = Technology(
    "in-storage",
    "attention in SSDs",
    {
        "drives": Parameter(_HOW_MANY, "1"),
        "capacity": Parameter(SIZE, "4096 GB", PATTERSON),
        "bandwidth": Parameter(BANDWIDTH, "11.2 GB/s", _INSTINFER),
        "link": Parameter(BANDWIDTH, "4 GB/s", PATTERSON),
        "latency": Parameter(parse_latency, "50 us"),
        "page": Parameter(parse_page, "4096 B", PATTERSON),
        "endurance": Parameter(parse_endurance, None),
        "compute": Parameter(partial(RATE, allow_zero=True), "200 GFLOP/s"),
        "holds": Parameter(parse_holds, "kv", _INSTINFER),
    },
    lambda _, ssd: tier_costs(ssd["drives"] * ssd["capacity"], _SSD, ssd["drives"] * _WATTS_PER_DRIVE),
    _in_storage,
    IDLE_SHARE,
    added_tier="ssd",
)

TECHNOLOGIES = (HBF, HOST_MEMORY, IN_STORAGE)
