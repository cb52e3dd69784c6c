"""Mamba, and the hybrids of it with attention: Jamba and Granite 4."""

from tokenroof.architectures.blocks import Block
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts import recurrent
from tokenroof.architectures.parts.attention import grouped_attention
from tokenroof.architectures.parts.decoder import Blocks, decoder, each, ffn_layers, uniform_decoder
from tokenroof.architectures.parts.feed_forward import dense_ffn, routed_experts, shared_expert
from tokenroof.architectures.parts.recurrent import MambaShape
from tokenroof.architectures.parts.traits import Traits

_GRANITE = Traits(
    ffn="block_sparse_moe",
    ffn_matrices=("input_linear", "input_linear", "output_linear"),
    router="router.layer",
)


def mamba(config: Config) -> Model:
    # Falcon Mamba's `expand` contradicts its `intermediate_size`, and `intermediate_size` is the one used.
    inner = config.count("intermediate_size", 0) or _expanded(config, "expand")
    mixer = recurrent.mamba1(config, _shape(config, inner), "time_step_rank")
    return uniform_decoder(config, Traits(), mixer, ())


def mamba2(config: Config) -> Model:
    inner = _expanded(config, "expand")
    head_dim = config.count("head_dim")
    if inner % head_dim:
        raise config.invalid("head_dim", f"a divisor of the expanded width, {inner}")
    mixer = recurrent.mamba2(config, _shape(config, inner), inner // head_dim, config.count("n_groups"))
    return uniform_decoder(config, Traits(), mixer, ())


def jamba(config: Config) -> Model:
    traits = Traits(ffn="feed_forward", router="router")

    def periodic(kind: str) -> list[bool]:
        period, offset = config.count(f"{kind}_layer_period"), config.count(f"{kind}_layer_offset", least=0)
        if offset >= period:
            raise config.invalid(f"{kind}_layer_offset", f"less than {kind}_layer_period, {period}")
        return [index % period == offset for index in range(config.layers)]

    def mixer(attends: bool) -> Block:
        if attends:
            return grouped_attention(config, traits)
        return recurrent.mamba1(config, _hybrid_shape(config), "mamba_dt_rank", inner_norms=True)

    sparse = periodic("expert") if config.count("num_experts") > 1 else [False] * config.layers
    ffns = ffn_layers(
        config, traits, sparse, lambda: routed_experts(config, traits, config.count("intermediate_size"))
    )
    return decoder(config, traits, each(periodic("attn"), mixer), ffns)


def granite_moe(config: Config) -> Model:
    traits = _GRANITE.biased(config.flag("attention_bias"))
    return uniform_decoder(config, traits, grouped_attention(config, traits), _granite_ffn(config))


def granite_hybrid(config: Config) -> Model:
    traits = _GRANITE.biased(config.flag("attention_bias"))

    def mixer(attends: bool) -> Block:
        if attends:
            return grouped_attention(config, traits)
        heads, groups = config.count("mamba_n_heads"), config.count("mamba_n_groups")
        return recurrent.mamba2(config, _hybrid_shape(config), heads, groups)

    meanings = {"mamba": False, "linear_attention": False, "attention": True, "full_attention": True}
    attends = config.per_layer("layer_types", meanings) or [False] * config.layers
    return decoder(config, traits, each(attends, mixer), [_granite_ffn(config)] * config.layers)


def _granite_ffn(config: Config) -> Blocks:
    if not config.optional_count("num_experts"):
        inner = config.count("shared_intermediate_size")
        return (dense_ffn(config, _GRANITE._replace(ffn="shared_mlp"), inner),)
    routed = routed_experts(config, _GRANITE, config.count("intermediate_size"))
    shared_width = config.optional_count("shared_intermediate_size")
    return routed + shared_expert(config, _GRANITE, "shared_mlp", shared_width)


def _expanded(config: Config, key: str) -> int:
    return max(int(config.ratio(key) * config.width), 1)


def _shape(config: Config, inner: int) -> MambaShape:
    state, taps = config.count("state_size"), config.count("conv_kernel")
    return MambaShape("mixer", inner, state, taps, config.flag("use_conv_bias"), config.flag("use_bias"))


def _hybrid_shape(config: Config) -> MambaShape:
    return MambaShape(
        "mamba",
        _expanded(config, "mamba_expand"),
        config.count("mamba_d_state"),
        config.count("mamba_d_conv"),
        config.flag("mamba_conv_bias"),
        config.flag("mamba_proj_bias"),
    )
