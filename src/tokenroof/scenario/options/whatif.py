"""The options of `whatif`."""

from typing import Annotated

from tokenroof.scenario.options.base import Options, option
from tokenroof.scenario.parsers import SWITCH, amount

# The command also takes these options of other groups, besides those of `estimate`.
WHATIF_EXTRAS = ("vary", "ttft_ms", "tpot_ms", "objective", "max_devices", "max_usd_per_hour", "max_kw")
# The help of options that mean something else to this command.
WHATIF_HELPS = {
    "tp": "Devices in each pipeline stage. Default: the smallest number that fits after the change.",
    "vary": "Designs to compare, as NAME=A,B,C. NAME is a hardware path, with, hardware or a deployment "
    "option. Repeatable.",
    "ttft_ms": "A target for the mean time to the first token.",
    "tpot_ms": "A target for the mean time per output token.",
    "objective": "What --optimize seeks: cost, energy, carbon, devices or traffic. Default: cost.",
    "max_devices": "A budget of devices, which each design fills with replicas.",
    "max_usd_per_hour": "A budget of money, which each design fills with replicas.",
    "max_kw": "A budget of power at TDP, which each design fills with replicas.",
}


class ChangeOptions(Options):
    optimize: Annotated[bool, SWITCH] = option(
        False,
        "Find the best sharding before and after the change, and the best batch size unless --concurrency "
        "is given.",
    )
    min_output_tok_s: Annotated[float | None, amount(1e12)] = option(
        None, "A target for a replica's output tokens per second."
    )
    max_usd_per_million_output_tokens: Annotated[float | None, amount(1e9)] = option(
        None, "A target for the cost in $/1M output tokens."
    )
