"""The view of `fit`."""

from tokenroof.base.units import format_bytes
from tokenroof.report import charts
from tokenroof.report.numbers import counted
from tokenroof.report.parts import Chart, Figure, PageOnly, Table, Tone, View, ViewPart
from tokenroof.report.views.deployments import fixes, memory_parts, settings_parts, subject
from tokenroof.steady.fit import Fit


def view(fit: Fit) -> View:
    asked = f"{fit.concurrency:,} asked for, at a context of {counted(fit.context_tokens, 'token')}"
    fewest = "none", "no number of devices is enough"
    if fit.min_devices:
        flags = f"--tp {fit.min_devices_tp}" + f" --pp {fit.min_devices_pp}" * (fit.min_devices_pp != 1)
        fewest = counted(fit.min_devices, "device"), flags
    figures = [Figure("Room for", counted(fit.max_concurrency, "user"), asked), Figure("Minimum", *fewest)]
    highlights = [Figure("Weights", format_bytes(fit.weights_bytes_per_device), "per device")]
    if shortfall := fit.shortfall_bytes_per_device:
        figures.append(Figure("Short by", format_bytes(shortfall), "per device"))
    else:
        highlights.append(Figure("Room for KV", format_bytes(fit.kv_bytes_per_device), "per device"))

    rows = [(f"{each.context_tokens:,}", f"{each.max_concurrency:,}") for each in fit.capacities]
    users = Table([("Context tokens", "Concurrent users"), *rows], ">")
    has_users = any(each.max_concurrency for each in fit.capacities)
    sections: dict[str, list[ViewPart]] = {
        "Fixes": [] if fit.fits else [fixes(fit.remedies)],
        "Memory": memory_parts(fit, shortfall),
        "Users by context": [PageOnly(lambda: [_users_chart(fit)]), users] if has_users else [],
        "Settings": settings_parts(fit),
    }
    headline = f"{'Fits' if fit.fits else 'Does not fit'}: {subject(fit)}"
    tone: Tone = "good" if fit.fits else "bad"
    return View(headline, sections, fit.warnings, tone, figures=figures, highlights=highlights)


def _users_chart(fit: Fit) -> Chart:
    users = [each.max_concurrency for each in fit.capacities]
    names = [counted(each.context_tokens, "token") for each in fit.capacities]
    trace = charts.bars("users", users, texts=(f"{each:,}" for each in users))
    layout = charts.bar_layout("Concurrent users (requests)", names)
    return Chart("Concurrent users that fit", [trace], layout, "Each user holds the whole context at once.")
