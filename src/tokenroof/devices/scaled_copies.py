"""Copies of a device with scaled compute, memory or links. The price and power do not change."""

from dataclasses import replace

from tokenroof.devices.device import Device, Fabric, Tier


def scaled(
    device: Device,
    *,
    compute: float = 1.0,
    bandwidth: float = 1.0,
    capacity: float = 1.0,
    link_bandwidth: float = 1.0,
    link_latency: float = 1.0,
) -> Device:
    def memory(tier: Tier) -> Tier:
        return replace(
            tier,
            capacity=tier.capacity * capacity,
            bandwidth=tier.bandwidth * bandwidth,
            link=tier.link and tier.link * bandwidth,
            prefetch_buffer=tier.prefetch_buffer and tier.prefetch_buffer * bandwidth,
            compute=tier.compute and tier.compute * compute,
        )

    def links(fabric: Fabric | None) -> Fabric | None:
        return fabric and replace(
            fabric, bandwidth=fabric.bandwidth * link_bandwidth, latency=fabric.latency * link_latency
        )

    return replace(
        device,
        compute={arithmetic: rate * compute for arithmetic, rate in device.compute.items()},
        tiers=tuple(map(memory, device.tiers)),
        scale_up=links(device.scale_up),
        scale_out=links(device.scale_out),
    )


def share_of(device: Device, compute: float, bandwidth: float) -> Device:
    """Returns the part of a device that one of two concurrent jobs gets. Link speed follows the compute."""
    return scaled(device, compute=compute, bandwidth=bandwidth, link_bandwidth=compute)
