"""The view of `sweep`. The best rows and the counts come from every row, however few are drawn."""

import polars as pl

from tokenroof.cost.engines import engine_at
from tokenroof.devices.prices import PRICE_BASES
from tokenroof.report.numbers import counted, dollars, duration, number, share
from tokenroof.report.origins import call_behind
from tokenroof.report.sweeps import MOST_ROWS, input_columns, result_rows
from tokenroof.report.views.parts import Figure, Section, Table, View
from tokenroof.report.views.sweep_charts import Drawing
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.sweep import Sweep

_MOST_TEXTS = 20


def view(sweep: Sweep) -> View:
    frame = sweep.frame
    head = frame.head(MOST_ROWS)
    varied, shared = input_columns(head)
    listed: list[str | Table] = [f"These share {', '.join(shared)}."] if shared else []
    listed.append(Table(result_rows(head, varied)))
    if frame.height > head.height:
        listed.append("--out FILE.csv writes every row.")
    sections = [Section("Rows" if frame.height == head.height else f"The first {head.height} rows", listed)]
    if errors := _commonest(frame["error"]):
        rows = [(text, f"{count:,}") for text, count in errors]
        sections.append(Section("Unanswered", [Table([("The commonest reasons", "rows"), *rows])]))
    warnings = [
        text if count == frame.height else f"{counted(count, 'row')}: {text}"
        for text, count in _commonest(frame["warnings"].filter(frame["warnings"].list.len() > 0).explode())
    ]

    answered = frame["error"].null_count()
    headline, figures = f"{answered:,} of {counted(frame.height, 'point')} answered", []
    if (call := call_behind(sweep)) and call.question.model and "model" not in frame.columns:
        headline += f" for {call.question.model}"
    if answered:
        drawing = Drawing.of(frame)
        figures = _bests(frame, drawing)
        rates = frame["output_tok_s"].drop_nulls().to_numpy()
        headline += f": {' to '.join(dict.fromkeys(map(number, (rates.min(), rates.max()))))} output tokens/s"
        sections.insert(0, Section("Speed, throughput and price", drawing.drawn()))
    notes = [*warnings, *sweep.notes, *(_defaults(call.question) if call else ())]
    return View(headline, figures, sections, notes)


def _defaults(question: Scenario) -> list[str]:
    engine, basis = engine_at(question.engine, question.engine_version), question.price_basis
    price = f"{basis} ({PRICE_BASES[basis]})" if basis in PRICE_BASES else basis
    return [
        f"Where a row does not say: the engine is {engine.name} {engine.version or ''}".rstrip() + ".",
        f"Likewise, prices are {'your own' if question.usd_per_device_hour else price}, at "
        f"{share(question.utilization)} utilization.",
    ]


def _bests(frame: pl.DataFrame, drawing: Drawing) -> list[Figure]:
    wanted = (
        ("Lowest TPOT", "tpot_ms", pl.Series.arg_min, duration),
        ("Lowest TTFT", "ttft_ms", pl.Series.arg_min, duration),
        ("Most throughput", "output_tok_s", pl.Series.arg_max, lambda rate: number(rate, "tok/s")),
        ("Cheapest million out", "usd_per_million_output_tokens", pl.Series.arg_min, dollars),
    )
    return [
        Figure(label, shown(frame[name][at]), ", ".join(drawing.settings(frame.row(at, named=True))))
        for label, name, best, shown in wanted
        if frame[name].count() and (at := best(frame[name])) is not None
    ]


def _commonest(texts: pl.Series) -> list[tuple[str, int]]:
    counts = texts.drop_nulls().rename("text").value_counts().sort("count", "text", descending=[True, False])
    return counts.head(_MOST_TEXTS).rows()
