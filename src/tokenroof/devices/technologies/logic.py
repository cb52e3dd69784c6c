"""Technologies that move compute closer to memory."""

from dataclasses import replace
from functools import partial

from tokenroof.base.errors import InputError
from tokenroof.base.specs import Arguments, Parameter
from tokenroof.base.units import parse_between, parse_share
from tokenroof.devices.device import Device
from tokenroof.devices.schema import parse_choice
from tokenroof.devices.technologies.technology import (
    MULTIPLE,
    PATTERSON,
    RATE,
    SIZE,
    WATTS,
    AddedCosts,
    Technology,
    tier_named,
    with_tier,
)

# These are assumptions, like every price and carbon footprint in this package.
_JOULES_PER_FLOP = 0.7e-12
_LOGIC_KGCO2E_PER_GB = 0.1
_STACKING_COSTS = {"base-die": AddedCosts(3000, 0, 10), "custom": AddedCosts(8000, 0, 25)}
_STACKING_GAINS = {"base-die": 1.0, "custom": 3.0}


def _own_compute(device: Device, logic: Arguments) -> float:
    bandwidth = tier_named(device, logic["tier"]).bandwidth * logic["bandwidth_gain"]
    return float(logic["compute"] or logic["flops_per_byte"] * bandwidth)


def _near_memory(device: Device, logic: Arguments) -> Device:
    tier = tier_named(device, logic["tier"])
    if logic["bandwidth_gain"] == 1 and tier.delivered_bandwidth == tier.bandwidth:
        if (logic["energy_saving"] or 1) > 1:
            raise InputError(
                "with no bandwidth_gain nothing runs in the memory; raise that, or drop energy_saving."
            )
        return device
    if tier.compute:
        raise InputError(f"{tier.name} has logic of its own already; name another with tier=NAME.")
    changed = replace(
        tier,
        bandwidth=tier.bandwidth * logic["bandwidth_gain"],
        link=tier.link or tier.bandwidth,
        compute=_own_compute(device, logic),
        shard=logic["shard"],
        compute_energy_saving=max(
            logic["energy_saving"] or logic["bandwidth_gain"], tier.energy_saving or 1.0
        ),
    )
    return with_tier(device, changed, replacing=tier)


def _logic_in_memory(
    name: str, summary: str, gain: str, shard: str, flops_per_byte: str, usd_per_gb: float
) -> Technology:
    """The published gain is in bandwidth per watt, so by default the memory's power does not change."""

    def costs(device: Device, logic: Arguments) -> AddedCosts:
        # The logic is priced by the memory that it serves, and flash is far denser than DRAM.
        gigabytes = min(tier_named(device, logic["tier"]).capacity, device.main_memory.capacity) / 1e9
        watts = _own_compute(device, logic) * _JOULES_PER_FLOP
        return AddedCosts(usd_per_gb * gigabytes, watts, _LOGIC_KGCO2E_PER_GB * gigabytes)

    parameters = {
        "bandwidth_gain": Parameter(MULTIPLE, gain, PATTERSON),
        "energy_saving": Parameter(MULTIPLE, None),
        "shard": Parameter(SIZE, shard, PATTERSON),
        "flops_per_byte": Parameter(partial(parse_between, least=0.01, most=10_000), flops_per_byte),
        "compute": Parameter(RATE, None),
        "tier": Parameter(str.lower, None),
    }
    return Technology(name, summary, parameters, costs, _near_memory)


PNM = _logic_in_memory(
    "pnm", "processing near memory", gain="3", shard="16 GB", flops_per_byte="8", usd_per_gb=30
)
PIM = _logic_in_memory(
    "pim", "processing in memory", gain="7", shard="32 MB", flops_per_byte="2", usd_per_gb=40
)


def _thermal_limit(text: str) -> tuple[float, float]:
    """Returns a share of the TDP and a number of watts. The one that was not given is zero."""
    return (0.0, WATTS(text, allow_zero=False)) if text[-1:].isalpha() else (parse_share(text), 0.0)


def _stacked(device: Device, stack: Arguments) -> Device:
    main, gain = device.main_memory, stack["bandwidth_gain"] or _STACKING_GAINS[stack["kind"]]
    if (gain, stack["energy_saving"]) != (1, 1):
        closer = replace(
            main,
            bandwidth=main.bandwidth * gain,
            link=main.link and main.link * gain,
            energy_saving=stack["energy_saving"] * (main.energy_saving or 1.0),
        )
        device = with_tier(device, closer, replacing=main)
    share, watts = stack["thermal_limit"]
    if (tdp := device.rated.tdp) is None:
        unlimited = f"{device.name} has no known TDP, so stacked-3d's thermal limit is not applied."
        return device if share == 1 else replace(device, warnings=(*device.warnings, unlimited))
    limit = watts or share * tdp
    return replace(device, thermal_limit=limit) if limit < tdp else device


STACKED_3D = Technology(
    "stacked-3d",
    "memory stacked on logic",
    {
        "kind": Parameter(partial(parse_choice, "kind", tuple(_STACKING_GAINS)), "base-die"),
        "bandwidth_gain": Parameter(MULTIPLE, None),
        "energy_saving": Parameter(MULTIPLE, "2.5", PATTERSON),
        "thermal_limit": Parameter(_thermal_limit, "70%"),
    },
    lambda _, stack: _STACKING_COSTS[stack["kind"]],
    _stacked,
)

TECHNOLOGIES = (STACKED_3D, PNM, PIM)
