"""A view as the output of a notebook's cell."""

from itertools import groupby

from IPython.display import publish_display_data
from plotly.graph_objects import Figure  # type: ignore[import-untyped]

from tokenroof.base.results import Result
from tokenroof.report import html
from tokenroof.report.charts import CONTROLS
from tokenroof.report.parts import Chart, Table
from tokenroof.report.views import view_of


def display_result(result: Result) -> None:
    """Charts go through plotly's renderer, which sends only their data to a front end that has plotly."""
    view = html.html_view(view_of(result))
    blocks: list[str | Chart] = [f"<style>{html.STYLE}</style>", view.lead_html]
    if view.figures:  # as a table, which still reads well once an untrusted notebook has lost its styles
        columns = ((each.label, each.value, each.note) for each in view.figures)
        blocks.append(html.markup(Table(list(zip(*columns, strict=True)), "<")).html)
    for section in view.sections:
        blocks.append(html.element("h2", section.heading))
        for part in section.parts:
            if isinstance(part, Chart):
                blocks += [html.element("h3", part.title), part, html.note(part.caption)]
            else:
                blocks.append(part.html)
    blocks.append(view.assumptions_html)

    plain = repr(result)  # for a console, which shows nothing else
    for _, run in groupby(filter(None, blocks), type):
        parts = list(run)
        if isinstance(chart := parts[0], Chart):
            # Unlike `show`, this needs no nbformat, and never opens a browser.
            figure = Figure(list(chart.traces), {"template": "none", **chart.layout}, skip_invalid=True)
            bundle = figure._repr_mimebundle_(config=CONTROLS)
        else:
            # The classes keep Jupyter from reading two prices as the ends of a formula.
            text = f'<div class="tokenroof tex2jax_ignore mathjax_ignore">{"".join(map(str, parts))}</div>'
            bundle = {"text/html": text}
        publish_display_data(bundle | {"text/plain": plain})  # type: ignore[no-untyped-call]
        plain = ""
