"""The resources of a device that `whatif` scales up and down."""

from collections.abc import Iterator
from dataclasses import replace

from tokenroof.devices.device import Device
from tokenroof.devices.scaled_copies import scaled

LATENCIES = ("link_latency", "read_latency")  # of which less is better

_UNIT_SIZES = {"TFLOP/s": 1e12, "GB/s": 1e9, "GB": 1e9, "MB": 1e6, "us": 1e-6}
# The keys that each resource multiplies, with their units.
_TIER_KEYS = {
    "compute": {"compute": "TFLOP/s"},
    "bandwidth": {"bandwidth": "GB/s", "link": "GB/s", "prefetch_buffer": "MB"},
    "capacity": {"capacity": "GB"},
    "read_latency": {"latency": "us"},
}
_FABRIC_KEYS = {"link_bandwidth": {"bandwidth": "GB/s"}, "link_latency": {"latency": "us"}}


def resources_of(device: Device) -> list[str]:
    waits = any(tier.latency for tier in device.tiers)
    return ["compute", "bandwidth", "capacity", "link_bandwidth", "link_latency", *["read_latency"] * waits]


def rescaled(device: Device, resource: str, factor: float) -> Device:
    """The device with this many times the resource, technologies included, at the same price."""
    if resource != "read_latency":
        return scaled(device, **{resource: factor})
    return replace(device, tiers=tuple(replace(tier, latency=tier.latency * factor) for tier in device.tiers))


def figures_of(device: Device, resource: str) -> dict[str, str]:
    """The figures that make up the resource, as `set` spells them."""
    return {
        f"hardware.{path}": f"{value / _UNIT_SIZES[unit]:.6g} {unit}"
        for path, value, unit in _figures(device, resource)
        if value
    }


def _figures(device: Device, resource: str) -> Iterator[tuple[str, float | None, str]]:
    if resource == "compute":
        yield from ((f"compute.{name}", rate, "TFLOP/s") for name, rate in device.compute.items())
    for tier in device.tiers:
        for key, unit in _TIER_KEYS.get(resource, {}).items():
            yield f"memory.{tier.name}.{key}", getattr(tier, key), unit
    for level in ("scale_up", "scale_out"):
        for key, unit in _FABRIC_KEYS.get(resource, {}).items():
            yield f"fabric.{level}.{key}", getattr(getattr(device, level), key, None), unit
