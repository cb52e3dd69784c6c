"""The report of `whatif`."""

from tokenroof.codesign.result import WhatIf
from tokenroof.report import whatif_wording as wording
from tokenroof.report.deployments import remedy_lines, tier_texts
from tokenroof.report.layout import BLANK, Lines, labelled, prose, table, warnings

_MOST_DESIGNS = 30
_NEED_INDENT = 20


def lines(result: WhatIf, width: int) -> Lines:
    yield from prose(wording.headline(result), width, "bold" if result.fits else "bold red")
    yield from prose(wording.basis(result), width)
    for finding in wording.findings(result):
        yield from prose(finding, width, "bold yellow")
    for block in (_designs, _comparison, _prices_and_placement, _sensitivity, _needs, _cautions):
        if found := list(block(result, width)):
            yield from (BLANK, *found)


def _comparison(result: WhatIf, width: int) -> Lines:
    if result.before or result.after:
        rows = wording.comparison_rows(result)
        yield from table(rows, "<" + ">" * (len(rows[0]) - 1))


def _prices_and_placement(result: WhatIf, width: int) -> Lines:
    for name, side in wording.sides(result).items():
        if side:
            yield from labelled(
                name if result.change else "Placement", *tier_texts(side.placement), width=width
            )
    if result.break_even:
        yield from labelled("Break-even", *wording.break_even_sentences(result.break_even), width=width)
    if result.after:
        yield from labelled("Basis", result.after.price_note, result.after.carbon_note, width=width)
    else:
        yield from remedy_lines(result.remedies, width)


def _sensitivity(result: WhatIf, width: int) -> Lines:
    if result.sensitivity:
        yield from table(wording.sensitivity_rows(result.sensitivity), "<>>>>")
        yield from prose(wording.SENSITIVITY_NOTE, width)


def _needs(result: WhatIf, width: int) -> Lines:
    for target, answers in wording.need_answers(result.needs).items():
        yield from prose(f"{target} needs{' any one of' * (len(answers) > 1)}", width, "bold")
        for resource, answer in answers:
            yield from labelled(f"  {resource}", answer, width=width, indent=_NEED_INDENT, style="")


def _designs(result: WhatIf, width: int) -> Lines:
    if not result.designs:
        return
    shown = wording.designs_shown(result, _MOST_DESIGNS)
    rows = wording.design_rows(result, shown)
    yield from table(rows, "<" + ">" * (len(rows[0]) - 2) + "<")
    rest = len(result.designs) - len(shown)
    yield from prose(wording.frontier_note(result) + f" --json has the other {rest:,}." * bool(rest), width)


def _cautions(result: WhatIf, width: int) -> Lines:
    return warnings(result.warnings, width)
