"""Llama, and the dense families that differ from it in a few traits."""

from dataclasses import replace

from tokenroof.architectures.config import Config
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts.decoder import decoder
from tokenroof.architectures.parts.traits import Traits, fused_qkv, llama_traits
from tokenroof.architectures.parts.windows import interleaved_patterns, sliding_patterns

_FUSED_FFN = ("gate_up_proj", "gate_up_proj", "down_proj")


def llama(config: Config) -> Model:
    return decoder(config, llama_traits(config))


def mistral(config: Config) -> Model:
    return decoder(config, Traits(), patterns=sliding_patterns(config))


def phi3(config: Config) -> Model:
    traits = Traits(projections=fused_qkv("qkv_proj", "o_proj"), ffn_matrices=_FUSED_FFN)
    return decoder(config, traits, patterns=sliding_patterns(config))


def smollm3(config: Config) -> Model:
    def is_local(index: int) -> bool:
        return config.flag("use_sliding_window") and (index + 1) % config.count("no_rope_layer_interval") == 0

    return decoder(config, llama_traits(config), patterns=sliding_patterns(config, is_local))


def seed_oss(config: Config) -> Model:
    return decoder(config, llama_traits(config)._replace(output_bias=config.flag("attention_out_bias")))


def glm(config: Config, norms: int = 1) -> Model:
    traits = Traits(qkv_bias=config.flag("attention_bias"), mixer_norms=norms, ffn_norms=norms)
    return decoder(config, traits._replace(ffn_matrices=_FUSED_FFN))


def glm4(config: Config) -> Model:
    return glm(config, norms=2)


def olmo(config: Config) -> Model:
    return decoder(config, llama_traits(config)._replace(norm_vectors=0))


def olmo2(config: Config) -> Model:
    return decoder(config, llama_traits(config)._replace(qk_norm="all heads"))


def olmo3(config: Config) -> Model:
    traits = llama_traits(config)._replace(qk_norm="all heads")
    return decoder(config, traits, patterns=interleaved_patterns(config, 4))


def exaone4(config: Config) -> Model:
    return decoder(config, Traits(qk_norm="shared by heads"), patterns=interleaved_patterns(config, 4))


def cohere(config: Config) -> Model:
    qk_norm = config.flag("use_qk_norm")
    return decoder(config, _cohere_traits(config)._replace(qk_norm="all heads" if qk_norm else "none"))


def cohere2(config: Config) -> Model:
    return decoder(config, _cohere_traits(config), patterns=interleaved_patterns(config, 4))


def _cohere_traits(config: Config) -> Traits:
    return Traits(parallel=True, ffn_norms=0).biased(config.flag("attention_bias"))


def llada(config: Config) -> Model:
    if config.text("block_type", "llama") != "llama":
        raise config.invalid("block_type", '"llama", the only kind of LLaDA block that is read')
    bias = config.flag("include_bias")
    traits = Traits(qkv_bias=bias or config.flag("include_qkv_bias"), output_bias=bias, ffn_bias=bias)
    return replace(decoder(config, traits), is_diffusion=True)
