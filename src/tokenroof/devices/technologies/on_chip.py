"""Technologies that change the processor's own die."""

from dataclasses import replace
from functools import partial

from tokenroof.base.specs import Arguments, Parameter
from tokenroof.devices.device import Device
from tokenroof.devices.schema import parse_array_side
from tokenroof.devices.technologies.memories import IDLE_SHARE, parse_holds, tier_costs, with_added_tier
from tokenroof.devices.technologies.technology import BANDWIDTH, MULTIPLE, SIZE, AddedCosts, Technology

# These are assumed: dollars and kilograms of CO2e per gigabyte, and watts per gigabyte.
_SRAM = (5000, 30)
_SRAM_WATTS_PER_GB = 150


def _sram(device: Device, sram: Arguments) -> Device:
    return with_added_tier(device, "sram", 1, sram, energy_saving=sram["energy_saving"])


SRAM = Technology(
    "sram",
    "more memory on the chip",
    {
        "capacity": Parameter(partial(SIZE, allow_zero=True), "230 MB", "Groq's LPU, quoted second-hand"),
        "bandwidth": Parameter(BANDWIDTH, "80 TB/s", "Groq's LPU, quoted second-hand"),
        "energy_saving": Parameter(MULTIPLE, "18", "Jouppi et al. 2021, quoted second-hand: 14 pJ, not 250"),
        "holds": Parameter(parse_holds, None),
    },
    lambda _, sram: tier_costs(sram["capacity"], _SRAM, sram["capacity"] / 1e9 * _SRAM_WATTS_PER_GB),
    _sram,
    IDLE_SHARE,
    added_tier="sram",
)


SYSTOLIC = Technology(
    "systolic",
    "a systolic array",
    {"size": Parameter(parse_array_side, "128", "Fleetwood 2025, quoted second-hand")},
    lambda _device, _array: AddedCosts(0, 0, 0),
    lambda device, array: (
        device
        if array["size"] == (device.systolic_array or 1)
        else replace(device, systolic_array=array["size"])
    ),
)

TECHNOLOGIES = (SRAM, SYSTOLIC)
