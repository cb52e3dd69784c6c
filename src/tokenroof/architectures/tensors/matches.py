"""Pairs the matrices of a model with the modules of its checkpoint, and counts the parameters of both."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tokenroof.architectures.blocks import Block, Experts, Matrix
from tokenroof.architectures.model import Model
from tokenroof.architectures.quantization.methods import BIT_WIDTH_KEYS
from tokenroof.architectures.tensors.inventory import Module

# A place is a layer (None for the embedding and head), and a module's name or one of the names below.
ModulePlace = tuple[int | None, str]
VECTORS: ModulePlace = (None, "norms and biases")
_OTHER_EXPERTS, _OTHERS = "other experts", "others"
_EXPERTS = re.compile(r"(?<![^.])(experts(\.[0*])?|switch_mlp)(?![^.])")
_ANY_WIDTH = (1, 16)


class Counted(NamedTuple):
    matrix: Matrix
    copies: int


@dataclass
class Pair:
    """The same weights, as the config gives them and as the checkpoint stores them."""

    matrices: list[Counted] = field(default_factory=list)
    modules: list[Module] = field(default_factory=list)
    counted: int = 0
    stored: int = 0


def pairs(model: Model, modules: list[Module], widths: tuple[int, int]) -> dict[ModulePlace, Pair]:
    """Pairs by name where possible. Checkpoints fuse and rename matrices, so the rest are paired by layer."""
    found: dict[ModulePlace, Pair] = defaultdict(Pair)
    stored = {(each.layer, _plain(each.name)) for each in modules if each.is_matrix}
    for layer, block, matrix in matrices(model):
        named = layer, _plain(matrix.name)
        rest = layer, _OTHER_EXPERTS if isinstance(block, Experts) else _OTHERS
        pair = found[named if named in stored else rest]
        pair.matrices.append(Counted(matrix, block.copies))
        pair.counted += matrix.parameters * block.copies
    found[VECTORS].counted = model.parameters - sum(pair.counted for pair in found.values())
    for module in modules:
        named = module.layer, _plain(module.name)
        is_routed = _EXPERTS.search(module.name) or len(module.tensor.shape) > 2
        rest = module.layer, _OTHER_EXPERTS if is_routed else _OTHERS
        found[VECTORS if not module.is_matrix else named if named in found else rest].modules.append(module)
    for pair in found.values():
        least, most = parameter_range(pair.modules, widths)
        pair.stored = min(max(pair.counted, least), most)
    return dict(found)


def matrices(model: Model) -> Iterator[tuple[int | None, Block, Matrix]]:
    """Yields each matrix with its layer and block. A tied head's last matrix is skipped."""
    yield from ((None, model.embedding, matrix) for matrix in model.embedding.matrices)
    for index, layer in enumerate(model.layers):
        yield from ((index, block, matrix) for block in layer.blocks for matrix in block.matrices)
    yield from ((None, model.head, matrix) for matrix in model.head.matrices[: -1 if model.tied else None])


def parameter_range(modules: list[Module], widths: tuple[int, int]) -> tuple[int, int]:
    """Returns bounds on the parameters, because a header does not give the bits of a packed parameter."""
    least = most = 0
    for module in modules:
        if not module.is_packed:
            least, most = least + module.elements, most + module.elements
            continue
        narrowest, widest = widths
        if module.tensor.dtype == "I8":  # int8 weights that are not packed have this type too
            narrowest, widest = min(narrowest, 8), 8
        least, most = least + module.weight_bytes * 8 // widest, most + module.weight_bytes * 8 // narrowest
    return least, most


def packed_widths(model: Model, fields: Mapping[str, object]) -> tuple[int, int]:
    """Returns the fewest and the most bits that the config gives to any packed parameter."""
    formats = {matrix.dtype.name for block in model.layer_blocks() for matrix in block.matrices}
    widths = {
        int(match[1]) for name in formats if (match := re.fullmatch(r"(?:int|nf|mxfp|nvfp)(\d+)", name))
    }
    if model.unknown_method or not widths:
        return _ANY_WIDTH
    widths.update(_stated_widths(fields, depth=4))
    return min(widths), max(widths)


def _stated_widths(fields: Mapping[str, object], depth: int) -> Iterator[int]:
    """Yields every bit width in the config, including those of modules whose names we cannot match."""
    is_integer = fields.get("type") != "float"
    for key, value in fields.items():
        if is_integer and key in BIT_WIDTH_KEYS and isinstance(value, int) and 0 < value < 16:
            yield value
        elif depth and isinstance(value, dict) and not re.search("activations|cache", key):
            yield from _stated_widths(value, depth - 1)


def _plain(name: str) -> str:
    return _EXPERTS.sub("experts", name)
