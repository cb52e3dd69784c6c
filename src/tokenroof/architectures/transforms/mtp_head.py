"""The multi-token prediction (MTP) head, as a draft model."""

from dataclasses import replace

from tokenroof.architectures.blocks import Attention, ExpertRouter, Matrix
from tokenroof.architectures.model import Layer, Model


def prediction_head(model: Model) -> Model:
    """Follows DeepSeek-V3: a projection of the last hidden state and the next token, then one layer."""
    attending = [
        layer for layer in model.layers if any(isinstance(block, Attention) for block in layer.blocks)
    ]
    projection = Matrix(
        "eh_proj", 2 * model.width, model.width, "draft projection", "none", dtype=model.dtype
    )
    layer = Layer((ExpertRouter(matrices=(projection,)), *(attending or model.layers)[-1].blocks))
    return replace(model, layers=(layer,), shares_embeddings=True, tower_parameters=0, image_prompt=None)
