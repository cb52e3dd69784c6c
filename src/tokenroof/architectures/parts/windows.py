"""Finds which layers use sliding-window attention."""

from collections.abc import Callable

from tokenroof.architectures.attention_patterns import FULL, AttentionPattern
from tokenroof.architectures.config import Config

_IS_LOCAL = {"full_attention": False, "sliding_attention": True, "chunked_attention": True}


def local_layers(config: Config, is_local: Callable[[int], bool] = lambda _: True) -> list[bool]:
    """Uses `layer_types` if the config has it, and otherwise the family's rule for a layer's index."""
    return config.per_layer("layer_types", _IS_LOCAL) or [is_local(index) for index in range(config.layers)]


def sliding_window(config: Config) -> AttentionPattern:
    """A window that covers the longest context is the same as full attention."""
    span = config.optional_count("sliding_window")
    longest = config.count("max_position_embeddings", 0)
    return FULL if not span or span >= longest > 0 else AttentionPattern("sliding", span)


def sliding_patterns(
    config: Config, is_local: Callable[[int], bool] = lambda _: True
) -> list[AttentionPattern]:
    return [sliding_window(config) if local else FULL for local in local_layers(config, is_local)]


def interleaved_patterns(config: Config, period: int) -> list[AttentionPattern]:
    """The last layer of each period is global."""
    return sliding_patterns(
        config, lambda index: (index + 1) % config.count("sliding_window_pattern", period) > 0
    )
