"""Decides from the tensors whether the head shares the embedding's weights, if the config is unclear."""

from typing import Any

from tokenroof.architectures.config import Config
from tokenroof.architectures.config_reader import text_section
from tokenroof.architectures.model import Model
from tokenroof.architectures.tensors.checkpoint import Checkpoint
from tokenroof.architectures.tensors.inventory import stores_both_tables

_KEY = "tie_word_embeddings"


def settled_fields(checkpoint: Checkpoint, model: Model) -> dict[str, Any]:
    """Releases of transformers differ in the default, and in whether a wrapper or its text model decides."""
    fields, key = checkpoint.fields, text_section(Config(checkpoint.fields, model.name))
    sections = (fields, fields[key]) if key else (fields,)
    stated = {bool(value) for each in sections if (value := Config(each, model.name).get(_KEY)) is not None}
    if len(stated) == 1 or (not stated and model.tied):
        return fields
    tied = {_KEY: not stores_both_tables(checkpoint.tensors, model)}
    return fields | ({key: fields[key] | tied} if key else tied)
