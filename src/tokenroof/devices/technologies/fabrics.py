"""Technologies that change the network between devices."""

from dataclasses import replace

from tokenroof.base.specs import Arguments, Parameter
from tokenroof.base.units import parse_switch
from tokenroof.devices.device import Device, Fabric
from tokenroof.devices.schema import parse_domain_size, parse_latency, parse_share_or_zero, parse_topology
from tokenroof.devices.technologies.technology import BANDWIDTH, AddedCosts, Technology

_LIMINAL = "LIMINAL, arXiv 2507.14397, quoted second-hand"
_OF_BOTH_LEVELS = ("in_network", "sram_landing", "timeout", "overlap")
_OF_SCALE_UP = ("latency", "topology", "size", "bandwidth")


def _low_latency(device: Device, fabric: Arguments) -> Device:
    both = {key: fabric[key] for key in _OF_BOTH_LEVELS}
    within = both | {key: fabric[key] for key in _OF_SCALE_UP if fabric[key] is not None}
    # A mesh has a link for each peer and PCIe cards share a host, so neither can simply grow.
    if fabric["size"] and device.scale_up and device.scale_up.topology in ("mesh", "pcie"):
        within.setdefault("topology", "switch")
    scale_up = device.scale_up or (fabric["bandwidth"] and Fabric(fabric["bandwidth"], fabric["latency"]))
    changed = replace(
        device,
        scale_up=scale_up and replace(scale_up, **within),
        scale_out=device.scale_out and replace(device.scale_out, **both, latency=fabric["scale_out_latency"]),
    )
    return device if (changed.scale_up, changed.scale_out) == (device.scale_up, device.scale_out) else changed


LOW_LATENCY_FABRIC = Technology(
    "low-latency-fabric",
    "a network built for small messages",
    {
        "latency": Parameter(parse_latency, "200 ns", _LIMINAL),
        "scale_out_latency": Parameter(parse_latency, "1.5 us", _LIMINAL),
        "topology": Parameter(
            lambda text: parse_topology("torus-3d" if text.lower() == "torus" else text), None
        ),
        "size": Parameter(parse_domain_size, None),
        "bandwidth": Parameter(BANDWIDTH, None),
        "in_network": Parameter(parse_switch, "true"),
        "sram_landing": Parameter(parse_share_or_zero, "50%"),
        "timeout": Parameter(parse_latency, None),
        "overlap": Parameter(parse_share_or_zero, "70%"),
    },
    lambda _device, _fabric: AddedCosts(usd=1500, power=30, kgco2e=5),
    _low_latency,
)

TECHNOLOGIES = (LOW_LATENCY_FABRIC,)
