"""A view as one HTML page that needs no other file and asks for none."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from tokenroof.base.files import replacing
from tokenroof.report import html
from tokenroof.report.charts import CONTROLS
from tokenroof.report.parts import Chart, Facts, View

_MOST_LISTED = 100
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; max-width: 1160px;
  margin: 1.5em auto; padding: 0 1em; }
section { display: grid; gap: 1.2em 2em; align-items: start;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); }
section > :is(p, .wide, .table:only-child) { grid-column: 1 / -1; margin: 0; }
@media (min-width: 760px) {
  body.tokenroof .figures:has(> :nth-child(7)) { grid-template-columns: repeat(4, 1fr); }
}
a { color: #0072B2; }
@media (max-width: 500px) { body { font-size: 14px; } }
footer { margin-top: 2em; color: #555; }
"""
_SCRIPT = f"""
for (const chart of document.querySelectorAll(".chart")) {{
  const {{ traces, layout }} = JSON.parse(chart.nextElementSibling.textContent);
  Plotly.newPlot(chart, traces, layout, {json.dumps(CONTROLS)});
}}
"""


def write_page(view: View, inputs: Mapping[str, object], path: Path) -> None:
    given = {name.rstrip("_").replace("_", "-"): _spelled(value) for name, value in inputs.items()}
    shown = html.html_view(view)
    count = len(shown.assumptions)
    body = [
        shown.lead_html,
        shown.figures_html,
        f'<p><a href="#assumptions">Assumptions and warnings: {count}</a></p>' if count else "",
        *map(_section, shown.sections),
        shown.assumptions_html,
        _section(html.HtmlSection("Inputs", [html.markup(Facts(given) if given else "None were given.")])),
    ]
    page = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<link rel="icon" href="data:,">
{html.element("title", view.headline)}
<style>{_STYLE}{html.STYLE}</style>
</head>
<body class="tokenroof">
{"".join(body)}
<footer>tokenroof {version("tokenroof")}</footer>
<script>{get_plotlyjs()}</script>
<script>{_SCRIPT}</script>
</body>
</html>
"""
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _section(section: html.HtmlSection) -> str:
    parts = (_chart(each) if isinstance(each, Chart) else each.html for each in section.parts)
    return f"{html.element('h2', section.heading)}<section>{''.join(parts)}</section>"


def _chart(chart: Chart) -> str:
    # Without a "<", nothing in the data can end its script element.
    plot = {"traces": chart.traces, "layout": chart.layout}
    data = json.dumps(plot, allow_nan=False).replace("<", "\\u003c")
    height = int(chart.layout.get("height", 450))
    return (
        f'<figure>{html.element("h3", chart.title)}<div class="chart" style="height: {height}px"></div>'
        f'<script type="application/json">{data}</script>{html.note(chart.caption)}</figure>'
    )


def _spelled(value: object) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{name} = {_spelled(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        listed = [
            f"({_spelled(each)})" if isinstance(each, Mapping) else _spelled(each)
            for each in value[:_MOST_LISTED]
        ]
        return ", ".join(listed) + f" and {len(value) - len(listed):,} more" * (len(value) > len(listed))
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
