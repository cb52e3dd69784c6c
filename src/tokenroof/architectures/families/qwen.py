"""Qwen2 to Qwen3.5: dense, with experts, and with linear attention."""

from collections.abc import Callable

from tokenroof.architectures.attention_patterns import AttentionPattern
from tokenroof.architectures.blocks import Block, Matrix
from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts.attention import grouped_attention
from tokenroof.architectures.parts.decoder import Blocks, decoder, each, ffn_layers
from tokenroof.architectures.parts.feed_forward import routed_experts, shared_expert
from tokenroof.architectures.parts.recurrent import gated_delta_net
from tokenroof.architectures.parts.traits import Traits
from tokenroof.architectures.parts.windows import sliding_patterns

_NEXT_PROJECTIONS = ("in_proj_qkvz", "in_proj_qkvz", "in_proj_ba", "in_proj_ba")
_SEPARATE_PROJECTIONS = ("in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a")


def qwen2(config: Config) -> Model:
    return decoder(config, Traits(qkv_bias=True), patterns=_upper_windows(config))


def qwen3(config: Config) -> Model:
    return decoder(config, _qwen3_traits(config), patterns=_upper_windows(config))


def qwen2_moe(config: Config) -> Model:
    traits = Traits(qkv_bias=config.flag("qkv_bias"))
    patterns = _windows(
        config, lambda index: index % 2 == 0 and index < config.count("max_window_layers", least=0)
    )
    return decoder(config, traits, ffns=_mixtures(config, traits), patterns=patterns)


def qwen3_moe(config: Config) -> Model:
    traits = _qwen3_traits(config)
    return decoder(config, traits, ffns=_mixtures(config, traits), patterns=_windows(config, lambda _: True))


def qwen3_next(config: Config) -> Model:
    traits = _qwen3_traits(config)
    return decoder(config, traits, _hybrid_mixers(config, _NEXT_PROJECTIONS), _mixtures(config, traits))


def qwen3_5(config: Config) -> Model:
    return decoder(config, _qwen3_traits(config), _hybrid_mixers(config, _SEPARATE_PROJECTIONS))


def qwen3_5_moe(config: Config) -> Model:
    traits = _qwen3_traits(config)
    return decoder(config, traits, _hybrid_mixers(config, _SEPARATE_PROJECTIONS), _mixtures(config, traits))


def _qwen3_traits(config: Config) -> Traits:
    return Traits(qk_norm="shared by heads").biased(config.flag("attention_bias"))


def _windows(config: Config, is_local: Callable[[int], bool]) -> list[AttentionPattern]:
    return sliding_patterns(config, is_local) if config.flag("use_sliding_window") else []


def _upper_windows(config: Config) -> list[AttentionPattern]:
    return _windows(config, lambda index: index >= config.count("max_window_layers", least=0))


def _hybrid_mixers(config: Config, projections: tuple[str, str, str, str]) -> list[Block]:
    attends = config.per_layer("layer_types", {"linear_attention": False, "full_attention": True})
    if not attends or config.overridden("full_attention_interval"):
        interval = config.count("full_attention_interval", 4)
        attends = [(index + 1) % interval == 0 for index in range(config.layers)]
    traits = _qwen3_traits(config)._replace(output_gate=config.flag("attn_output_gate", True))
    return each(
        attends,
        lambda full: grouped_attention(config, traits) if full else gated_delta_net(config, projections),
    )


def _mixtures(config: Config, traits: Traits) -> list[Blocks]:
    def mixture() -> Blocks:
        shared_width = config.optional_count("shared_expert_intermediate_size")
        gates = (Matrix("mlp.shared_expert_gate", config.width, 1, "router", "none"),) if shared_width else ()
        routed = routed_experts(config, traits, config.count("moe_intermediate_size"), router_matrices=gates)
        return routed + shared_expert(config, traits, "mlp.shared_expert", shared_width)

    step, dense = config.count("decoder_sparse_step", 1), set(config.items("mlp_only_layers", int))
    sparse = (index not in dense and (index + 1) % step == 0 for index in range(config.layers))
    return ffn_layers(config, traits, sparse, mixture)
