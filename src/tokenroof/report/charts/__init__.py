"""Traces, axes and layouts in plotly's JSON, complete without a template.

The builders take plain text and escape it. Further keywords go into the JSON as they are.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from tokenroof.report.console import printable

Json = dict[str, Any]
Numbers = Iterable[float | None]

# Okabe and Ito's palette for color-blind readers, less its faint yellow. Shapes repeat the distinction.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "triangle-down", "star")
INK, GRAY, PALE = "#1a1a1a", "#767676", "#d9d9d9"
CONTROLS = {"displaylogo": False, "responsive": True, "modeBarButtons": [["toImage", "resetScale2d"]]}

USER_SPEED = "Speed (tok/s per user)"
THROUGHPUT = "Throughput (output tok/s)"
PRICE = "Price ($/1M output tokens)"

_LONGEST_LABEL = 40
_MOST_TICKS = 7


def as_text(text: object) -> str:
    """Safe inside an element, and in a chart's labels, where plotly would read tags and $TeX$."""
    return escape(printable(str(text)), quote=False).replace("$", "&#36;")


def label(text: object, longest: int = _LONGEST_LABEL) -> str:
    """As text, with the middle cut from a name that would crowd the chart out."""
    whole, half = str(text), longest // 2
    return as_text(whole if len(whole) <= longest else f"{whole[: half - 1]}…{whole[-half:]}")


def color(place: int) -> str:
    return COLORS[place % len(COLORS)]


def numbers(values: Numbers) -> list[float | None]:
    """Plain floats of six digits. JSON has no NaN, so an unknown is None, which plotly leaves out."""
    return [None if each is None or not math.isfinite(each) else float(f"{each:.6g}") for each in values]


def axis(title: str, **more: Any) -> Json:
    """The title ends with its unit."""
    return {
        "title": {"text": as_text(title), "standoff": 8, "font": {"size": 12}},
        "automargin": True,
        "gridcolor": "#ececec",
        "linecolor": GRAY,
        "showline": True,
        "zeroline": False,
        "rangemode": "tozero",
        "separatethousands": True,
        **more,
    }


def log_axis(title: str, values: Numbers, **more: Any) -> Json:
    """It spans `values`, with few enough round ticks for a phone."""
    decades = [math.log10(each) for each in numbers(values) if each and each > 0] or [0.0]
    margin = max(0.06 * (max(decades) - min(decades)), 0.1)
    low, high = min(decades) - margin, max(decades) + margin
    powers = range(math.floor(low), math.ceil(high) + 1)
    for steps in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [float(f"{step}e{power}") for power in powers for step in steps]
        ticks = [tick for tick in ticks if low <= math.log10(tick) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    ticks = ticks[:: math.ceil(len(ticks) / _MOST_TICKS) or 1]
    scale = {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": list(map(_tick, ticks))}
    return axis(title, **scale | more)


def name_axis(names: Sequence[object], **more: Any) -> Json:
    """For `bars` and `stack`: the names from the top down. Rows go by place, so two may look alike."""
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [f"{label(name, 24)} " for name in names],
        "range": [len(names) - 0.4, -0.6],
        "automargin": True,
        "showgrid": False,
        "zeroline": False,
        "fixedrange": True,
        **more,
    }


def layout(x: Json, y: Json, height: int = 360, **more: Any) -> Json:
    return {
        "xaxis": x,
        "yaxis": y,
        "height": height,
        "margin": {"l": 10, "r": 16, "t": 16, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": INK},
        "paper_bgcolor": "#fff",
        "plot_bgcolor": "#fff",
        "colorway": list(COLORS),
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        **more,
    }


def bar_layout(title: str, names: Sequence[object], **more: Any) -> Json:
    """As tall as its rows need."""
    return layout(axis(title), name_axis(names), 110 + 28 * len(names)) | more


def line(
    name: str, x: Numbers, y: Numbers, place: int = 0, hovers: Iterable[str] | None = None, **more: Any
) -> Json:
    """`place` picks the color. `hovers` has a text for each point, in which a line break is kept."""
    return _trace("scatter", name, x, y, hovers) | {"mode": "lines", "line": {"color": color(place)}} | more


def markers(
    name: str,
    x: Numbers,
    y: Numbers,
    place: int = 0,
    hovers: Iterable[str] | None = None,
    size: float | list[float] = 8,
    **more: Any,
) -> Json:
    marker = {"color": color(place), "symbol": SYMBOLS[place % len(SYMBOLS)], "size": size, "opacity": 0.8}
    return _trace("scatter", name, x, y, hovers) | {"mode": "markers", "marker": marker} | more


def highlight(name: str, x: float, y: float, hover: str, **more: Any) -> Json:
    """The one point that the answer is about."""
    marker = {"color": COLORS[5], "symbol": "star", "size": 16, "line": {"color": INK, "width": 1}}
    return markers(name, [x], [y], hovers=[hover], marker=marker, **more)


def shaded(name: str, low: tuple[Numbers, Numbers], high: tuple[Numbers, Numbers], place: int = 0) -> Json:
    """The area between two curves, each given as its x and its y."""
    x, y = ([*one, *reversed(list(other))] for one, other in zip(low, high, strict=True))
    fill: Json = {"fill": "toself", "fillcolor": color(place), "opacity": 0.15, "hoverinfo": "skip"}
    return line(name, x, y, line={"width": 0}, **fill)


def guide(name: str, x: Numbers, y: Numbers, dash: str = "dash", **more: Any) -> Json:
    """A gray line to read the others against: a limit, a roof or a diagonal."""
    style = {"color": GRAY, "dash": dash, "width": 1.5}
    return line(name, x, y, line=style, hoverinfo="skip", showlegend=bool(name), **more)


def note(text: str, x: float, y: float, position: str = "top left") -> Json:
    """A few words at a point. Unlike an annotation's, its place is the same on a logarithmic axis."""
    words: Json = {"mode": "text", "text": [label(text)], "textposition": position, "cliponaxis": False}
    return line("", [x], [y], hoverinfo="skip", showlegend=False, **words)


def bars(name: str, values: Numbers, place: int = 0, texts: Iterable[str] | None = None, **more: Any) -> Json:
    """Horizontal, with a value for each row of a `name_axis`. `texts` are written on them."""
    lengths, written = list(values), None if texts is None else list(texts)
    trace = _trace("bar", name, lengths, range(len(lengths)), written)
    if written is not None:
        trace |= {"text": list(map(as_text, written)), "textposition": "auto", "cliponaxis": False}
    return trace | {"orientation": "h", "marker": {"color": color(place)}} | more


def stack(parts: Mapping[str, Numbers], unit: str, colors: Mapping[str, str] | None = None) -> list[Json]:
    """Bars laid end to end, for a layout with barmode="stack"."""
    traces = []
    for place, (name, values) in enumerate(parts.items()):
        lengths = numbers(values)
        marker = {"color": (colors or {}).get(name, color(place)), "line": {"color": "#fff", "width": 1}}
        hovers = [as_text(f"{name}: {each or 0:,.4g} {unit}") for each in lengths]
        traces.append(bars(name, lengths, marker=marker, hovertext=hovers, hoverinfo="text"))
    return traces


def _trace(kind: str, name: str, x: Numbers, y: Numbers, hovers: Iterable[str] | None) -> Json:
    trace: Json = {"type": kind, "name": label(name), "x": numbers(x), "y": numbers(y)}
    if hovers is None:
        return trace
    texts = ["<br>".join(map(as_text, hover.split("\n"))) for hover in hovers]
    return trace | {"hovertext": texts, "hoverinfo": "text"}


def _tick(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
