"""The view of `models`: one model, or the catalog."""

from tokenroof.base.units import format_bytes
from tokenroof.deploy.model_facts import ModelCatalog, ModelFacts
from tokenroof.report import charts
from tokenroof.report.numbers import UNKNOWN, counted, parameter_count
from tokenroof.report.parts import Chart, Facts, Figure, PageOnly, Table, View, ViewPart
from tokenroof.steady.fit import USUAL_CONTEXTS


def view(result: ModelFacts | ModelCatalog) -> View:
    return _catalog(result) if isinstance(result, ModelCatalog) else _model(result)


def _model(model: ModelFacts) -> View:
    parameters, weights = parameter_count(model.parameters), format_bytes(model.weights_bytes)
    context = model.max_context_tokens
    highlights = [
        Figure("Parameters", parameters, f"{parameter_count(model.active_parameters)} active per token"),
        Figure("Weights", weights, f"in {model.weight_dtype}"),
        Figure("KV cache", format_bytes(model.kv_bytes_per_token), f"per token, in {model.kv_dtype}"),
        Figure("Longest context", f"{context:,}" if context else UNKNOWN, "tokens"),
    ]
    parts: list[ViewPart] = [_facts(model), PageOnly(lambda: [_memory_chart(model)])]
    headline = f"{model.model} ({model.family}): {parameters} parameters, {weights} in {model.weight_dtype}"
    return View(headline, {"Architecture": parts}, list(dict.fromkeys(model.warnings)), highlights=highlights)


def _facts(model: ModelFacts) -> Facts:
    parameters = f"{parameter_count(model.parameters)} ({model.parameters:,})"
    if model.active_parameters != model.parameters:
        parameters += f", {parameter_count(model.active_parameters)} active per token"
    towers = f"and {parameter_count(model.tower_parameters)} in vision or audio towers"
    weights = [f"{format_bytes(model.weights_bytes)} in {model.weight_dtype}"]
    if stored := model.checkpoint_bytes:
        weights.append(f"from the checkpoint's tensors, which take {format_bytes(stored)} on disk")
    elements = counted(model.kv_elements_per_token, "element")
    cache = [f"{format_bytes(model.kv_bytes_per_token)} per token in {model.kv_dtype} ({elements})"]
    if bounded := model.bounded_cache_bytes_per_sequence:
        cache.append(f"and up to {format_bytes(bounded)} per sequence of windows and recurrent state")
    context = model.max_context_tokens
    shape = f"{counted(model.layers, 'layer')} of width {model.hidden_size:,}"
    facts: dict[str, str | list[str]] = {
        "Parameters": [parameters, towers] if model.tower_parameters else parameters,
        "Weights": weights,
        "KV cache": cache,
        "Context": f"up to {counted(context, 'token')}" if context else UNKNOWN,
        "Shape": f"{shape}; a vocabulary of {model.vocabulary_tokens:,}",
        "Layers": [f"{count} x {kind}" for kind, count in model.layers_by_kind.items()],
        "Unused keys": ", ".join(model.unused_config_keys),
    }
    return Facts(facts)


def _memory_chart(model: ModelFacts) -> Chart:
    longest = model.max_context_tokens or USUAL_CONTEXTS[-1]
    contexts = [*(each for each in USUAL_CONTEXTS if each < longest), longest]
    caches = [model.kv_bytes_per_token * each + model.bounded_cache_bytes_per_sequence for each in contexts]
    sizes = [model.weights_bytes, *caches]
    trace = charts.bars("memory", [size / 1e9 for size in sizes], texts=map(format_bytes, sizes))
    trace["marker"] = {"color": [charts.color(0), *[charts.color(1)] * len(caches)]}
    names = ["weights", *(f"cache at {each:,}" for each in contexts)]
    caption = "The cache is that of one sequence of so many tokens, before sharding."
    caption += " Windows are counted as full." * bool(model.bounded_cache_bytes_per_sequence)
    return Chart("Weights against the cache", [trace], charts.bar_layout("Memory (GB)", names), caption)


def _catalog(catalog: ModelCatalog) -> View:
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
    note = "A hub id, a config.json or a checkpoint folder also names a model."
    table = Table([("Model", "Params", "Active", "Weights", "", "KV/token"), *rows], "<>>><>", note=note)
    parts: list[ViewPart] = [PageOnly(lambda: _catalog_charts(catalog.models)), table]
    return View(f"The catalog has {counted(len(rows), 'model')}", {"Models": parts})


def _catalog_charts(models: list[ModelFacts]) -> list[Chart]:
    names = [f"{each.short_name or each.model}\n{format_bytes(each.weights_bytes)}" for each in models]
    weights = [each.weights_bytes / 1e9 for each in models]
    charted: dict[str, tuple[str, list[float | None]]] = {
        "Active parameters": ("billions", [each.active_parameters / 1e9 for each in models]),
        "KV cache": ("kB per token", [each.kv_bytes_per_token / 1e3 or None for each in models]),
    }
    drawn, across = [], charts.log_axis("Weights (GB)", weights)
    for name, (unit, values) in charted.items():
        traces = [charts.markers("models", weights, values, hovers=names)]
        layout = charts.layout(across, charts.log_axis(f"{name} ({unit})", values))
        drawn.append(Chart(f"{name} against weights", traces, layout, "Point at a marker for its model."))
    return drawn
