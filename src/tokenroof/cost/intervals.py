"""The 80% prediction interval of an estimate. It is wider for whatever has no measurements."""

import math
from collections.abc import Collection, Mapping

from tokenroof.cost.deployment import Deployment

COVERAGE = 0.8
# What may be unmeasured. In each pair, the second kind is the more serious and implies the first.
UNMEASURED_KINDS = (("model", "architecture"), ("device", "family"))


def names_of(deployment: Deployment) -> dict[str, str]:
    """The deployment's model, architecture, device and family, as the list of measured ones names them."""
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


def unmeasured_kinds(names: Mapping[str, str], measured: Mapping[str, Collection[str]]) -> tuple[str, ...]:
    """The more serious kind of each pair that has no measurements."""
    unmeasured = ([kind for kind in pair if names[kind] not in measured[kind]] for pair in UNMEASURED_KINDS)
    return tuple(kinds[-1] for kinds in unmeasured if kinds)


def half_width(errors: Mapping[str, float], structure: str, unmeasured: Collection[str]) -> float:
    """Half the interval's width, as a natural logarithm. Each unmeasured kind adds an independent error."""
    return math.hypot(errors[structure], *(errors[kind] for kind in unmeasured))
