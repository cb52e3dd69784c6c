"""Where the time of a step goes: by part, and operator by operator."""

from collections.abc import Sequence

from rich.text import Text

from tokenroof.base.units import format_bytes, format_si
from tokenroof.report.layout import BLANK, Lines, labelled, prose, table
from tokenroof.report.numbers import counted, duration, share
from tokenroof.steady.step_times import StepTime


def step_lines(steps: Sequence[StepTime]) -> Lines:
    """The kinds of step side by side, with what limits each part."""
    header, whole = ["Time of a step"], ["  in all"]
    for step in steps:
        header += [step.name, share(step.share_of_run), "of the run"]
        whole += [duration(step.time_ms), "", counted(step.decode_tokens + step.prefill_tokens, "token")]
    rows = [whole]
    by_share = sorted(steps, key=lambda step: -step.share_of_run)
    for name in dict.fromkeys(part.name for step in by_share for part in step.parts):
        row = [f"  {name}"]
        for step in steps:
            part = next((each for each in step.parts if each.name == name), None)
            row += (
                [duration(part.time_ms), share(part.time_ms, step.time_ms), part.limit] if part else [""] * 3
            )
        rows.append(row)
    return table([header, *rows], "<" + ">><" * len(steps))


def _batch(step: StepTime) -> str:
    tokens = ((step.decode_tokens, "decode token"), (step.prefill_tokens, "prompt token"))
    return " and ".join(counted(count, noun) for count, noun in tokens if count)


def operator_lines(step: StepTime, width: int) -> Lines:
    yield from prose(f"A {step.name} step of {_batch(step)}, on one device", width, "bold")
    rows = [
        (
            operator.name,
            f"{operator.runs:,}",
            format_si(operator.flops, "FLOP") if operator.flops else "-",
            format_bytes(operator.bytes),
            duration(operator.time_ms),
            operator.limit,
        )
        for operator in step.operators
    ]
    yield from table([("Operator", "Runs", "FLOPs", "Bytes", "Time", "Limit"), *rows], "<>>>><")
    yield BLANK
    yield Text("One run of each, at the rates that it achieves", "bold")
    for operator in step.operators:
        yield Text(operator.name, "cyan")
        for formula in operator.formulas:
            quantity, _, rest = formula.partition(" ")
            yield from labelled(f"  {quantity}", rest, width=width, indent=10, style="")
