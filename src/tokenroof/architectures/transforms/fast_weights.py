"""End-to-end test-time training (TTT-E2E): each sequence trains a second FFN in the last layers."""

import math
from dataclasses import replace

from tokenroof.architectures.blocks import Attention, FastWeights, FeedForward, Matrix
from tokenroof.architectures.model import Layer, Model
from tokenroof.base.errors import InputError

_TRAINED_SHARE = 0.25
_WIDTH_STEP = 256


def with_fast_weights(model: Model, chunk_tokens: int, layers: int | None, inner: int | None) -> Model:
    """By default, the last quarter of the layers are trained, and FFNs shrink to keep the model's size."""
    if any(
        [type(block) for block in layer.blocks] != [Attention, FeedForward] for layer in model.layer_kinds[0]
    ):
        raise InputError(
            f"ttt-e2e needs attention and one dense FFN in every layer, which {model.name} lacks; choose a "
            "dense model."
        )
    count = len(model.layers)
    trained = layers or math.ceil(count * _TRAINED_SHARE)
    if trained > count:
        raise InputError(f"ttt-e2e cannot train {trained} of the {count} layers; lower layers.")

    def changed(place: int, layer: Layer) -> Layer:
        attention, ffn = layer.blocks
        assert isinstance(attention, Attention)
        kept = ffn.matrices[-1].inputs * count / (count + trained)
        width = inner or math.ceil(kept / _WIDTH_STEP) * _WIDTH_STEP
        ffn = replace(ffn, matrices=tuple(_with_inner(matrix, width) for matrix in ffn.matrices))
        if place < count - trained:
            return replace(layer, blocks=(attention, ffn))
        # The loss needs every token's logits. Its gradient then passes back through the head and these
        # layers, and is also taken for the fast weights themselves.
        head = 2 * model.head.parameters * (place == count - 1)
        fast = FastWeights(
            matrices=tuple(replace(matrix, dtype=model.dtype, stored_ratio=1.0) for matrix in ffn.matrices),
            chunk_tokens=chunk_tokens,
            gradient_flops=2 * (attention.parameters + 3 * ffn.parameters + head),
            attention=attention,
        )
        return replace(layer, blocks=(attention, ffn, fast))

    return replace(model, layers=tuple(changed(place, layer) for place, layer in enumerate(model.layers)))


def _with_inner(matrix: Matrix, inner: int) -> Matrix:
    return replace(matrix, inputs=inner) if matrix.split == "inputs" else replace(matrix, outputs=inner)
