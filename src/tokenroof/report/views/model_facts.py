"""The views of `models`."""

from tokenroof.base.units import format_bytes
from tokenroof.deploy.model_facts import ModelCatalog, ModelFacts
from tokenroof.report.model_facts import OTHER_MODELS, catalog_rows, facts
from tokenroof.report.numbers import UNKNOWN, counted, parameter_count
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Chart, Figure, Section, Table, View
from tokenroof.steady.fit import USUAL_CONTEXTS


def view(result: ModelFacts | ModelCatalog) -> View:
    return _catalog(result) if isinstance(result, ModelCatalog) else _model(result)


def _model(model: ModelFacts) -> View:
    parameters, weights = parameter_count(model.parameters), format_bytes(model.weights_bytes)
    context = model.max_context_tokens
    figures = [
        Figure("Parameters", parameters, f"{parameter_count(model.active_parameters)} active for a token"),
        Figure("Weights", weights, f"in {model.weight_dtype}"),
        Figure("KV cache", format_bytes(model.kv_bytes_per_token), f"a token, in {model.kv_dtype}"),
        Figure("Longest context", f"{context:,}" if context else UNKNOWN, "tokens"),
    ]
    rows = [
        (label * (not at), text) for label, texts in facts(model).items() for at, text in enumerate(texts)
    ]
    sections = [Section("What it is made of", [_memory(model), Table([("Family", model.family), *rows])])]
    headline = f"{model.model}: {parameters} parameters, {weights} in {model.weight_dtype}"
    return View(headline, figures, sections, model.warnings)


def _memory(model: ModelFacts) -> Chart:
    longest = model.max_context_tokens or USUAL_CONTEXTS[-1]
    contexts = [*(each for each in USUAL_CONTEXTS if each < longest), longest]
    caches = [model.kv_bytes_per_token * each + model.bounded_cache_bytes_per_sequence for each in contexts]
    sizes = [model.weights_bytes, *caches]
    trace = charts.bars("memory", [size / 1e9 for size in sizes], texts=map(format_bytes, sizes))
    trace["marker"] = {"color": [charts.colour(0), *[charts.colour(1)] * len(caches)]}
    names = ["weights", *(f"cache at {each:,}" for each in contexts)]
    caption = "The cache is that of one sequence of so many tokens, before sharding."
    caption += " Windows are counted as full." * bool(model.bounded_cache_bytes_per_sequence)
    return Chart("Weights against the cache", [trace], charts.bar_layout("Memory (GB)", names), caption)


def _catalog(catalog: ModelCatalog) -> View:
    models = catalog.models
    names = [f"{each.short_name or each.model}\n{format_bytes(each.weights_bytes)}" for each in models]
    weights = [each.weights_bytes / 1e9 for each in models]
    charted: dict[str, tuple[str, list[float | None]]] = {
        "Active parameters": ("billions", [each.active_parameters / 1e9 for each in models]),
        "KV cache": ("kB a token", [each.kv_bytes_per_token / 1e3 or None for each in models]),
    }
    drawn = [
        Chart(
            f"{name} against weights",
            [charts.markers("models", weights, values, hovers=names)],
            charts.layout(
                charts.log_axis("Weights (GB)", weights), charts.log_axis(f"{name} ({unit})", values)
            ),
            "Point at a marker for its model.",
        )
        for name, (unit, values) in charted.items()
    ]
    sections = [Section("Sizes", drawn), Section("Models", [Table(catalog_rows(catalog)), OTHER_MODELS])]
    return View(f"The catalog has {counted(len(models), 'model')}", [], sections, [])
