"""Builds a Model from the contents of a config.json."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokenroof.architectures.config import SPELLINGS, Config, standard_overrides
from tokenroof.architectures.families.choice import family_warnings, read_family
from tokenroof.architectures.families.registry import defaults
from tokenroof.architectures.families.towers import AUDIO_TOWERS, TOWERS, encoder_of
from tokenroof.architectures.families.unused_keys import unused_keys
from tokenroof.architectures.model import Model
from tokenroof.architectures.quantization.checkpoints import with_checkpoint_precision
from tokenroof.base.errors import InputError

_TEXT_SECTIONS = ("text_config", "llm_config", "language_config")
_TOWER_SECTIONS = ("vision_config", "audio_config")
_INHERITED = (
    *("model_type", "architectures", "is_encoder_decoder", "tie_word_embeddings", *_TOWER_SECTIONS),
    *("dtype", *SPELLINGS["dtype"], "quantization_config", *SPELLINGS["quantization_config"]),
)


def parse_json(text: str, source: str) -> dict[str, Any]:
    if not text.strip():
        raise InputError(f"{source} is empty; download it again, or give a model's config.json.")
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is not valid JSON: {error}; fix it or download it again.") from None
    if not isinstance(fields, dict):
        raise InputError(f"{source} does not hold a JSON object; give a model's config.json.")
    return fields


def read_model(fields: Mapping[str, Any], name: str, overrides: Mapping[str, object] = {}) -> Model:
    model, config = _read(fields, name, overrides)
    given, idle = standard_overrides(overrides), []
    for key in config.changed_keys():
        others = dict(override for each, override in given.items() if each != key)
        with suppress(InputError):  # the config cannot be read without this override
            if _costs_the_same(model, _read(fields, name, others)[0]):
                idle.append(f"model.{given[key][0][:80]} changes nothing: the model is the same without it.")
    return replace(model, warnings=(*model.warnings, *idle))


def text_section(outer: Config) -> str | None:
    """Returns the key under which a multimodal config holds its text model."""
    return next((key for key in _TEXT_SECTIONS if outer.section(key).fields), None)


def _read(fields: Mapping[str, Any], name: str, overrides: Mapping[str, object]) -> tuple[Model, Config]:
    outer = Config(fields, name)
    text = fields[key] if (key := text_section(outer)) else None
    config = Config(_text_fields(fields, text) if text else fields, name, overrides)
    model = replace(read_family(config, nested=bool(text)), mtp_layers=_mtp_layers(config))
    model = _with_towers(model, config, outer)
    model = with_checkpoint_precision(model, config)
    classes = config.items("architectures", str)  # This is read first, or it would count as unused.
    unused = unused_keys(config, model.family)
    warnings = family_warnings(config, model.family, unused, classes)
    model = replace(model, warnings=(*model.warnings, *warnings), unused_keys=tuple(unused))
    config.refuse_unused_overrides()
    return model, config


def _costs_the_same(one: Model, other: Model) -> bool:
    compared = (
        each.name for each in dataclasses.fields(Model) if not each.name.endswith(("warnings", "unused_keys"))
    )
    return all(getattr(one, name) == getattr(other, name) for name in compared)


def _text_fields(outer: Mapping[str, Any], text: Mapping[str, Any]) -> dict[str, Any]:
    inherited = {key: outer[key] for key in _INHERITED if key in outer and text.get(key) in (None, "")}
    return {**text, **inherited}


def _mtp_layers(config: Config) -> int | None:
    key = "num_nextn_predict_layers"
    if not config.overridden(key) and not config.flag("use_mtp", True):
        return 0
    return None if config.get(key) is None else config.optional_count(key)


def _with_towers(model: Model, config: Config, outer: Config) -> Model:
    wrapper = outer.text("model_type")
    sections = [*filter(config.get, _TOWER_SECTIONS), *_other_networks(outer)]
    uncounted = [key.removesuffix("_config")[:40] for key in sections]
    if "vision" in uncounted and wrapper in TOWERS:
        vision = config.section("vision_config")
        vision.defaults = defaults(f"{wrapper} vision", nested=True)
        encoder = encoder_of(wrapper, vision, model.width)
        model = replace(model, tower_parameters=encoder.parameters, encoder=encoder)
        uncounted.remove("vision")
    if "audio" in uncounted and wrapper in AUDIO_TOWERS:
        audio = config.section("audio_config")
        audio.defaults = defaults(f"{wrapper} audio", nested=True)
        parameters = model.tower_parameters + AUDIO_TOWERS[wrapper](audio, model.width)
        model = replace(model, tower_parameters=parameters)
        uncounted.remove("audio")
    warnings = tuple(
        f"the {tower} tower is not counted, and its weights need memory too; a hub id or a checkpoint folder "
        "gives their size."
        for tower in uncounted
    )
    return replace(model, warnings=model.warnings + warnings, tower_warnings=warnings)


def _other_networks(outer: Config) -> list[str]:
    """Finds the sections that describe another network, such as a resampler or a speech decoder."""
    return [
        key
        for key, fields in outer.fields.items()
        if key.endswith("_config")
        and key not in (*_TEXT_SECTIONS, *_TOWER_SECTIONS, "attn_config", "ffn_config")
        and isinstance(fields, Mapping)
        and Config(fields, outer.source).get("hidden_size")
    ]
