"""Which memory tier holds which class of bytes."""

from collections.abc import Mapping

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.base.errors import InputError
from tokenroof.devices.device import Device, TensorClass, Tier

# Bytes by class and then by tier.
Placement = Mapping[TensorClass, Mapping[Tier, Values]]
_EXPERT_READ = 1e6  # bytes in a small shard of an expert, whose read waits for a tier's latency
_REWRITTEN = ("kv", "activations")  # with every token, which would wear flash out


def homes(device: Device, holding: TensorClass) -> list[Tier]:
    """The tiers that a class may use, in order: those whose `holds` names it, then those with no `holds`."""
    named = [tier for tier in device.tiers if holding in (tier.holds or ())]
    if not named and holding == "experts":
        tiers = homes(device, "weights")
        return sorted(
            tiers,
            key=lambda tier: (tier.holds is None, tier.latency + _EXPERT_READ / tier.delivered_bandwidth),
        )
    lasting = (tier for tier in device.tiers if tier.endurance is None or holding not in _REWRITTEN)
    tiers = named + [tier for tier in lasting if tier.holds is None]
    if tiers and not named and holding == "activations":
        return [device.main_memory]
    if not named and holding == "corpus":
        return list(dict.fromkeys([*homes(device, "kv"), *tiers]))
    if not tiers and holding == "activations":
        return homes(device, "kv")
    if not tiers:
        raise InputError(f"no memory tier of {device.name} may hold {holding}; add it to a tier's `holds`.")
    return tiers


def holds_corpus(device: Device) -> bool:
    """Whether some tier can take precomputed KV and not live KV, so that it pays to keep them apart."""
    return not set(homes(device, "corpus")) <= set(homes(device, "kv"))


def has_spilled(placement: Placement) -> Values:
    """Whether any class has overflowed into a tier slower than its activations'. Flash is there for that."""
    (main, *_), spilled = placement["activations"], False
    for tiers in placement.values():
        for tier in list(tiers)[1:]:
            slower = tier.delivered_bandwidth < main.delivered_bandwidth and tier.endurance is None
            spilled = spilled | ((tiers[tier] > 0) & slower)
    return spilled


def room_for(
    wanted: TensorClass, device: Device, room: Mapping[Tier, float], sizes: Mapping[TensorClass, float]
) -> float:
    """The most that fits beside the classes of `sizes`; below zero, the bytes by which they overflow."""
    its_tiers = homes(device, wanted)
    orders = {holding: sorted(homes(device, holding), key=its_tiers.__contains__) for holding in sizes}
    free = dict(room)
    _fill(free, sizes, orders)
    overflow = sum(min(size, 0.0) for size in free.values())
    return float(overflow or sum(free[tier] for tier in its_tiers))


def place(device: Device, room: Mapping[Tier, float], sizes: Mapping[TensorClass, Values]) -> Placement:
    """Each class, in the order of `sizes`, takes what is left of its first tier and spills to the next."""
    return _fill(dict(room), sizes, {holding: homes(device, holding) for holding in sizes})


def _fill(
    free: dict[Tier, Values], sizes: Mapping[TensorClass, Values], orders: Mapping[TensorClass, list[Tier]]
) -> Placement:
    placement: dict[TensorClass, dict[Tier, Values]] = {holding: {} for holding in sizes}
    # A class with fewer tiers to choose from goes first, or one with a choice could crowd it out.
    for holding in sorted(sizes, key=lambda holding: len(orders[holding])):
        left = sizes[holding]
        for tier in orders[holding]:
            taken = left if tier is orders[holding][-1] else np.clip(free[tier], 0.0, left)
            placement[holding][tier] = taken
            free[tier] = free[tier] - taken
            left = left - taken
    return placement
