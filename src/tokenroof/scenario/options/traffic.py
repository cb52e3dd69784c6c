"""The options of traffic, and of the fleets that serve it."""

from typing import Annotated, Any

from tokenroof.scenario.options.base import Options, Text, option
from tokenroof.scenario.parsers import (
    ASSIGNMENTS,
    LIST,
    MOST_REPLICAS,
    MOST_REQUESTS,
    MOST_TOKENS,
    SETTINGS,
    SHARE,
    SWITCH,
    TABLES,
    TEXT,
    amount,
    choice,
    count,
)
from tokenroof.workloads.presets import PRESETS
from tokenroof.workloads.routers import ROUTERS

OBJECTIVES = ("cost", "devices", "energy", "carbon", "traffic")


class TrafficOptions(Options):
    trace: Text = option(
        None, "A file of requests: arrival_s, input_tokens, output_tokens, or a known format."
    )
    time_unit: Text = option(None, "s, ms, us or ns, where the trace leaves it open.")
    trace_block_tokens: Annotated[int | None, count(1, MOST_TOKENS)] = option(
        None, "Tokens that each of the trace's hash ids stands for, where it leaves that open."
    )
    start_s: Annotated[float | None, amount(1e9, 0)] = option(None, "Leave out the trace before this time.")
    end_s: Annotated[float | None, amount(1e9)] = option(None, "Leave out the trace from this time.")
    rate_scale: Annotated[float | None, amount(1e9)] = option(None, "Play the trace this many times as fast.")
    workload: Annotated[str | None, choice("workload", PRESETS)] = option(
        None, f"Defaults for lengths and burstiness: {', '.join(PRESETS)}."
    )
    rate: Annotated[float | None, amount(1e7)] = option(None, "Requests a second.")
    burstiness: Annotated[float, amount(100, 0)] = option(
        1.0, "The gaps' standard deviation over their mean: 1 is Poisson, 0 is even."
    )
    requests: Annotated[int | None, count(1, MOST_REQUESTS)] = option(
        None, "Default: until the fleet is steady, the whole trace, or ten for each in flight."
    )
    lengths: Annotated[str, TEXT] = option(
        "fixed", "How lengths vary about their means: fixed, uniform, wide, exponential or lognormal."
    )
    prefix_tokens: Annotated[int, count(0, MOST_TOKENS)] = option(0, "Length of a prefix that prompts share.")
    prefixes: Annotated[int, count(1, MOST_REQUESTS)] = option(1, "How many such prefixes there are.")
    seed: Annotated[int, count(0, 10**12)] = option(0, "The same seed gives the same run.")
    ttft_ms: Annotated[float | None, amount(1e9)] = option(None, "The limit on time to the first token.")
    tpot_ms: Annotated[float | None, amount(1e9)] = option(None, "The limit on time for each later token.")


class ClusterOptions(Options):
    replicas: Annotated[int, count(1, MOST_REPLICAS)] = option(
        1, "Copies of the deployment. With prefill replicas, these only decode."
    )
    router: Annotated[str, choice("router", ROUTERS)] = option("least-load", ", ".join(ROUTERS) + ".")
    prefix_caching: Annotated[bool, SWITCH] = option(True, "Keep prompts' blocks for later requests.")
    spill_to: Text = option(None, "A memory tier that holds evicted prefixes, and nothing else.")
    prefill_replicas: Annotated[int, count(0, MOST_REPLICAS)] = option(
        0, "Replicas that only prefill, and send the cache on."
    )
    prefill: Annotated[dict[str, Any], SETTINGS] = option(
        {}, "OPTION=VALUE: how the prefill replicas differ, such as hardware=b200 or tp=2. Repeatable."
    )
    mixed_replicas: Annotated[int, count(0, MOST_REPLICAS)] = option(
        0, "Replicas that do both phases, for prompts that would queue at the prefill replicas."
    )
    prefill_share: Annotated[float | None, SHARE] = option(
        None, "Run both phases side by side on each device, with this share of its compute for prefill."
    )


class FleetOptions(Options):
    """Given in a scenario file or from Python, since each pool is a table."""

    fleet: Annotated[list[dict[str, Any]], TABLES] = option([], "Pools that each serve some sizes of prompt.")
    size_edges: Annotated[list[Annotated[int, count(1, MOST_TOKENS)]], LIST] = option(
        [], "The longest prompt of each size but the last."
    )


class PlanOptions(Options):
    objective: Annotated[str, choice("objective", OBJECTIVES)] = option(
        "cost", "cost, devices, energy, carbon, or traffic for the most that a budget serves."
    )
    percentile: Annotated[float, amount(99.9, 1)] = option(90.0, "Of requests that must meet each limit.")
    max_devices: Annotated[int | None, count(1, 10**6)] = option(None, "The most devices in the fleet.")
    max_usd_per_hour: Annotated[float | None, amount(1e9)] = option(None, "The most that the fleet may cost.")
    max_kw: Annotated[float | None, amount(1e7)] = option(
        None, "The most power to provision, at TDP or the cap."
    )
    available: Annotated[dict[str, Annotated[int, count(0, 10**6)]], ASSIGNMENTS] = option(
        {}, "DEVICE=COUNT: how many can be had. Repeatable."
    )
    price: Annotated[dict[str, Annotated[float, amount(1e6)]], ASSIGNMENTS] = option(
        {}, "DEVICE=USD: your own rent for an hour of it. Repeatable."
    )
    disaggregation: Annotated[bool, SWITCH] = option(True, "Also try separate prefill and decode pools.")
    mixed_fleet: Annotated[bool, SWITCH] = option(True, "Also try several kinds of device, routed by size.")
    low_priority_share: Annotated[float | None, SHARE] = option(
        None, "Find how many more replicas fit the power budget if this share may be slowed first."
    )
