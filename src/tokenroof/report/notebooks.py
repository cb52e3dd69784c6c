"""A view as the output of a notebook's cell."""

from dataclasses import astuple
from itertools import groupby

from IPython.display import publish_display_data
from plotly.graph_objects import Figure  # type: ignore[import-untyped]

from tokenroof.base.results import Result
from tokenroof.report import markup
from tokenroof.report.views import view_of
from tokenroof.report.views.charts import CONTROLS
from tokenroof.report.views.parts import Chart


def display_result(result: Result) -> None:
    """Charts go through plotly's renderer, which sends only their data to a front end that has plotly."""
    view = view_of(result)
    blocks: list[str | Chart] = [f"<style>{markup.STYLE}</style>", markup.element("h1", view.headline)]
    if view.figures:  # as a table, which still reads well once an untrusted notebook has lost its styles
        blocks.append(markup.table(list(zip(*map(astuple, view.figures), strict=True))))
    for section in view.sections:
        blocks.append(markup.element("h2", section.heading))
        for part in section.parts:
            if isinstance(part, Chart):
                blocks += [markup.element("h3", part.title), part, markup.caption(part)]
            else:
                blocks.append(markup.text_part(part))
    blocks.append(markup.assumptions(view))

    plain = repr(result)  # for a console, which shows nothing else
    for _, run in groupby(filter(None, blocks), type):
        parts = list(run)
        if isinstance(chart := parts[0], Chart):
            # Unlike `show`, this needs no nbformat, and never opens a browser.
            figure = Figure(list(chart.traces), {"template": "none", **chart.layout}, skip_invalid=True)
            bundle = figure._repr_mimebundle_(config=CONTROLS)
        else:
            # The classes keep Jupyter from reading two prices as the ends of a formula.
            html = f'<div class="tokenroof tex2jax_ignore mathjax_ignore">{"".join(map(str, parts))}</div>'
            bundle = {"text/html": html}
        publish_display_data(bundle | {"text/plain": plain})  # type: ignore[no-untyped-call]
        plain = ""
