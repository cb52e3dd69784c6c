"""The short name of what limits a replica, a step or an operator, for a headline or a cell."""

from tokenroof.report.estimates import LIMITS


def limit_name(key: str | None) -> str:
    return LIMITS.get(key or "", str(key)).partition(":")[0]
