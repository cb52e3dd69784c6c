"""The report of `fit`."""

from tokenroof.base.units import format_bytes
from tokenroof.report.deployments import memory_lines, remedy_lines, settings_lines, subject
from tokenroof.report.layout import BLANK, Lines, labelled, prose, table, warnings
from tokenroof.report.numbers import counted
from tokenroof.steady.fit import Fit


def lines(fit: Fit, width: int) -> Lines:
    yield from prose(headline(fit), width, "bold green" if fit.fits else "bold red")
    yield BLANK
    context = f"at a context of {counted(fit.context_tokens, 'token')}"
    users = f"{fit.concurrency:,} asked for, and room for {fit.max_concurrency:,}, {context}"
    yield from labelled("Users", users, width=width)
    fewest = "no number of them will do"
    if fit.min_devices:
        fewest = f"it fits on as few as {fit.min_devices:,} ({fewest_flags(fit)})"
    yield from labelled("Devices", fewest, width=width)
    if not fit.fits:
        if short := fit.shortfall_bytes_per_device:
            yield from labelled("Short by", f"{format_bytes(short)} a device", width=width)
        yield from remedy_lines(fit.remedies, width)
    yield BLANK
    yield from memory_lines(fit, width)
    if any(each.max_concurrency for each in fit.capacities):
        rows = [(f"{each.context_tokens:,}", f"{each.max_concurrency:,}") for each in fit.capacities]
        yield BLANK
        yield from table([("Context tokens", "Users at once"), *rows], ">>")
    yield BLANK
    yield from settings_lines(fit, width)
    yield from warnings(fit.warnings, width)


def headline(fit: Fit) -> str:
    return f"{'Fits' if fit.fits else 'Does not fit'}: {subject(fit)}"


def fewest_flags(fit: Fit) -> str:
    return f"--tp {fit.min_devices_tp}" + f" --pp {fit.min_devices_pp}" * (fit.min_devices_pp != 1)
