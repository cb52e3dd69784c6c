"""What a run writes down as it goes. Times are ticks, and NaN is never."""

from array import array
from math import nan
from struct import Struct

# A segment's counts and loads are those of its first step.
SEGMENT_FIELDS = (
    "start", "end", "steps", "prefill_tokens", "decodes", "resumed", "decode_load", "prefill_load",
    "kv_bytes",
)  # fmt: skip
pack_segment = Struct(f"{len(SEGMENT_FIELDS)}d").pack


class RequestLog:
    """By request."""

    __slots__ = (
        "admitted",
        "arrived",
        "done",
        "first_token",
        "hit_tokens",
        "long_gaps",
        "preemptions",
        "replica",
        "waited",
    )

    def __init__(self, requests: int) -> None:
        self.arrived, self.admitted, self.first_token, self.done = (
            array("d", [nan]) * requests for _ in range(4)
        )
        self.waited = array("d", [0.0]) * requests  # its longest time out of the batch, after its first token
        self.hit_tokens, self.preemptions = (array("q", [0]) * requests for _ in range(2))
        self.replica = array("q", [0]) * requests  # the last to serve it
        self.long_gaps = array("d")  # between two tokens that a preemption or a hand-over came between
