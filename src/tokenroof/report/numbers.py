"""Numbers as people read them. None is "unknown"."""

import math

from tokenroof.base.units import format_seconds

UNKNOWN = "unknown"


def number(value: float | None, unit: str = "") -> str:
    """At least three significant digits, and all of those before the point."""
    if value is None:
        return UNKNOWN
    if not value or not 1e-5 <= abs(value) < 1e15:
        return f"{value:.3g} {unit}".rstrip()
    decimals = max(0, 2 - int(f"{value:.2e}".partition("e")[2]))
    return f"{value:,.{decimals}f} {unit}".rstrip()


def duration(milliseconds: float | None) -> str:
    return UNKNOWN if milliseconds is None else format_seconds(milliseconds / 1e3)


def dollars(usd: float | None) -> str:
    if usd is None:
        return UNKNOWN
    return f"${usd:,.2f}" if 1 <= usd < 1000 else f"${number(usd)}"


def hourly(usd: float | None) -> str:
    return "" if usd is None else f"{dollars(usd)} per hour"


def token_price(usd_per_million: float | None, kind: str = "output") -> str:
    return f"price {UNKNOWN}" if usd_per_million is None else f"{dollars(usd_per_million)}/1M {kind} tokens"


def scientific(value: float) -> str:
    """As --budget takes it."""
    return f"{value:.3g}".replace("e+", "e")


def times(ratio: float | None) -> str:
    return f"{number(ratio)}x" if ratio else ""


def share(part: float, whole: float = 1.0) -> str:
    return "<1%" if 0 < part / whole < 0.005 else f"{part / whole:.0%}"


def counted(count: float, noun: str) -> str:
    """A mean count keeps a decimal while it is small."""
    text = f"{count:,.0f}" if count >= 10 else f"{count:.1f}".removesuffix(".0")
    return f"{text} {noun}" if text == "1" else f"{text} {noun}s"


def parameter_count(parameters: int) -> str:
    power = min(int(math.log10(max(float(f"{parameters:.3g}"), 1))) // 3, 3)
    return number(parameters / 1000**power) + ("", "K", "M", "B")[power] if power else str(parameters)
