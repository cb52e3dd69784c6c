"""Reads a model from its config, checks it against the checkpoint's tensors, and takes its size from them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from tokenroof.architectures.config import standard_overrides
from tokenroof.architectures.config_reader import read_model
from tokenroof.architectures.model import Model
from tokenroof.architectures.quantization.checkpoints import with_precision_warning
from tokenroof.architectures.tensors.checkpoint import Checkpoint
from tokenroof.architectures.tensors.inventory import take_inventory
from tokenroof.architectures.tensors.matches import matrices, packed_widths, pairs
from tokenroof.architectures.tensors.miscounts import miscount
from tokenroof.architectures.tensors.tied_embeddings import settled_fields
from tokenroof.architectures.tensors.weights import (
    with_stored_towers,
    with_stored_weights,
    without_tower_warnings,
)
from tokenroof.base.errors import InputError


def checked_model(checkpoint: Checkpoint, name: str, overrides: Mapping[str, object]) -> Model:
    """Overrides may correct a config that is wrong about its tensors, or describe another model."""
    model, given = read_model(checkpoint.fields, name, overrides), standard_overrides(overrides)
    if checkpoint.tensors and "tie_word_embeddings" not in given:
        fields = settled_fields(checkpoint, model)
        if fields is not checkpoint.fields:
            checkpoint, model = checkpoint._replace(fields=fields), read_model(fields, name, overrides)
    model = replace(model, warnings=model.warnings + checkpoint.warnings)
    if not checkpoint.tensors:
        return model
    family = dict(override for key, override in given.items() if key == "model_type")
    if len(given) > len(family):
        with suppress(InputError):
            stated = read_model(checkpoint.fields, name, family)
            if _weights(model) != _weights(stated):
                return _reshaped(model, stated, _with_stored_sizes(stated, checkpoint, trusts_mtp=True))
    return _with_stored_sizes(model, checkpoint, trusts_mtp="num_nextn_predict_layers" in given)


def _with_stored_sizes(model: Model, checkpoint: Checkpoint, trusts_mtp: bool) -> Model:
    inventory, widths = take_inventory(checkpoint.tensors, model), packed_widths(model, checkpoint.fields)
    paired = pairs(model, inventory.text, widths)
    if problem := miscount(paired):
        raise InputError(f"{model.name}: {problem}")
    return replace(
        with_stored_towers(with_stored_weights(model, inventory, paired), inventory, widths),
        checkpoint_bytes=sum(tensor.bytes * tensor.copies for tensor in checkpoint.tensors),
        mtp_layers=model.mtp_layers if trusts_mtp else _mtp_layers(model.mtp_layers, inventory.has_mtp),
    )


def _mtp_layers(stated: int | None, is_stored: bool) -> int | None:
    if stated is None:
        return int(is_stored)
    # The config may name an MTP head that is in a file outside the index, or that does not exist.
    return stated if is_stored or not stated else None


def _weights(model: Model) -> tuple[object, ...]:
    held = [(layer, matrix, block.copies) for layer, block, matrix in matrices(model)]
    return held, model.parameters, model.tower_parameters


def _reshaped(model: Model, stated: Model, sized: Model) -> Model:
    """An overridden model is sized from its config. Its towers keep their stored size unless overridden."""
    if sized.weight_dtype != stated.weight_dtype == model.weight_dtype:
        warning = (
            f"The checkpoint's tensors are {sized.weight_dtype}, but with --set the weights count as "
            f"{model.weight_dtype}, as the config says; add --weight-dtype."
        )
        model = with_precision_warning(model, warning)
    if model.tower_warnings != stated.tower_warnings or (model.encoder is None) != (stated.encoder is None):
        return model
    return replace(
        without_tower_warnings(model),
        tower_parameters=max(sized.tower_parameters + model.tower_parameters - stated.tower_parameters, 0),
        tower_ratio=sized.tower_ratio if model.dtype == stated.dtype else 1.0,
    )
