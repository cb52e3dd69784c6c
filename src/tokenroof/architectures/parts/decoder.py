"""Stacks blocks into a model, building each kind of layer once."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from tokenroof.architectures.attention_patterns import FULL, AttentionPattern
from tokenroof.architectures.blocks import Block, Embedding, Head, Matrix
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Layer, Model
from tokenroof.architectures.parts.attention import grouped_attention
from tokenroof.architectures.parts.feed_forward import dense_ffn
from tokenroof.architectures.parts.traits import Traits

LayerKind = TypeVar("LayerKind", bound=Hashable)
Built = TypeVar("Built")
Blocks = tuple[Block, ...]


def each(kinds: Iterable[LayerKind], build: Callable[[LayerKind], Built]) -> list[Built]:
    """Calls `build` once for each distinct kind, and returns the result for each layer."""
    listed = list(kinds)
    built = {kind: build(kind) for kind in dict.fromkeys(listed)}
    return [built[kind] for kind in listed]


def attention_layers(
    config: Config, traits: Traits, patterns: Sequence[AttentionPattern] = ()
) -> list[Block]:
    return each(
        patterns or [FULL] * config.layers, lambda pattern: grouped_attention(config, traits, pattern)
    )


def ffn_layers(
    config: Config, traits: Traits, sparse: Iterable[bool], mixture: Callable[[], Blocks]
) -> list[Blocks]:
    return each(sparse, lambda is_sparse: mixture() if is_sparse else (dense_ffn(config, traits),))


def decoder(
    config: Config,
    traits: Traits,
    mixers: Sequence[Block | None] = (),
    ffns: Sequence[Blocks] = (),
    *,
    patterns: Sequence[AttentionPattern] = (),
    table_width: int | None = None,
) -> Model:
    """Mixers (attention or recurrent blocks) default to grouped-query attention, and FFNs to dense ones."""
    width, vocabulary = config.width, config.count("vocab_size")
    mixers = mixers or attention_layers(config, traits, patterns)
    ffns = ffns or [(dense_ffn(config, traits),)] * config.layers
    stacks = (ffn if mixer is None else (mixer, *ffn) for mixer, ffn in zip(mixers, ffns, strict=True))
    return Model(
        name=config.source,
        family=config.text("model_type"),
        width=width,
        max_context=config.count("max_position_embeddings", 0) or None,
        embedding=Embedding(
            matrices=(Matrix("embed_tokens", vocabulary, table_width or width, "embedding"),)
        ),
        layers=tuple(each(stacks, lambda blocks: Layer(blocks, traits.parallel))),
        head=Head(
            matrices=(Matrix("lm_head", table_width or width, vocabulary, "head"),),
            vectors=traits.norm_parameters(config, 1) + traits.head_bias * vocabulary,
        ),
        tied=config.flag("tie_word_embeddings"),
    )


def uniform_decoder(config: Config, traits: Traits, mixer: Block, ffn: Blocks) -> Model:
    return decoder(config, traits, [mixer] * config.layers, [ffn] * config.layers)
