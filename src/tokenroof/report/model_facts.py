"""The reports of `models`."""

from tokenroof.base.units import format_bytes
from tokenroof.deploy.model_facts import ModelCatalog, ModelFacts
from tokenroof.report.layout import BLANK, Lines, Rows, labelled, prose, table, warnings
from tokenroof.report.numbers import UNKNOWN, counted, parameter_count

OTHER_MODELS = "A hub id, a config.json or a checkpoint folder also names a model."


def lines(result: ModelFacts | ModelCatalog, width: int) -> Lines:
    if isinstance(result, ModelCatalog):
        yield from table(catalog_rows(result), "<>>><>")
        yield BLANK
        yield from prose(OTHER_MODELS, width)
        return
    yield from prose(f"{result.model} ({result.family})", width, "bold")
    yield BLANK
    for label, texts in facts(result).items():
        yield from labelled(label, *texts, width=width)
    yield from warnings(dict.fromkeys(result.warnings), width)


def facts(model: ModelFacts) -> dict[str, list[str]]:
    parameters = f"{parameter_count(model.parameters)} ({model.parameters:,})"
    if model.active_parameters != model.parameters:
        parameters += f", {parameter_count(model.active_parameters)} active for a token"
    towers = f"and {parameter_count(model.tower_parameters)} in vision or audio towers"
    cache = [
        f"{format_bytes(model.kv_bytes_per_token)} a token in {model.kv_dtype} "
        f"({counted(model.kv_elements_per_token, 'element')})"
    ]
    if bounded := model.bounded_cache_bytes_per_sequence:
        cache.append(f"and up to {format_bytes(bounded)} a sequence of windows and recurrent state")
    context = model.max_context_tokens
    shape = f"{counted(model.layers, 'layer')} of width {model.hidden_size:,}"
    weights = [f"{format_bytes(model.weights_bytes)} in {model.weight_dtype}"]
    if stored := model.checkpoint_bytes:
        weights.append(f"from the checkpoint's tensors, which take {format_bytes(stored)} on disk")
    unused = {"Unused keys": [", ".join(model.unused_config_keys)]} if model.unused_config_keys else {}
    return {
        "Parameters": [parameters, towers] if model.tower_parameters else [parameters],
        "Weights": weights,
        "KV cache": cache,
        "Context": [f"up to {counted(context, 'token')}" if context else UNKNOWN],
        "Shape": [f"{shape}; a vocabulary of {model.vocabulary_tokens:,}"],
        "Layers": [f"{count} x {kind}" for kind, count in model.layers_by_kind.items()],
        **unused,
    }


def catalog_rows(catalog: ModelCatalog) -> Rows:
    rows = sorted(
        (
            model.short_name or model.model,
            parameter_count(model.parameters),
            parameter_count(model.active_parameters),
            format_bytes(model.weights_bytes),
            model.weight_dtype,
            format_bytes(model.kv_bytes_per_token),
        )
        for model in catalog.models
    )
    return [("Model", "Params", "Active", "Weights", "", "KV/token"), *rows]
