"""How far to trust an estimate: an 80% interval, wider for whatever has no measurements."""

import math
from collections.abc import Collection, Mapping

from tokenroof.cost.deployment import Deployment

COVERAGE = 0.8
# Each pair runs from the milder novelty to the greater one, which implies it.
NOVELTIES = (("model", "architecture"), ("device", "family"))


def names_of(deployment: Deployment) -> dict[str, str]:
    """The deployment's name for each kind of novelty."""
    model, device = deployment.model, deployment.device
    as_sold = None if device.modified else device.catalog_name
    return {
        "model": f"{model.family} of {model.parameters / 1e9:.1f}B",
        "architecture": model.family,
        "device": f"{deployment.engine.name} on {as_sold}",
        "family": str(device.family),
    }


def structure_of(deployment: Deployment) -> str:
    return "experts" if deployment.model.experts else "dense"


def novelties(names: Mapping[str, str], measured: Mapping[str, Collection[str]]) -> tuple[str, ...]:
    """The greater one of each pair that applies."""
    unseen = ([kind for kind in pair if names[kind] not in measured[kind]] for pair in NOVELTIES)
    return tuple(kinds[-1] for kinds in unseen if kinds)


def half_width(band: Mapping[str, float], structure: str, unseen: Collection[str]) -> float:
    """As a natural logarithm. Each novelty adds an independent error."""
    return math.hypot(band[structure], *(band[kind] for kind in unseen))
