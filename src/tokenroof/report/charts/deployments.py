"""Charts of where a device's memory and a step's time go."""

from tokenroof.base.units import format_bytes
from tokenroof.deploy.summary import MemoryUse
from tokenroof.report import charts
from tokenroof.report.bottlenecks import bottleneck_name
from tokenroof.report.numbers import duration
from tokenroof.report.parts import Chart
from tokenroof.steady.step_times import StepTime

_GIGA = 1e9
_COLORS = {
    "weights": charts.COLORS[0],
    "experts": charts.COLORS[4],
    "working": charts.COLORS[3],
    "KV in use": charts.COLORS[1],
    "corpus": charts.COLORS[2],
    "KV shortfall": charts.COLORS[5],
    "KV free": "#f5dca6",
    "not used": charts.PALE,
}
_TENSOR_CLASSES = {"kv": "KV in use", "activations": "working"}


def memory_charts(memory: MemoryUse, sizes: dict[str, int], title: str = "Memory use") -> list[Chart]:
    """`sizes` in one bar. Several tiers get a chart of shares, since one may be a thousand times another."""
    traces = charts.stack({name: [size / _GIGA] for name, size in sizes.items() if size > 0}, "GB", _COLORS)
    capacity = charts.guide("capacity", [memory.capacity_bytes_per_device / _GIGA] * 2, [-0.6, 0.6])
    traces.append(capacity | {"line": {"color": charts.INK, "width": 2}})
    layout = charts.bar_layout("Memory of one device (GB)", [""], barmode="stack", height=210)
    whole, tiers = Chart(title, traces, layout), memory.placement
    if len(tiers) < 2:
        return [whole]
    shares = {
        _TENSOR_CLASSES.get(name, name): [
            100 * each.held_bytes.get(name, 0) / each.capacity_bytes for each in tiers
        ]
        for name in dict.fromkeys(name for tier in tiers for name in tier.held_bytes)
    }
    names = [f"{tier.tier}, {format_bytes(tier.capacity_bytes)}" for tier in tiers]
    traces = [*charts.stack(shares, "%", _COLORS), charts.guide("", [100, 100], [-1, len(tiers)])]
    layout = charts.bar_layout("Share of the tier (%)", names, barmode="stack", showlegend=True)
    return [whole, Chart(f"{title}, by tier", traces, layout | {"height": 150 + 36 * len(tiers)})]


def step_chart(step: StepTime) -> Chart:
    texts = [f"{duration(part.time_ms)}, {bottleneck_name(part.limit)}" for part in step.parts]
    traces = [charts.bars(step.name, [part.time_ms for part in step.parts], texts=texts)]
    layout = charts.bar_layout("Time (ms)", [part.name for part in step.parts])
    title = f"A {step.name} step: {duration(step.time_ms)}"
    return Chart(title, traces, layout, "Each bar names its bottleneck.")
