"""Families that are built like GPT-2, with a biased LayerNorm and usually an FFN without a gate."""

from dataclasses import replace

from tokenroof.architectures.blocks import Matrix
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Layer, Model
from tokenroof.architectures.parts.attention import grouped_attention, read_heads
from tokenroof.architectures.parts.decoder import decoder, uniform_decoder
from tokenroof.architectures.parts.feed_forward import dense_ffn
from tokenroof.architectures.parts.traits import Traits, fused_qkv
from tokenroof.architectures.parts.windows import sliding_patterns

_GPT2 = Traits(
    norm_vectors=2,
    attention="attn",
    projections=fused_qkv("c_attn", "c_proj"),
    ffn_matrices=("c_fc", "c_proj"),
).biased(True, True)
_MEGATRON = _GPT2._replace(
    attention="self_attention",
    projections=fused_qkv("query_key_value", "dense"),
    ffn_matrices=("dense_h_to_4h", "dense_4h_to_h"),
)
_OPT_RESERVED_POSITIONS = 2


def gpt2(config: Config) -> Model:
    kv_heads = 1 if config.flag("multi_query") else None
    return _with_positions(_classic(config, _GPT2, kv_heads), config.count("max_position_embeddings"))


def gptj(config: Config) -> Model:
    traits = _GPT2.biased(False, True)._replace(
        parallel=True,
        ffn_norms=0,
        head_bias=True,
        projections=("q_proj", "k_proj", "v_proj", "out_proj"),
        ffn_matrices=("fc_in", "fc_out"),
    )
    return _classic(config, traits)


def gpt_neox(config: Config) -> Model:
    traits = _MEGATRON.biased(config.flag("attention_bias"), True)
    return _classic(
        config, traits._replace(attention="attention", parallel=config.flag("use_parallel_residual"))
    )


def bloom(config: Config) -> Model:
    model = _classic(config, _MEGATRON)
    return replace(model, embedding=replace(model.embedding, vectors=_MEGATRON.norm_parameters(config, 1)))


def falcon(config: Config) -> Model:
    grouped, parallel = config.flag("new_decoder_architecture"), config.flag("parallel_attn")
    norms = config.count("num_ln_in_parallel_attn", 2 if grouped else 1) if parallel else 2
    bias = config.flag("bias")
    traits = _MEGATRON.biased(bias, bias)._replace(parallel=parallel or grouped, ffn_norms=norms - 1)
    if grouped or config.overridden("num_key_value_heads"):
        return _classic(config, traits)
    return _classic(config, traits, 1 if config.flag("multi_query") else config.count("num_attention_heads"))


def phi(config: Config) -> Model:
    traits = Traits(
        norm_vectors=2,
        parallel=True,
        ffn_norms=0,
        head_bias=True,
        qk_norm="shared by heads" if config.flag("qk_layernorm") else "none",
        projections=("q_proj", "k_proj", "v_proj", "dense"),
        ffn_matrices=("fc1", "fc2"),
    )
    return decoder(config, traits.biased(True, True))


def starcoder2(config: Config) -> Model:
    bias = config.flag("use_bias")
    traits = Traits(norm_vectors=2, ffn_matrices=("c_fc", "c_proj")).biased(bias, bias)
    return decoder(config, traits, patterns=sliding_patterns(config))


def opt(config: Config) -> Model:
    width, bias = config.width, config.flag("enable_bias")
    traits = Traits(
        norm_vectors=2 * config.flag("layer_norm_elementwise_affine"),
        projections=("q_proj", "k_proj", "v_proj", "out_proj"),
        ffn_matrices=("fc1", "fc2"),
    )
    table_width = config.count("word_embed_proj_dim", width)
    if table_width == config.fields.get("hidden_size") and not config.overridden("word_embed_proj_dim"):
        table_width = width  # widening a model that has no projections does not add any
    model = decoder(config, traits.biased(bias, bias), table_width=table_width)
    if not config.flag("do_layer_norm_before") or config.flag("_remove_final_layer_norm"):
        model = replace(model, head=replace(model.head, vectors=0))
    if table_width != width:
        model = _with_projections(model, table_width)
    return _with_positions(model, config.count("max_position_embeddings") + _OPT_RESERVED_POSITIONS)


def _classic(config: Config, traits: Traits, kv_heads: int | None = None) -> Model:
    attention = grouped_attention(config, traits, heads=read_heads(config, kv_heads))
    ffn = dense_ffn(config, traits, config.count("intermediate_size", 4 * config.width))
    return uniform_decoder(config, traits, attention, (ffn,))


def _with_positions(model: Model, positions: int) -> Model:
    table = Matrix("embed_positions", positions, model.width, "embedding", "none")
    return replace(model, embedding=replace(model.embedding, matrices=(*model.embedding.matrices, table)))


def _with_projections(model: Model, table_width: int) -> Model:
    """Adds the matmuls between a narrow embedding table and the first and last layers."""
    inward = Matrix("project_in", table_width, model.width, "embedding projection", "none")
    outward = Matrix("project_out", model.width, table_width, "head projection", "none")
    attention, ffn = model.layers[0].blocks
    first = Layer((replace(attention, matrices=(inward, *attention.matrices)), ffn))
    head = replace(model.head, matrices=(outward, *model.head.matrices))
    return replace(model, layers=(first, *model.layers[1:]), head=head)
