"""A request on its way through the cluster."""

from collections.abc import Sequence


class Request:
    __slots__ = (
        "base_load", "computed", "emitted", "held", "index", "input_tokens", "known_cached", "last_context",
        "last_token_at", "load_slope", "offset", "page_bytes", "prefix", "remnant_mark",
        "remnant_tokens", "shared_blocks",
    )  # fmt: skip

    def __init__(
        self, index: int, input_tokens: int, output_tokens: int, known_cached: int, prefix: Sequence[int]
    ) -> None:
        self.index = index
        self.input_tokens = input_tokens
        self.last_context = input_tokens + output_tokens - 1  # the last token is never fed back
        self.known_cached = known_cached
        self.prefix = prefix
        self.emitted = 0  # brought up to date when the job leaves a batch's decodes
        self.computed = 0  # tokens whose KV exists, until it decodes
        self.held = 0  # bytes of cache, shared blocks included; likewise until it decodes
        self.remnant_mark = 0  # the store's bytes ever taken, when the last page of a preempted job is reused
        self.shared_blocks = 0  # of its prefix, which the store keeps for all who use them

    remnant_tokens: (
        int  # that it had when preempted, which stay cached until others overwrite them, tail first
    )
    last_token_at: int  # set when its output is interrupted
    # While it decodes, these give its context, attention load and next page from the batch's step number.
    offset: int
    base_load: int
    load_slope: int
    page_bytes: int
