"""The view of `fit`."""

from tokenroof.base.units import format_bytes
from tokenroof.report.fits import fewest_flags, headline
from tokenroof.report.numbers import counted
from tokenroof.report.views import charts
from tokenroof.report.views.deployments import memory_chart, remedy_section, settings_table, tier_charts
from tokenroof.report.views.parts import Chart, Figure, Section, View
from tokenroof.steady.fit import Fit


def view(fit: Fit) -> View:
    room = f"{fit.concurrency:,} asked for, at {counted(fit.context_tokens, 'token')}"
    figures = [
        Figure("Room for", counted(fit.max_concurrency, "user"), room),
        Figure("Fewest devices", f"{fit.min_devices:,}", fewest_flags(fit))
        if fit.min_devices
        else Figure("Fewest devices", "none", "no number of them will do"),
        Figure("Weights", format_bytes(fit.weights_bytes_per_device), "a device"),
        Figure("Short by", format_bytes(fit.shortfall_bytes_per_device), "a device")
        if fit.shortfall_bytes_per_device
        else Figure("Room for KV", format_bytes(fit.kv_bytes_per_device), "a device"),
    ]
    drawn = [memory_chart(fit, fit.shortfall_bytes_per_device), *tier_charts(fit)]
    if any(each.max_concurrency for each in fit.capacities):
        drawn.append(_users(fit))
    sections = [Section("Where the memory goes", drawn), Section("Settings", [settings_table(fit)])]
    if not fit.fits:
        sections.insert(0, remedy_section(fit.remedies))
    return View(headline(fit), figures, sections, fit.warnings)


def _users(fit: Fit) -> Chart:
    users = [each.max_concurrency for each in fit.capacities]
    names = [counted(each.context_tokens, "token") for each in fit.capacities]
    trace = charts.bars("users", users, texts=(f"{each:,}" for each in users))
    layout = charts.bar_layout("Users at once (requests)", names)
    return Chart("Users by context", [trace], layout, "Each user holds the whole context at once.")
