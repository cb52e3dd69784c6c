"""The shapes of well-known models, for use offline.

Each entry of catalog.json is filed under a hub id. It has the fields that the readers use from the
config.json and hf_quant_config.json of that model, or of a quantized copy. `like` names an entry whose fields
it inherits, and `also` lists other checkpoints of the same shape.
"""

import json
import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

HUB_ID = r"\w[\w.-]*/\w[\w.-]*"


def catalog_ids() -> list[str]:
    return list(_entries())


def short_name(hub_id: str) -> str:
    name = hub_id.rpartition("/")[2].lower()
    return re.sub(r"^(meta|nvidia|ai21|c4ai)-|-(instruct|it|hf|bf16|v0\.1)(?=(-v0\.1|-fp8)?$)", "", name)


def short_names() -> list[str]:
    return [short_name(hub_id) for hub_id in _entries()]


def find(name: str) -> str | None:
    """Returns the hub id for a name. Another publisher's model of the same name does not match."""
    publisher, _, model = name.lower().rpartition("/")
    candidates = [hub_id for hub_id in _owners() if publisher in ("", hub_id.lower().partition("/")[0])]
    exact = (hub_id for hub_id in candidates if hub_id.lower().partition("/")[2] == model)
    wanted = short_name(model)
    loose = (hub_id for hub_id in candidates if short_name(hub_id) == wanted)
    return None if name.startswith("/") else next(exact, None) or next(loose, None)


def near_misses(hub_id: str) -> list[str]:
    by_name = {short_name(known): known for known in _entries()}
    return [by_name[name] for name in get_close_matches(short_name(hub_id[:100]), by_name, 3, 0.7)]


def config_of(hub_id: str) -> dict[str, Any]:
    entry = _entries()[_owners()[hub_id]]
    return {**(config_of(entry["like"]) if "like" in entry else {}), **entry["config"]}


@cache
def _entries() -> dict[str, dict[str, Any]]:
    return dict(json.loads(Path(__file__).with_name("catalog.json").read_bytes()))


@cache
def _owners() -> dict[str, str]:
    """Maps every hub id, including those under `also`, to its entry."""
    return {
        hub_id: owner for owner, entry in _entries().items() for hub_id in (owner, *entry.get("also", ()))
    }
