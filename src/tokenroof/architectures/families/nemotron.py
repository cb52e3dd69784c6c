"""Nemotron-H and Nemotron 3, whose layers hold one block each, and Nemotron-NAS, whose layers all differ."""

from tokenroof.architectures.blocks import Block, Matrix
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts.attention import grouped_attention, read_heads
from tokenroof.architectures.parts.decoder import Blocks, decoder, each
from tokenroof.architectures.parts.feed_forward import dense_ffn, routed_experts, shared_expert
from tokenroof.architectures.parts.recurrent import MambaShape, mamba2
from tokenroof.architectures.parts.traits import Traits, llama_traits

_HYBRID = Traits(attention="mixer", ffn="mixer", ffn_matrices=("up_proj", "down_proj"))
_LETTERS = {letter: letter for letter in "M*-E"} | {
    "mamba": "M",
    "linear_attention": "M",
    "attention": "*",
    "full_attention": "*",
    "mlp": "-",
    "moe": "E",
}
_NAS_FFN_MULTIPLE = 256


def nemotron_h(config: Config) -> Model:
    key = "hybrid_override_pattern" if config.get("hybrid_override_pattern") else "layers_block_type"
    pattern = config.get(key)
    if not pattern or not isinstance(pattern, list | str):
        raise config.invalid("hybrid_override_pattern", "a letter for each layer: M, *, - or E")
    config.defaults = {**config.defaults, "num_hidden_layers": len(pattern)}
    dense = _HYBRID.biased(False, config.flag("mlp_bias"))

    def blocks(letter: str) -> Blocks:
        if letter == "E":
            return _mixture(config, dense)
        if letter == "-":
            return (dense_ffn(config, dense),)
        return (_mamba(config) if letter == "M" else grouped_attention(config, _HYBRID),)

    return decoder(config, _HYBRID, [None] * config.layers, each(config.per_layer(key, _LETTERS), blocks))


def _mamba(config: Config) -> Block:
    heads = config.count("mamba_num_heads")
    shape = MambaShape(
        "mixer",
        heads * config.count("mamba_head_dim"),
        config.count("ssm_state_size"),
        config.count("conv_kernel"),
        config.flag("use_conv_bias"),
        config.flag("use_bias"),
    )
    return mamba2(config, shape, heads, config.count("n_groups"))


def _mixture(config: Config, dense: Traits) -> Blocks:
    width, latent = config.width, config.optional_count("moe_latent_size")
    projections = (
        Matrix("mixer.fc1_latent_proj", width, latent, "expert latent down", "none"),
        Matrix("mixer.fc2_latent_proj", latent, width, "expert latent up", "none"),
    )
    routed = routed_experts(
        config,
        _HYBRID,
        config.count("moe_intermediate_size"),
        width=latent,
        router_matrices=projections if latent else (),
        router_vectors=dense.ffn_bias * (latent + width) if latent else 0,
    )
    shared_width = config.optional_count("moe_shared_expert_intermediate_size")
    return routed + shared_expert(config, dense, "mixer.shared_experts", shared_width)


def nemotron_nas(config: Config) -> Model:
    traits = llama_traits(config)
    listed = config.fitted("block_configs", config.items("block_configs", dict))
    if not listed:
        raise config.invalid("block_configs", "a list with an object for each layer")
    layers = [config.nested(f"block_configs.{index}", fields) for index, fields in enumerate(listed)]
    mixers = [_nas_attention(config, traits, _nas_part(layer, "attention")) for layer in layers]
    return decoder(
        config, traits, mixers, [_nas_ffn(config, traits, _nas_part(layer, "ffn")) for layer in layers]
    )


def _nas_part(layer: Config, name: str) -> Config:
    part = layer.section(name)
    for key in ("replace_with_linear", "sparsify", "window_length", "moe", "mamba"):
        if part.get(key):
            raise part.invalid(key, "absent, as such blocks are not modeled")
    return part


def _nas_attention(config: Config, traits: Traits, part: Config) -> Block | None:
    if part.flag("no_op"):
        return None
    heads, group = config.count("num_attention_heads"), part.count("n_heads_in_group")
    if heads % group:
        raise part.invalid("n_heads_in_group", f"a divisor of num_attention_heads, {heads}")
    return grouped_attention(config, traits, heads=read_heads(config, heads // group))


def _nas_ffn(config: Config, traits: Traits, part: Config) -> Blocks:
    if part.flag("no_op"):
        return ()
    inner = part.count("intermediate_size", 0)
    if not inner:
        unrounded = max(int(2 * part.ratio("ffn_mult") * config.width / 3), 1)
        inner = -(-unrounded // _NAS_FFN_MULTIPLE) * _NAS_FFN_MULTIPLE
    return (dense_ffn(config, traits, inner),)
