"""Mixtral, and other families whose `intermediate_size` is the width of an expert."""

from tokenroof.architectures.attention_patterns import FULL, AttentionPattern
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts.decoder import Blocks, decoder, each
from tokenroof.architectures.parts.feed_forward import dense_ffn, routed_experts, shared_expert
from tokenroof.architectures.parts.traits import Traits, fused_qkv
from tokenroof.architectures.parts.windows import interleaved_patterns, local_layers, sliding_patterns

_MIXTRAL = Traits(ffn="block_sparse_moe", ffn_matrices=("w1", "w3", "w2"))


def mixtral(config: Config) -> Model:
    return _all_sparse(config, _MIXTRAL, sliding_patterns(config))


def phimoe(config: Config) -> Model:
    traits = _MIXTRAL.biased(config.flag("attention_bias"))
    traits = traits._replace(norm_vectors=2, head_bias=config.flag("lm_head_bias"))
    return _all_sparse(config, traits, sliding_patterns(config))


def minimax_m2(config: Config) -> Model:
    return _all_sparse(config, _MIXTRAL._replace(qk_norm="all heads"), [])


def olmoe(config: Config) -> Model:
    return _all_sparse(config, Traits(qk_norm="all heads").biased(config.flag("attention_bias")), [])


def dbrx(config: Config) -> Model:
    traits = Traits(
        attention="norm_attn_norm.attn",
        projections=fused_qkv("Wqkv", "out_proj"),
        ffn="ffn",
        ffn_matrices=("w1", "v1", "w2"),
        router="router.layer",
    )
    return _all_sparse(config, traits, [])


def gpt_oss(config: Config) -> Model:
    traits = Traits(sinks=True, router="router").biased(config.flag("attention_bias"), True)
    router_bias = config.count("num_experts")
    mixture = routed_experts(config, traits, config.count("intermediate_size"), router_vectors=router_bias)
    return decoder(config, traits, ffns=[mixture] * config.layers, patterns=interleaved_patterns(config, 2))


def llama4(config: Config) -> Model:
    traits = Traits(ffn="feed_forward", router="router").biased(config.flag("attention_bias"))

    def ffn(is_sparse: bool) -> Blocks:
        if not is_sparse:
            return (dense_ffn(config, traits, config.count("intermediate_size_mlp")),)
        inner = config.count("intermediate_size")
        routed = routed_experts(config, traits, inner)
        return routed + shared_expert(config, traits, "feed_forward.shared_expert", inner)

    chunk = config.optional_count("attention_chunk_size")
    # Despite the key's name, 1 marks a layer that has rotary positions.
    rotary = config.per_layer("no_rope_layers", {0: False, 1: True})
    local = local_layers(
        config,
        lambda index: rotary[index] if rotary else (index + 1) % config.count("no_rope_layer_interval") > 0,
    )
    patterns = [AttentionPattern("chunked", chunk) if chunk and is_local else FULL for is_local in local]
    return decoder(config, traits, ffns=each(_llama4_sparse_layers(config), ffn), patterns=patterns)


def _llama4_sparse_layers(config: Config) -> list[bool]:
    reshaped = config.overridden("num_hidden_layers") or config.overridden("interleave_moe_layer_step")
    if not reshaped and config.get("moe_layers") is not None:
        listed = set(config.items("moe_layers", int))
        return [index in listed for index in range(config.layers)]
    step = config.count("interleave_moe_layer_step")
    return [(index + 1) % step == 0 for index in range(config.layers)]


def _all_sparse(config: Config, traits: Traits, patterns: list[AttentionPattern]) -> Model:
    mixture = routed_experts(config, traits, config.count("intermediate_size"))
    return decoder(config, traits, ffns=[mixture] * config.layers, patterns=patterns)
