"""What one hardware file or one override states, flattened to dotted paths so that they stack."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenroof.base.errors import InputError, unknown_name
from tokenroof.base.files import read_toml
from tokenroof.devices.schema import HardwareKeys, PriceKeys, read_keys

StatedValues = dict[str, Any]  # values in base units, by dotted path

_NOT_FIGURES = {"name", "description", "base", "family", "usd_per_hour", "sources", "assumed"}
_FILE_ONLY_KEYS = ("base", "sources", "assumed", "format")


@dataclass(frozen=True)
class DeviceLayer:
    labels: Mapping[str, str | None]  # name, description and family, where stated
    figures: StatedValues  # None takes away whatever lies at or under a path
    sources: Mapping[str, str] = field(default_factory=dict)  # by a figure's full path
    base: str | None = None


def is_under(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith(f"{prefix}.")


def file_layer(path: Path) -> DeviceLayer:
    keys = read_keys(read_toml(path), lambda key: f"{path}: {key}" if key else str(path))
    figures = _figures(keys)
    labels = {"name": path.stem, "description": None} | _labels(keys)
    return DeviceLayer(labels, figures, _sources(keys, figures, path), keys.base)


def override_layer(path: str, value: object) -> DeviceLayer:
    """The layer of `--set hardware.PATH=VALUE`."""
    flag = f"--set hardware.{path[:80]}"
    parts = path.split(".")
    if parts[0].strip().lower() in _FILE_ONLY_KEYS:
        raise InputError(f"{flag}: {parts[0]} cannot be overridden; put it in a hardware file.")
    content: Any = _as_toml(value)
    for part in reversed(parts[:5]):  # no key is this deep, so a longer path fails all the same
        content = {part: content}
    keys = read_keys(content, lambda _: flag)
    return DeviceLayer(_labels(keys), _figures(keys))


def stack(layers: Iterable[DeviceLayer]) -> DeviceLayer:
    """The layers as one, the later over the earlier. A source stays only while its figure is unchanged."""
    labels: dict[str, str | None] = {}
    figures: StatedValues = {}
    sources: dict[str, str] = {}
    for layer in layers:
        labels |= layer.labels
        for path, value in layer.figures.items():
            if value is None:
                figures = _without(figures, path)
            elif figures.get(path) != value:
                figures[path] = value
                sources.pop(path, None)
        sources |= layer.sources
    return DeviceLayer(labels, figures, {path: sources[path] for path in figures if path in sources})


def _without(figures: StatedValues, prefix: str) -> StatedValues:
    table = ".".join(prefix.split(".")[:2])
    if table.startswith("memory.") and not any(is_under(path, table) for path in figures):
        tiers = {path.split(".")[1]: None for path in figures if path.startswith("memory.")}
        raise InputError(f"there is no {table} to take away; the tiers are {', '.join(tiers) or 'none'}.")
    return {path: value for path, value in figures.items() if not is_under(path, prefix)}


def _as_toml(value: object) -> object:
    """Quotes, lists and tables that came through the shell intact mean what they would in a file."""
    if isinstance(value, str) and value.lstrip().startswith(('"', "'", "[", "{")):
        with suppress(ValueError, RecursionError):
            return tomllib.loads(f"value = {value}")["value"]
    return value


def _labels(keys: HardwareKeys) -> dict[str, str | None]:
    return keys.model_dump(include={"name", "description", "family"}, exclude_unset=True)


def _figures(keys: HardwareKeys) -> StatedValues:
    figures: StatedValues = {}
    if "usd_per_hour" in keys.model_fields_set:
        figures = {f"price.{basis}": keys.usd_per_hour for basis in PriceKeys.model_fields}
    return figures | _flattened(keys.model_dump(exclude=_NOT_FIGURES, exclude_unset=True))


def _flattened(table: Mapping[str, object], prefix: str = "") -> StatedValues:
    figures: StatedValues = {}
    for key, value in table.items():
        figures |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return figures


def _sources(keys: HardwareKeys, figures: StatedValues, file: Path) -> dict[str, str]:
    """Each figure's source: that of the longest prefix of its path, unless `assumed` has a longer one."""
    claims: dict[str, str | None] = {**(keys.sources or {}), **dict.fromkeys(keys.assumed or ())}
    claims = {_figure_path(typed): source for typed, source in claims.items()}
    sources: dict[str, str | None] = {}
    for prefix in sorted(claims, key=len):
        covered = [path for path in figures if is_under(path, prefix)]
        if not covered:
            hint = "sources and assumed name only figures that the same file states."
            raise InputError(f"{file}: {unknown_name('figure', prefix, figures, hint)}")
        sources |= dict.fromkeys(covered, claims[prefix])
    return {path: source for path, source in sources.items() if source}


def _figure_path(typed: str) -> str:
    path = typed.lower()
    path = path if path.startswith("memory.") else path.replace("-", "_")
    return {"usd_per_hour": "price", "compute.fp16": "compute.bf16"}.get(path, path)
