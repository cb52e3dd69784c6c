"""A result file's names for its model and device are the server's own, and need not be tokenroof's."""

import re
from pathlib import Path

from tokenroof.architectures import catalog
from tokenroof.base.errors import InputError
from tokenroof.devices.catalog import find_catalog_name

# These tools record the checkpoint. The others record whatever name the server answers to.
_RECORD_CHECKPOINTS = ("vllm-bench", "sglang-bench")
_GGUF_ENDING = r"(?i)([-._](ud-)?(b?f|mxfp|[it]?q)\d\w*)?(-\d+-of-\d+)?\.gguf$"


def model_named(name: str | None, tool: str, file: Path, warnings: list[str]) -> str:
    """A catalog name, or the hub id of a recorded checkpoint."""
    mend = "give --model with a catalog name, a hub id or a config.json."
    if name is None:
        raise InputError(f"{file} does not record the model; {mend}")
    if catalog.find(name):
        return name
    if (
        tool in _RECORD_CHECKPOINTS
        and re.fullmatch(catalog.HUB_ID, name)
        and not name.lower().endswith(".gguf")
    ):
        return name
    last_part = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    if found := catalog.find(re.sub(_GGUF_ENDING, "", last_part)):
        warnings.append(f"The model {name[:200]!r} is taken as {found}; if it is another, give --model.")
        return found
    raise InputError(f"{file} calls its model {name[:200]!r}, which is not in the catalog; {mend}")


def hardware_named(name: str | None, file: Path) -> str:
    """Only an exact match counts, since devices with similar names differ widely."""
    mend = "give --hardware with a catalog name (`tokenroof hardware` lists them) or a FILE.toml."
    if name is None:
        raise InputError(f"{file} does not record the hardware; {mend}")
    if found := find_catalog_name(name):
        return found
    raise InputError(f"{file} calls its hardware {name[:200]!r}, which is not in the catalog; {mend}")
