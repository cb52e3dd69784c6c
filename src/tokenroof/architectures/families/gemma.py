"""Gemma 1 to 4."""

from dataclasses import replace

from tokenroof.architectures.attention_patterns import FULL
from tokenroof.architectures.blocks import Block, Matrix
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts.attention import Heads, grouped_attention, read_heads
from tokenroof.architectures.parts.decoder import Blocks, decoder, each
from tokenroof.architectures.parts.feed_forward import dense_ffn, routed_experts, shared_expert
from tokenroof.architectures.parts.traits import Traits
from tokenroof.architectures.parts.windows import interleaved_patterns, local_layers, sliding_window


def gemma2(config: Config) -> Model:
    return decoder(config, _traits(config)._replace(qk_norm="none"), patterns=interleaved_patterns(config, 2))


def gemma3(config: Config) -> Model:
    return decoder(config, _traits(config), patterns=interleaved_patterns(config, 6))


def gemma4(config: Config) -> Model:
    traits, layers = _traits(config), config.layers
    local = [*local_layers(config, lambda index: (index + 1) % 6 > 0)[:-1], False]
    sharing = config.optional_count("num_kv_shared_layers")
    if sharing >= layers:
        raise config.invalid("num_kv_shared_layers", f"less than the number of layers, {layers}")
    owns_cache = [index < layers - sharing for index in range(layers)]

    def attention(kind: tuple[bool, bool]) -> Block:
        is_local, owns = kind
        pattern = sliding_window(config) if is_local else FULL
        heads = read_heads(config) if is_local else _global_heads(config)
        keys_are_values = not is_local and config.flag("attention_k_eq_v")
        return grouped_attention(
            config, traits, pattern, heads, keys_are_values=keys_are_values, owns_cache=owns
        )

    mixers = each(zip(local, owns_cache, strict=True), attention)
    model = decoder(config, traits, mixers, each(owns_cache, lambda owns: _ffn(config, traits, owns)))
    if not (input_width := config.optional_count("hidden_size_per_layer_input")):
        return model
    rows = config.count("vocab_size_per_layer_input")
    table = Matrix("embed_tokens_per_layer", rows, layers * input_width, "embedding")
    tables = (*model.embedding.matrices, table)
    return replace(model, embedding=replace(model.embedding, matrices=tables, vectors=input_width))


def _traits(config: Config) -> Traits:
    return Traits(mixer_norms=2, ffn_norms=2, qk_norm="shared by heads").biased(config.flag("attention_bias"))


def _global_heads(config: Config) -> Heads:
    """Newer files move the global layers' shape from two keys into `per_layer_config`."""
    heads, per_layer = read_heads(config), config.section("per_layer_config")
    if per_layer.fields:
        first, *others = per_layer.fields
        if any(per_layer.fields[other] != per_layer.fields[first] for other in others):
            raise config.invalid("per_layer_config", "the same for every global layer")
        shape = per_layer.section(first)
        head_dim = shape.count("head_dim", heads.key_dim)
        kv_heads = shape.count("num_key_value_heads", heads.kv)
    else:
        head_dim = config.count("global_head_dim", 512)
        keys_are_values = config.flag("attention_k_eq_v")
        kv_heads = config.count("num_global_key_value_heads", heads.kv) if keys_are_values else heads.kv
    return Heads(heads.query, kv_heads, head_dim, head_dim)


def _ffn(config: Config, traits: Traits, owns_cache: bool) -> Blocks:
    width = config.width
    inner = config.count("intermediate_size") * (1 + (not owns_cache and config.flag("use_double_wide_mlp")))
    routed: Blocks = ()
    if config.flag("enable_moe_block"):
        routed = routed_experts(
            config,
            traits._replace(ffn="moe", ffn_norms=5),
            config.count("moe_intermediate_size"),
            router_vectors=width + config.count("num_experts"),  # scales of its input and of each expert
        )
        (dense,) = shared_expert(config, traits, "mlp", inner)
    else:
        dense = dense_ffn(config, traits, inner)
    if input_width := config.optional_count("hidden_size_per_layer_input"):
        per_layer_input = (
            Matrix("per_layer_model_projection", width, input_width, "per-layer input down", "none"),
            Matrix("per_layer_input_gate", width, input_width, "per-layer input down", "none"),
            Matrix("per_layer_projection", input_width, width, "per-layer input up", "none"),
        )
        dense = replace(dense, matrices=dense.matrices + per_layer_input, vectors=dense.vectors + width)
    return (*routed, dense)
