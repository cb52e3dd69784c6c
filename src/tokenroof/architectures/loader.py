"""Finds the model that a user names: a file, a checkpoint folder, a catalog name or a hub id."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenroof.architectures import catalog
from tokenroof.architectures.config_reader import parse_json, read_model
from tokenroof.architectures.model import Model
from tokenroof.architectures.tensors.checked_model import checked_model
from tokenroof.architectures.tensors.checkpoint import CONFIG, Checkpoint, read_checkpoint, read_config
from tokenroof.architectures.tensors.folder import Folder
from tokenroof.base.errors import InputError, unknown_name
from tokenroof.base.files import exists, is_confined, is_folder, read_text

_WEIGHT_FILES = (".gguf", ".safetensors", ".bin", ".pt")


def load_model(spec: str | Path, overrides: Mapping[str, object] = {}) -> Model:
    """`overrides` replace fields of the config."""
    name = str(spec).strip()
    if not name or "\0" in name:
        raise InputError("the model's name is empty or unreadable; give a catalog name, a hub id or a path.")
    # Unlike `Path.expanduser`, this does not raise an error on an unknown user.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    folder = is_folder(path)
    config = path / CONFIG if folder else path
    if name.lower().endswith(_WEIGHT_FILES) and not folder:
        raise InputError(f"{name} holds weights; give the model's config.json or hub id, and --weight-dtype.")
    if exists(config) and folder:
        return checked_model(read_checkpoint(Folder(path)), name, overrides)
    if exists(config):
        return read_model(_read_config(config), name, overrides)
    if hub_id := catalog.find(name):
        return read_model(catalog.config_of(hub_id), hub_id, overrides)
    if is_confined():
        hint = "The explorer reads no path or hub id; upload the config.json."
        raise unknown_name("model", name, catalog.short_names(), hint)
    if folder:
        raise InputError(f"the folder {path} has no {CONFIG}; give a checkpoint's folder or the file itself.")
    if isinstance(spec, Path) or _looks_like_path(name, path):
        raise InputError(f"there is no file or folder {path}; check the path.")
    if "/" not in name:
        raise unknown_name("model", name, catalog.short_names(), "A hub id (org/name) or a path works too.")
    return checked_model(_fetch_checkpoint(name), name, overrides)


def _looks_like_path(name: str, path: Path) -> bool:
    if name.lower().endswith(".json") or name.startswith((".", "~")) or "\\" in name:
        return True
    return "/" in name and (not re.fullmatch(catalog.HUB_ID, name) or exists(path.parent))


def _read_config(path: Path) -> dict[str, Any]:
    return read_config(Folder(path.parent)) if path.name == CONFIG else parse_json(read_text(path), str(path))


def _fetch_checkpoint(hub_id: str) -> Checkpoint:
    from tokenroof.architectures.hub import fetch

    try:
        return fetch(hub_id)
    except InputError as error:
        nearest = ", ".join(catalog.near_misses(hub_id))
        hint = f"The nearest in the catalog: {nearest}." if nearest else ""
        raise InputError(f"{error} {hint}") from None
