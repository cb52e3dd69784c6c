"""The reports of `hardware`."""

from tokenroof.deploy.device_facts import DeviceCatalog, DeviceFacts
from tokenroof.report import device_wording as wording
from tokenroof.report.layout import BLANK, Lines, heading, labelled, prose, table, warnings
from tokenroof.report.text_rooflines import roofline_lines

_PRINCIPLE_INDENT = 26


def lines(result: DeviceFacts | DeviceCatalog, width: int) -> Lines:
    return _catalog(result, width) if isinstance(result, DeviceCatalog) else _device(result, width)


def _device(device: DeviceFacts, width: int) -> Lines:
    yield from prose(wording.headline(device), width, "bold")
    yield BLANK
    header, *rows = wording.ridge_rows(device)
    indented = [(f"  {dtype}", *cells) for dtype, *cells in rows]
    yield from table([header, *indented], "<" + ">" * (len(header) - 1))
    yield BLANK
    yield from roofline_lines(device, width)
    yield BLANK
    for label, texts in wording.figures(device).items():
        yield from labelled(label, *texts, width=width)
    yield BLANK
    yield heading("Scorecard")
    for principle, score in wording.principles(device).items():
        yield from labelled(f"  {principle}", score, width=width, indent=_PRINCIPLE_INDENT, style="")
    yield from prose(wording.reference_note(device), width)
    yield BLANK
    for place, (source, paths) in enumerate(wording.paths_by_source(device).items()):
        yield from labelled("" if place else "Sources", ", ".join(paths) + ":", width=width)
        yield from labelled("", source, width=width, indent=14)
    yield from labelled("Assumed", ", ".join(device.assumed), width=width)
    yield from warnings(device.warnings, width)


def _catalog(catalog: DeviceCatalog, width: int) -> Lines:
    yield from table(wording.catalog_rows(catalog), "<>>>>>>")
    yield BLANK
    yield from prose(wording.CATALOG_NOTE, width)
