"""Sending a KV cache from a prefill replica to a decode replica."""

from tokenroof.base.errors import InputError
from tokenroof.cost.deployment import Deployment

# Splitwise (Patel et al. 2024) sends each layer as it is computed. That leaves about 5 ms of a transfer
# exposed at 400 Gb/s and 8 ms at 200 Gb/s, which these two figures reproduce.
SETUP_S = 2e-3
TRAILING_BYTES = 150_000_000


def can_transfer(deployment: Deployment) -> bool:
    return bool(deployment.device.scale_out or deployment.device.scale_up)


def transfer_bandwidth(deployment: Deployment) -> float:
    """The bandwidth of one device. Pools share a scale-up domain only if nothing else can join them."""
    device = deployment.device
    if (fabric := device.scale_out or device.scale_up) is None:
        raise InputError(f"{device.name} has no fabric to send a cache over; give it a fabric.scale_out.")
    return float(fabric.bandwidth * deployment.efficiency.link_share)
