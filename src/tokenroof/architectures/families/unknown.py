"""A family without a reader is estimated as a plain transformer, unless its keys show that it is not one."""

import re
from dataclasses import replace

from tokenroof.architectures.config import Config
from tokenroof.architectures.families.unused_keys import STRUCTURES, listed
from tokenroof.architectures.model import Model
from tokenroof.architectures.parts.decoder import decoder
from tokenroof.architectures.parts.traits import llama_traits
from tokenroof.architectures.parts.windows import sliding_patterns

LANGUAGE_MODEL_CLASS = r"CausalLM|LMHead|ConditionalGeneration|ModelLM"
_ENCODER_TYPE = r"bert|electra|^(m?t5|bart|whisper|vit|clip|siglip|resnet|dino|wav2vec)"
_HARMLESS = r"^(num_hidden|n|num|max_window|num_nextn_predict)_layers$|^mtp_"
_UNGATED = r"relu|^gelu(_new|_fast)?$|xielu"


def unknown_family(config: Config) -> Model:
    family = config.text("model_type")
    classes = config.items("architectures", str)
    if classes and not re.search(LANGUAGE_MODEL_CLASS, " ".join(classes)):
        raise config.error(
            f"{classes[0][:60]} is not a causal language model; choose one that generates text."
        )
    activation = config.text("hidden_act") or config.text("activation_function")
    gated = not re.search(_UNGATED, activation)
    traits = llama_traits(config)
    if not gated:
        traits = traits._replace(ffn_matrices=("up_proj", "down_proj"))
    patterns = sliding_patterns(config) if config.flag("use_sliding_window", True) else []
    model = decoder(config, traits, patterns=patterns)
    warning = (
        f"{_subject(family)}, so it is estimated from its standard keys as a dense transformer "
        f"with {'a gated' if gated else 'an ungated'} FFN "
        f"and {'tied' if model.tied else 'untied'} embeddings."
    )
    return replace(model, family=family or "unknown", warnings=(warning,))


def _subject(family: str) -> str:
    return f"model_type {family[:60]!r} is an unknown family" if family else "the config names no model_type"


def refuse_encoders(config: Config) -> None:
    family = config.text("model_type")
    has_encoder_keys = config.flag("is_encoder_decoder") or "type_vocab_size" in config.fields
    if has_encoder_keys or re.search(_ENCODER_TYPE, family):
        raise config.error(
            f"{family[:60] or 'this'} is an encoder or encoder-decoder model; "
            "choose a decoder-only language model."
        )


def other_structure(config: Config) -> str | None:
    """Returns a message if the config's keys show that the model is not a plain transformer."""
    stated = [key for key, value in config.fields.items() if value and not re.search(_HARMLESS, key)]
    for structure, pattern in STRUCTURES.items():
        if keys := [key for key in stated if re.search(pattern, key)]:
            return (
                f"{_subject(config.text('model_type'))}, and its keys ({listed(keys, 3)}) show {structure}, "
                "which would be miscounted"
            )
    return None
