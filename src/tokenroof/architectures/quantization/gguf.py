"""llama.cpp's file types, which mix block formats by a matrix's role (llama_tensor_get_type)."""

from collections.abc import Callable

from tokenroof.architectures.blocks import Matrix
from tokenroof.architectures.dtypes import Q8_0, Dtype
from tokenroof.architectures.model import Model
from tokenroof.architectures.quantization.layout import Layout

Q4_K = Dtype("q4_k", 4.5, "bf16")
Q5_K = Dtype("q5_k", 5.5, "bf16")
Q6_K = Dtype("q6_k", 6.5625, "bf16")
_SUPERBLOCK = 256
_FOR_RAGGED_ROWS = {Q4_K: Dtype("q5_0", 5.5, "bf16"), Q5_K: Dtype("q5_1", 6, "bf16"), Q6_K: Q8_0}
_LAYERS_OF_70B = 80


def q8_0(_model: Model) -> Layout:
    return lambda _layer, matrix: None if matrix.kernel == "router" else Q8_0


def q4_k_m(model: Model) -> Layout:
    layers, eight_experts = len(model.layers), model.experts == 8

    def preferred(layer: int | None, matrix: Matrix) -> Dtype:
        if layer is None:
            return Q6_K if matrix.kernel == "head" else Q4_K
        if eight_experts and matrix.name.endswith((".k_proj", ".v_proj")):
            return Q8_0
        if eight_experts and matrix.kernel == "output projection":
            return Q5_K
        is_value = matrix.name.endswith(".v_proj")
        sensitive = layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2
        if sensitive and (is_value or matrix.kernel.endswith(("ffn down", "expert down"))):
            return Q6_K
        return Q5_K if is_value and layers == _LAYERS_OF_70B else Q4_K

    def layout(layer: int | None, matrix: Matrix) -> Dtype | None:
        if matrix.kernel == "router":
            return None
        dtype = preferred(layer, matrix)
        row = matrix.outputs if matrix.kernel == "embedding" else matrix.inputs
        return _FOR_RAGGED_ROWS.get(dtype, dtype) if row % _SUPERBLOCK else dtype

    return layout


GGUF_TYPES: dict[str, Callable[[Model], Layout]] = {"q4_k_m": q4_k_m, "q8_0": q8_0}
