"""From a scenario's names and defaults to the deployments that could answer it."""

from tokenroof.deploying.choosing import (
    RAISED_UTILIZATIONS,
    Candidate,
    candidates,
    first_where,
    pinned,
    smallest_for,
)
from tokenroof.deploying.deployments import assumes_fp8_cache, deployment_of, keeps_prefix_apart
from tokenroof.deploying.library import Library
from tokenroof.deploying.sites import added_to_price, site_of

__all__ = [
    "RAISED_UTILIZATIONS",
    "Candidate",
    "Library",
    "added_to_price",
    "assumes_fp8_cache",
    "candidates",
    "deployment_of",
    "first_where",
    "keeps_prefix_apart",
    "pinned",
    "site_of",
    "smallest_for",
]
