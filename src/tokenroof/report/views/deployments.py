"""What the views of deployments share: memory, steps, settings and remedies."""

from collections.abc import Sequence
from dataclasses import fields

from tokenroof.base.units import format_bytes
from tokenroof.deploy.remedies import Remedy
from tokenroof.deploy.summary import MemoryUse, ReplicaSettings
from tokenroof.report.deployments import NO_REMEDY, as_flag, memory_parts
from tokenroof.report.limit_names import limit_name
from tokenroof.report.numbers import counted, duration, share
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Action, Chart, Section, Table
from tokenroof.steady.step_times import StepTime

_GIGA = 1e9
_MEMORY_COLOURS = {
    "weights": charts.COLOURS[0],
    "experts": charts.COLOURS[4],
    "working": charts.COLOURS[3],
    "KV in use": charts.COLOURS[1],
    "corpus": charts.COLOURS[2],
    "KV lacking": charts.COLOURS[5],
    "KV free": "#f5dca6",
    "not used": charts.PALE,
}
_HOLDINGS = {"kv": "KV in use", "activations": "working"}


def memory_chart(memory: MemoryUse, shortfall_bytes: int = 0) -> Chart:
    capacity = memory.capacity_bytes_per_device
    parts = {name: size for name, size in memory_parts(memory).items() if size > 0}
    if shortfall_bytes and memory.kv_bytes_per_device:
        parts["KV lacking"] = shortfall_bytes
    traces = charts.stack({name: [size / _GIGA] for name, size in parts.items()}, "GB", _MEMORY_COLOURS)
    limit = {"color": charts.INK, "width": 2}
    traces.append(charts.guide("capacity", [capacity / _GIGA] * 2, [-0.6, 0.6]) | {"line": limit})
    sizes = ", ".join(f"{name} {format_bytes(size)}" for name, size in parts.items())
    room = (
        f"All KV holds {counted(memory.kv_tokens, 'token')}, or {counted(memory.max_concurrency, 'request')}."
    )
    if not memory.kv_bytes_per_device:
        room = "That leaves no room for KV in the share of memory that the engine may use."
    caption = f"Of {format_bytes(capacity)}: {sizes}. Working memory is activations and the runtime. {room}"
    layout = charts.bar_layout("Memory of one device (GB)", [""], barmode="stack") | {"height": 210}
    return Chart("Memory", traces, layout, caption)


def tier_charts(memory: MemoryUse) -> list[Chart]:
    """None for a device with one tier. Shares, since one tier may be a thousand times another."""
    tiers = memory.placement
    if len(tiers) < 2:
        return []
    parts = {
        _HOLDINGS.get(name, name): [
            100 * each.held_bytes.get(name, 0) / each.capacity_bytes for each in tiers
        ]
        for name in dict.fromkeys(name for tier in tiers for name in tier.held_bytes)
    }
    names = [f"{tier.tier}, {format_bytes(tier.capacity_bytes)}" for tier in tiers]
    traces = [*charts.stack(parts, "%", _MEMORY_COLOURS), charts.guide("", [100, 100], [-1, len(tiers)])]
    layout = charts.bar_layout("Share of the tier (%)", names, barmode="stack", showlegend=True)
    return [Chart("What each memory tier holds", traces, layout | {"height": 150 + 36 * len(tiers)})]


def step_chart(step: StepTime) -> Chart:
    texts = [f"{duration(part.time_ms)}, {limit_name(part.limit)}" for part in step.parts]
    traces = [charts.bars(step.name, [part.time_ms for part in step.parts], texts=texts)]
    tokens = counted(step.decode_tokens + step.prefill_tokens, "token")
    return Chart(
        f"A {step.name} step: {duration(step.time_ms)}",
        traces,
        charts.bar_layout("Time (ms)", [part.name for part in step.parts]),
        f"It has {tokens}, and such steps take {share(step.share_of_run)} of the run. "
        "Each bar names what limits it.",
    )


def settings_table(settings: ReplicaSettings) -> Table:
    values = {field.name: getattr(settings, field.name) for field in fields(ReplicaSettings)}
    rows = [
        (name.replace("_", "-"), _shown(value)) for name, value in values.items() if value not in (None, [])
    ]
    return Table([("Setting", "value"), *rows])


def cost_notes(price_note: str | None, carbon_note: str | None = None) -> list[str]:
    return [f"{name}: {note}." for name, note in (("Price", price_note), ("Carbon", carbon_note)) if note]


def remedy_section(remedies: Sequence[Remedy]) -> Section:
    if not remedies:
        return Section("Remedies", [f"{NO_REMEDY.capitalize()}."])
    rows = [("Any one of these makes it fit",), *zip(map(as_flag, remedies))]
    actions = [None, *(Action("Apply", {**each.also, each.option: each.value}) for each in remedies)]
    return Section("Remedies", [Table(rows, actions)])


def _shown(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(value)
    return ("no", "yes")[value] if isinstance(value, bool) else str(value)
