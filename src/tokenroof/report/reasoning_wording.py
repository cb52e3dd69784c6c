"""The sentences and tables that the terminal and the page of `reason` share."""

from collections.abc import Callable, Iterator

from tokenroof.base.units import format_bytes, format_seconds, format_si
from tokenroof.reasoning.comparison import StrategyCost
from tokenroof.reasoning.result import Reasoning
from tokenroof.report.numbers import UNKNOWN, counted, dollars, number, share

Rows = list[list[str]]

COST_NAMES = {"flops": "FLOPs", "eflops": "eFLOPs", "usd": "dollars"}


def amount(value: float | None, cost: str | None = None) -> str:
    """As --budget takes it."""
    if cost == "usd" or value is None:
        return dollars(value)
    return f"{value:.3g}".replace("e+", "e")


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else format_seconds(value)


def percent(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None or high is None else f"({low:.0%} to {high:.0%})"


def budget(value: float, result: Reasoning) -> str:
    unit = "" if result.cost == "usd" else f" {COST_NAMES[str(result.cost)]}"
    return f"{amount(value, result.cost)}{unit} a problem"


def subject(result: Reasoning) -> str:
    return f"{result.model} on {result.hardware}" if result.hardware else str(result.model)


def lengths(result: Reasoning) -> str:
    return (
        f"{counted(result.input_tokens, 'token')} in and {result.output_tokens:,} out; costs of one problem"
    )


def load(result: Reasoning) -> str:
    if result.concurrency is None:
        return "as many sequences as fit"
    return f"{counted(result.concurrency, 'sequence')} in flight"


def overtaking(result: Reasoning) -> str:
    def when(tokens: int | None) -> str:
        return (
            "never"
            if tokens is None
            else "from the first token"
            if tokens == 1
            else f"at {tokens:,} output tokens"
        )

    return (
        f"Attention overtakes the parameters {when(result.attention_overtakes_in_eflops_tokens)} in eFLOPs, "
        f"and {when(result.attention_overtakes_in_flops_tokens)} in FLOPs."
    )


def strategy_rows(result: Reasoning) -> Rows:
    """A column for each strategy."""
    counts: dict[str, Callable[[StrategyCost], str]] = {
        "": lambda each: each.strategy,
        "Tokens": lambda each: f"{each.generated_tokens:,}",
        "FLOPs": lambda each: amount(each.flops),
        "eFLOPs": lambda each: amount(each.eflops),
        "KV read": lambda each: format_bytes(each.kv_read_bytes),
        "Peak KV": lambda each: format_bytes(each.peak_kv_bytes),
    }
    real: dict[str, Callable[[StrategyCost], str]] = {
        "Price": lambda each: dollars(each.usd),
        "Energy": lambda each: UNKNOWN if each.energy_j is None else format_si(each.energy_j, "J"),
        "Device time": lambda each: seconds(each.device_s),
        "First visible": lambda each: seconds(each.first_visible_token_s),
        "Visible, alone": lambda each: seconds(each.alone_first_visible_token_s),
        "End to end": lambda each: seconds(each.e2e_s),
        "End, alone": lambda each: seconds(each.alone_e2e_s),
        "Batch": lambda each: number(each.running_sequences),
        "Devices": lambda each: f"{each.devices:,}",
        "Limited by": lambda each: str(each.bottleneck),
    }
    rows = [[label, *map(shown, result.strategies)] for label, shown in counts.items()]
    for label, shown in real.items() if result.hardware else ():
        rows.append([label, *(shown(each) if each.fits else "no fit" for each in result.strategies)])
    return rows


def frontier_title(result: Reasoning) -> str:
    task = f" of {result.task}" if result.task else ""
    return (
        f"Accuracy for a budget in {COST_NAMES[str(result.cost)]} a problem: "
        f"{counted(result.graded[0].problems, 'problem')}{task}, {result.policy} policy"
    )


def frontier_rows(result: Reasoning) -> Rows:
    rows = [["budget", "model", "strategy", "accuracy", "95% interval", "answered", "wins"]]
    for point in result.frontier:
        rows.append(
            [
                amount(point.budget, result.cost),
                point.model or "none",
                strategy_name(point.strategy, point.samples, point.length_cap_tokens),
                percent(point.accuracy),
                interval(point.accuracy_low, point.accuracy_high).strip("()"),
                share(point.answered_share),
                "" if point.win_share is None else share(point.win_share),
            ]
        )
    return rows


FRONTIER_KEY = (
    "A problem that costs more than the budget goes unanswered and counts as wrong. Intervals come from "
    "resampling the problems, and wins is the share of resamples in which no other model does better."
)


def strategy_name(strategy: str | None, samples: int | None, cap: int | None) -> str:
    names = {"best-of-n": f"best of {samples or 'N'}", "majority-vote": f"vote of {samples or 'N'}"}
    return names.get(strategy or "", strategy or "") + (f", cap {cap:,}" if cap else "")


def winner_sentences(result: Reasoning) -> Iterator[str]:
    for change in result.winner_changes:
        span = f"{amount(change.last_budget, result.cost)} and {amount(change.budget, result.cost)}"
        yield f"{change.after} takes over from {change.before} between {span}"


def graded_rows(result: Reasoning) -> Rows:
    """A column for each model."""
    cells: dict[str, dict[str, str]] = {}
    for graded in result.graded:
        own = {"Mean tokens": f"{graded.mean_output_tokens:,.0f}"}
        own |= {f"pass@{size}": percent(accuracy) for size, accuracy in graded.pass_at_k.items()}
        own["Saturates at"] = f"{graded.saturation_samples or 'not yet'}"
        for each in graded.accuracies:
            if each.strategy == "majority-vote" and each.samples > 2 and not each.length_cap_tokens:
                own[f"Vote of {each.samples}"] = percent(each.accuracy)
        if graded.majority_vote is not None:
            own["Vote of all"] = percent(graded.majority_vote)
        for each in graded.accuracies:
            if each.samples == 1 and each.length_cap_tokens:
                own[f"Cap {each.length_cap_tokens:,}"] = percent(each.accuracy)
        for label, cell in own.items():
            cells.setdefault(label, {})[graded.model] = cell
    names = [graded.model for graded in result.graded]
    kinds = ("Mean", "pass", "Satu", "Vote", "Cap ")
    labels = sorted(cells, key=lambda label: (kinds.index(label[:4]), _size_in(label)))
    return [["", *names], *([label, *(cells[label].get(name, "") for name in names)] for label in labels)]


def _size_in(label: str) -> float:
    return float("".join(filter(str.isdigit, label)) or "inf")


GRADED_KEY = (
    "A model saturates at the number of samples after which one more adds under half a point. Under a cap, "
    "a sample that is cut off is as right as its last probe, and without probes is wrong."
)
