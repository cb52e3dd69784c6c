"""Adds images to a model's prompts."""

from dataclasses import replace

from tokenroof.architectures.model import ImagePrompt, Model
from tokenroof.base.errors import InputError


def with_images(model: Model, tokens: int, images: int) -> Model:
    if model.encoder is None:
        raise InputError(
            f"{model.name} has no vision encoder that tokenroof knows; drop --image-tokens, or choose a "
            "model such as qwen2.5-vl-7b."
        )
    if images > tokens:
        raise InputError(f"{images} images cannot make {tokens} tokens; --image-tokens is their total.")
    return replace(model, image_prompt=ImagePrompt(tokens, images))
