"""Gives a model the formats and the exact bytes of its checkpoint's tensors."""

from collections.abc import Mapping
from dataclasses import replace

from tokenroof.architectures.blocks import Matrix
from tokenroof.architectures.dtypes import FP32, INT8, Dtype
from tokenroof.architectures.model import Model
from tokenroof.architectures.quantization import formats
from tokenroof.architectures.quantization.checkpoints import commonest_format, served_in_16_bits
from tokenroof.architectures.quantization.layout import with_matrices
from tokenroof.architectures.tensors.inventory import Inventory, Module
from tokenroof.architectures.tensors.matches import ModulePlace, Pair, matrices, parameter_range
from tokenroof.architectures.tensors.miscounts import TOLERANCE


def with_stored_weights(model: Model, inventory: Inventory, pairs: Mapping[ModulePlace, Pair]) -> Model:
    narrowed = _is_float32(inventory)
    stored: dict[tuple[int | None, Matrix], Matrix] = {}
    for (layer, _), pair in pairs.items():
        if pair.matrices and abs(pair.stored - pair.counted) <= TOLERANCE * pair.counted:
            typed = {each: replace(each, dtype=_dtype(each, pair, model)) for each, _ in pair.matrices}
            expected = sum(typed[each].bytes * copies for each, copies in pair.matrices)
            # The ratio is rounded, so that layers that differ by a few bytes of metadata still compare equal.
            ratio = round(_loaded_bytes(pair.modules, model, narrowed) / expected, 3)
            stored |= {(layer, each): replace(typed[each], stored_ratio=ratio) for each in typed}
    sized = with_matrices(model, lambda layer, matrix: stored.get((layer, matrix), matrix))
    # Spread the small remainder, which comes from rounding, vectors in other formats and unpaired tensors.
    total, in_matrices = _loaded_bytes(inventory.text, model, narrowed), _matrix_bytes(sized)
    if (ratio := (total - _vector_bytes(sized)) / in_matrices) > 0:
        sized = with_matrices(
            sized, lambda _, matrix: replace(matrix, stored_ratio=matrix.stored_ratio * ratio)
        )
    sized = replace(sized, weight_dtype=commonest_format(sized) or model.dtype.name)
    if narrowed and model.dtype != FP32 and not model.precision_warnings:
        return served_in_16_bits(sized, "the checkpoint is float32")
    return sized


def with_stored_towers(model: Model, inventory: Inventory, widths: tuple[int, int]) -> Model:
    """If the bit width of a tower's packed tensors is unknown, the config's parameter count decides it."""
    least, most = parameter_range(inventory.towers, widths)
    parameters = min(max(model.tower_parameters, least), most)
    size = _loaded_bytes(inventory.towers, model, _is_float32(inventory))
    return replace(
        without_tower_warnings(model),
        tower_parameters=parameters,
        tower_ratio=size / (parameters * model.dtype.bytes) if parameters else 1.0,
        encoder=model.encoder if parameters else None,
    )


def without_tower_warnings(model: Model) -> Model:
    kept = tuple(warning for warning in model.warnings if warning not in model.tower_warnings)
    return replace(model, warnings=kept, tower_warnings=())


def _is_float32(inventory: Inventory) -> bool:
    """Whether most unquantized weights are float32. A few in a 16-bit checkpoint stay float32."""
    floats = [each for each in inventory.text if not each.is_quantized]
    wide = sum(each.elements for each in floats if each.tensor.dtype == "F32")
    return 2 * wide > sum(each.elements for each in floats)


def _loaded_bytes(modules: list[Module], model: Model, narrowed: bool) -> float:
    return sum(
        each.scale_bytes
        + (each.elements * model.dtype.bytes if narrowed and not each.is_quantized else each.weight_bytes)
        for each in modules
    )


def _dtype(matrix: Matrix, pair: Pair, model: Model) -> Dtype:
    """Returns the config's dtype, unless the tensors show that the config is wrong about this matrix."""
    quantized = [each for each in pair.modules if each.is_quantized]
    if not quantized:
        return model.dtype
    if matrix.dtype != model.dtype or len(quantized) < len(pair.modules):
        return matrix.dtype
    bits = max(round(8 * sum(each.weight_bytes for each in quantized) / pair.stored), 1)
    if quantized[0].tensor.dtype.startswith("F8"):
        return formats.fp8()
    if quantized[0].tensor.dtype == "I8" and bits == 8:
        return INT8
    others = (each.dtype for block in model.layer_blocks() for each in block.matrices)
    alike = (dtype for dtype in others if bits <= dtype.bits <= bits + 1 and dtype.name != "fp8")
    return next(alike, formats.integers(bits, 128, 16 + bits))


def _matrix_bytes(model: Model) -> float:
    return sum(matrix.bytes * block.copies for _, block, matrix in matrices(model))


def _vector_bytes(model: Model) -> float:
    return sum(block.vectors * block.copies for block in model.blocks()) * model.dtype.bytes
