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
            # Rounded, so that layers which differ by a few bytes of metadata stay one kind of layer.
            ratio = round(_loaded_bytes(pair.modules, model, narrowed) / expected, 3)
            stored |= {(layer, each): replace(typed[each], stored_ratio=ratio) for each in typed}
    weighed = with_matrices(model, lambda layer, matrix: stored.get((layer, matrix), matrix))
    # What is left is small: that rounding, vectors in other formats, and tensors that have no pair.
    total, in_matrices = _loaded_bytes(inventory.text, model, narrowed), _matrix_bytes(weighed)
    if (ratio := (total - _vector_bytes(weighed)) / in_matrices) > 0:
        weighed = with_matrices(
            weighed, lambda _, matrix: replace(matrix, stored_ratio=matrix.stored_ratio * ratio)
        )
    weighed = replace(weighed, weight_dtype=commonest_format(weighed) or model.dtype.name)
    if narrowed and model.dtype != FP32 and not model.precision_warnings:
        return served_in_16_bits(weighed, "the checkpoint is float32")
    return weighed


def with_stored_towers(model: Model, inventory: Inventory, widths: tuple[int, int]) -> Model:
    """The config's count of a tower settles the width of its packed tensors, where that is open."""
    least, most = parameter_range(inventory.towers, widths)
    parameters = min(max(model.tower_parameters, least), most)
    size = _loaded_bytes(inventory.towers, model, _is_float32(inventory))
    return replace(
        model,
        tower_parameters=parameters,
        tower_ratio=size / (parameters * model.dtype.bytes) if parameters else 1.0,
        encoder=model.encoder if parameters else None,
        warnings=tuple(warning for warning in model.warnings if warning not in model.tower_warnings),
        tower_warnings=(),
    )


def _is_float32(inventory: Inventory) -> bool:
    """A few float32 tensors in a 16-bit checkpoint are meant to stay so."""
    floats = [each for each in inventory.text if not each.is_quantised]
    wide = sum(each.elements for each in floats if each.tensor.dtype == "F32")
    return 2 * wide > sum(each.elements for each in floats)


def _loaded_bytes(modules: list[Module], model: Model, narrowed: bool) -> float:
    return sum(
        each.scale_bytes
        + (each.elements * model.dtype.bytes if narrowed and not each.is_quantised else each.weight_bytes)
        for each in modules
    )


def _dtype(matrix: Matrix, pair: Pair, model: Model) -> Dtype:
    """The config's, unless the tensors show that it is wrong about which matrices are quantised."""
    quantised = [each for each in pair.modules if each.is_quantised]
    if not quantised:
        return model.dtype
    if matrix.dtype != model.dtype or len(quantised) < len(pair.modules):
        return matrix.dtype
    bits = max(round(8 * sum(each.weight_bytes for each in quantised) / pair.stored), 1)
    if quantised[0].tensor.dtype.startswith("F8"):
        return formats.fp8()
    if quantised[0].tensor.dtype == "I8" and bits == 8:
        return INT8
    others = (each.dtype for block in model.layer_blocks() for each in block.matrices)
    alike = (dtype for dtype in others if bits <= dtype.bits <= bits + 1 and dtype.name != "fp8")
    return next(alike, formats.integers(bits, 128, 16 + bits))


def _matrix_bytes(model: Model) -> float:
    return sum(matrix.bytes * block.copies for _, block, matrix in matrices(model))


def _vector_bytes(model: Model) -> float:
    return sum(block.vectors * block.copies for block in model.blocks()) * model.dtype.bytes
