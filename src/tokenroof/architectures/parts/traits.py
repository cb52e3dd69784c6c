"""The small ways in which one family's transformer layer differs from Llama's."""

from typing import Literal, NamedTuple

from tokenroof.architectures.config import Config


class Traits(NamedTuple):
    qkv_bias: bool = False
    output_bias: bool = False
    ffn_bias: bool = False
    head_bias: bool = False
    qk_norm: Literal["none", "shared by heads", "all heads"] = "none"
    output_gate: bool = False  # the query projection also yields a gate for attention's output
    sinks: bool = False  # attention sinks, which add one learned logit per head
    mixer_norms: int = 1
    ffn_norms: int = 1
    norm_vectors: int = 1  # 2 for a LayerNorm with a bias, 0 for one that learns nothing
    parallel: bool = False
    # These module names are spelled as in a checkpoint's list of unquantized modules.
    attention: str = "self_attn"
    projections: tuple[str, str, str, str] = ("q_proj", "k_proj", "v_proj", "o_proj")
    ffn: str = "mlp"
    ffn_matrices: tuple[str, ...] = ("gate_proj", "up_proj", "down_proj")  # two if the FFN has no gate
    router: str = "gate"

    def norm_parameters(self, config: Config, norms: int) -> int:
        return norms * self.norm_vectors * config.width

    def biased(self, attention: bool, ffn: bool = False) -> "Traits":
        return self._replace(qkv_bias=attention, output_bias=attention, ffn_bias=ffn)


def llama_traits(config: Config) -> Traits:
    return Traits().biased(config.flag("attention_bias"), config.flag("mlp_bias"))


def fused_qkv(name: str, output: str) -> tuple[str, str, str, str]:
    return name, name, name, output
