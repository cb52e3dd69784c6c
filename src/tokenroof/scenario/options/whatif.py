"""The options of `whatif`."""

from typing import Annotated

from tokenroof.scenario.options.base import Options, option
from tokenroof.scenario.parsers import SWITCH, amount

# Other groups' options that it takes, beyond those of `estimate`.
WHATIF_BORROWS = ("vary", "ttft_ms", "tpot_ms", "objective", "max_devices", "max_usd_per_hour", "max_kw")


class ChangeOptions(Options):
    optimize: Annotated[bool, SWITCH] = option(
        False, "Give each side its own best sharding, and its best batch unless --concurrency is given."
    )
    min_output_tok_s: Annotated[float | None, amount(1e12)] = option(
        None, "A target for a replica's output tokens a second."
    )
    max_usd_per_million_output_tokens: Annotated[float | None, amount(1e9)] = option(
        None, "A target for the cost of a token."
    )
