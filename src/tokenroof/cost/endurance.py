"""How long a memory tier that wears out, such as flash, would last if it held the KV cache."""

from tokenroof.base.errors import InputError
from tokenroof.base.units import format_seconds, format_si
from tokenroof.cost.deployment import Deployment
from tokenroof.cost.economics import HOURS_PER_YEAR
from tokenroof.cost.footprint import stage_footprints
from tokenroof.cost.parallelism import Sharding


def check_endurance(deployment: Deployment, lifetime_years: float) -> None:
    """Refuses a tier that the KV cache would wear out within the device's lifetime.

    A busy device takes tokens as fast as it can multiply them, and writes the KV of each. Sharding divides
    both alike.
    """
    model, device = deployment.model, deployment.device
    for tier in device.tiers:
        if tier.endurance is None or not {"kv", "activations"} & {*(tier.holds or ())}:
            continue
        (footprint,) = stage_footprints(model, Sharding(), deployment.kv_dtype)
        per_token = sum(footprint.kv_per_token.values()) + footprint.state
        if "activations" in (tier.holds or ()):
            per_token += len(model.layers) * model.width * model.dtype.bytes
        rate = per_token * device.compute["bf16"] / (2 * model.active_parameters)
        if (
            seconds := tier.capacity * tier.endurance / max(rate, 1.0)
        ) < lifetime_years * HOURS_PER_YEAR * 3600:
            raise InputError(
                f"{tier.name} cannot hold live KV: a busy {model.name} writes {format_si(rate, 'B/s')}, "
                f"so its endurance of {tier.endurance:,.0f} writes gives a lifetime of "
                f"{format_seconds(seconds)}, short of {lifetime_years:g} years; let it hold weights, experts "
                "or a corpus (--cached-tokens)."
            )
