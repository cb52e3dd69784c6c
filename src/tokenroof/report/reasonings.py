"""The report of `reason`: strategies side by side, and the accuracy that each budget buys."""

from tokenroof.reasoning.result import Reasoning
from tokenroof.report import reasoning_wording as wording
from tokenroof.report.layout import BLANK, Lines, labelled, prose, table, warnings
from tokenroof.report.numbers import number

_MORE = "--samples, --verifier, --beam-width, --chunk-tokens and --turns each add a strategy"


def lines(result: Reasoning, width: int) -> Lines:
    if result.graded:
        yield from _frontier(result, width)
    if result.strategies:
        yield from _strategies(result, width)
    yield from labelled("Ridge", number(result.ridge_flops_per_byte, "FLOPs a byte"), width=width)
    if result.hardware:
        yield from labelled("Load", wording.load(result), width=width)
        yield from labelled("Price", result.price_note or "", width=width)
    else:
        yield from labelled("Hardware", "none; --hardware adds seconds, dollars and joules", width=width)
    yield from warnings(result.warnings, width)


def _strategies(result: Reasoning, width: int) -> Lines:
    if result.fits:
        yield from prose(wording.subject(result), width, "bold")
    else:
        yield from prose(f"Does not fit: {wording.subject(result)}", width, "bold red")
    yield from prose(wording.lengths(result), width)
    yield BLANK
    yield from table(wording.strategy_rows(result), "<" + ">" * len(result.strategies))
    yield BLANK
    yield from prose(wording.overtaking(result), width)
    yield BLANK
    for each in result.strategies:
        yield from labelled(each.strategy, each.description, width=width)
    if len(result.strategies) == 1:
        yield from labelled("More", _MORE, width=width)


def _frontier(result: Reasoning, width: int) -> Lines:
    yield from prose(wording.frontier_title(result), width, "bold")
    yield BLANK
    yield from table(wording.frontier_rows(result), "><<>>>>")
    yield from prose(wording.FRONTIER_KEY, width, "dim")
    yield from labelled("Winner", *wording.winner_sentences(result), width=width)
    yield BLANK
    yield from table(wording.graded_rows(result), "<" + ">" * len(result.graded))
    yield from prose(wording.GRADED_KEY, width, "dim")
    yield BLANK
