"""Grouped-query and latent attention blocks."""

from dataclasses import replace
from typing import NamedTuple

from tokenroof.architectures.attention_patterns import FULL, AttentionPattern
from tokenroof.architectures.blocks import Attention, Indexer, Latent, Matrix
from tokenroof.architectures.config import Config
from tokenroof.architectures.parts.traits import Traits


class Heads(NamedTuple):
    query: int
    kv: int
    key_dim: int
    value_dim: int


def read_heads(config: Config, kv_heads: int | None = None) -> Heads:
    heads = config.count("num_attention_heads")
    head_dim = config.count("head_dim", 0)
    if not head_dim and config.width % heads:
        raise config.error(
            f"hidden_size {config.width} is not a multiple of num_attention_heads {heads}; "
            "change one of them or set head_dim."
        )
    head_dim = head_dim or config.width // heads
    return Heads(heads, kv_heads or config.count("num_key_value_heads", heads), head_dim, head_dim)


def grouped_attention(
    config: Config,
    traits: Traits,
    pattern: AttentionPattern = FULL,
    heads: Heads | None = None,
    *,
    keys_are_values: bool = False,
    owns_cache: bool = True,
) -> Attention:
    heads = heads or read_heads(config)
    if heads.query % heads.kv:
        raise config.error(
            f"num_attention_heads {heads.query} is not a multiple of num_key_value_heads {heads.kv}; "
            "change one of them."
        )
    width = config.width
    query, key, value, output = (f"{traits.attention}.{name}" for name in traits.projections)
    query_width, key_width = heads.query * heads.key_dim, heads.kv * heads.key_dim
    inward = [Matrix(query, width, query_width * (1 + traits.output_gate), "qkv projection")]
    if owns_cache:
        inward.append(Matrix(key, width, key_width, "qkv projection", max_shards=heads.kv))
    if owns_cache and not keys_are_values:
        inward.append(Matrix(value, width, heads.kv * heads.value_dim, "qkv projection", max_shards=heads.kv))
    qk_norms = {
        "none": 0,
        "shared by heads": heads.key_dim * (1 + owns_cache),
        "all heads": query_width + key_width,
    }
    return Attention(
        matrices=(
            *inward,
            Matrix(output, heads.query * heads.value_dim, width, "output projection", "inputs"),
        ),
        vectors=traits.norm_parameters(config, traits.mixer_norms)
        + traits.qkv_bias * sum(matrix.outputs for matrix in inward)
        + traits.output_bias * width
        + traits.norm_vectors * qk_norms[traits.qk_norm]
        + traits.sinks * heads.query,
        heads=heads.query,
        kv_heads=heads.kv,
        key_dim=heads.key_dim,
        value_dim=heads.value_dim,
        pattern=pattern,
        owns_cache=owns_cache,
    )


def latent_attention(config: Config) -> Attention:
    width, heads = config.width, config.count("num_attention_heads")
    latent = Latent(config.count("kv_lora_rank"), config.count("qk_rope_head_dim", least=0))
    plain_dim, value_dim = config.count("qk_nope_head_dim"), config.count("v_head_dim")
    key_dim, cached = plain_dim + latent.rotary_dim, latent.rank + latent.rotary_dim
    query_rank = config.optional_count("q_lora_rank")
    compress = Matrix("self_attn.kv_a_proj_with_mqa", width, cached, "latent down projection", "none")
    if query_rank:
        inward = [
            Matrix("self_attn.q_a_proj", width, query_rank, "latent down projection", "none"),
            compress,
            Matrix("self_attn.q_b_proj", query_rank, heads * key_dim, "query up projection"),
        ]
    else:
        inward = [compress, Matrix("self_attn.q_proj", width, heads * key_dim, "query up projection")]
    norms = width + query_rank + latent.rank
    return Attention(
        matrices=(
            *inward,
            Matrix(
                "self_attn.kv_b_proj", latent.rank, heads * (plain_dim + value_dim), "latent up projection"
            ),
            Matrix("self_attn.o_proj", heads * value_dim, width, "output projection", "inputs"),
        ),
        vectors=norms + config.flag("attention_bias") * (query_rank + cached + width),
        heads=heads,
        kv_heads=1,
        key_dim=key_dim,
        value_dim=value_dim,
        latent=latent,
    )


def top_k_attention(config: Config, has_indexer: bool) -> Attention:
    """Builds latent attention over the tokens chosen by this layer's indexer, or by an earlier layer's."""
    block = replace(latent_attention(config), pattern=AttentionPattern("topk", config.count("index_topk")))
    if not has_indexer:
        return block
    heads, head_dim = config.count("index_n_heads"), config.count("index_head_dim")
    query_rank = config.count("q_lora_rank")
    projections = (
        Matrix("self_attn.indexer.wq_b", query_rank, heads * head_dim, "indexer query projection", "none"),
        Matrix("self_attn.indexer.wk", config.width, head_dim, "indexer projection", "none"),
        Matrix("self_attn.indexer.weights_proj", config.width, heads, "indexer projection", "none"),
    )
    return replace(
        block,
        matrices=(*block.matrices[:-1], *projections, block.matrices[-1]),
        vectors=block.vectors + 2 * head_dim,
        indexer=Indexer(heads, head_dim),
    )
