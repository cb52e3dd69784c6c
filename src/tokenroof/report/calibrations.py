"""The report of `calibrate`."""

from collections import Counter

from tokenroof.calibration.calibration import Calibration, MeasuredPoint
from tokenroof.deploy.profiles import FACTORS
from tokenroof.report.layout import BLANK, Lines, Rows, labelled, prose, table, warnings
from tokenroof.report.numbers import counted, number
from tokenroof.report.scores import scored, short_names

MOST_POINTS = 40
CUT_SHORT = f"These are {MOST_POINTS} of the points, unusual ones first; --json has all."
_FIGURES = {
    "tpot_ms": "TPOT ms",
    "output_tok_s": "tok/s",
    "e2e_ms": "e2e ms",
    "ttft_ms": "TTFT ms",
    "power_w_per_device": "W",
}


def lines(result: Calibration, width: int) -> Lines:
    yield from prose(headline(result), width, "bold")
    yield BLANK
    for setup, rows in point_tables(result.points).items():
        yield from prose(setup, width)
        yield from table(rows, ">>><>>><")
        yield BLANK
    if len(result.points) > MOST_POINTS:
        yield from prose(CUT_SHORT, width)
        yield BLANK
    yield from table(error_rows(result), "<>>>")
    for title, rows in factor_tables(result).items():
        yield BLANK
        yield from prose(title, width, "bold")
        yield from table(rows[1:], "<><", header=False)
    yield BLANK
    if result.profile:
        yield from labelled("Profile", f"Written. Use it with --profile {result.profile}", width=width)
    elif result.machines:
        mend = "Not saved. Add --out PROFILE.toml to keep it, and give that file to --profile."
        yield from labelled("Profile", mend, width=width)
    yield from warnings(result.warnings, width)


def headline(result: Calibration) -> str:
    verdicts = Counter(point.verdict for point in result.points).most_common()
    summary = ", ".join(f"{count:,} {verdict}" for verdict, count in verdicts)
    return f"{counted(len(result.points), 'point')}: {summary}"


def error_rows(result: Calibration) -> Rows:
    after = scored(result.after)
    errors = [
        (title, f"{before.rows:,}", f"{before.median:.1%}", f"{after[title].median:.1%}")
        for title, before in scored(result.before).items()
    ]
    return [("Median error", "points", "before", "after"), *errors]


def factor_tables(result: Calibration) -> dict[str, Rows]:
    return {
        f"Factors for {machine.engine} on {machine.hardware}, from {counted(machine.points, 'point')}": [
            ("factor", "value", "meaning"),
            *((name, f"x{factor:.2f}", FACTORS[name].meaning) for name, factor in machine.factors.items()),
        ]
        for machine in result.machines
    }


def point_tables(points: list[MeasuredPoint]) -> dict[str, Rows]:
    """By model and machine. Where there are too many to show, the unusual ones come first."""
    if len(points) > MOST_POINTS:
        points = sorted(points, key=lambda point: point.verdict == "normal")[:MOST_POINTS]
    models = short_names([point.model for point in points])
    header = ("in", "out", "users", "figure", "measured", "before", "after", "verdict")
    setups: dict[str, Rows] = {}
    for point in points:
        setup = f"{models[point.model]}, {point.engine} on {point.hardware}"
        setups.setdefault(setup, [header]).append(_row(point))
    return setups


def _row(point: MeasuredPoint) -> tuple[str, ...]:
    return (
        *(f"{count:,}" for count in (point.input_tokens, point.output_tokens, point.concurrency)),
        _FIGURES[point.metric],
        *map(number, (point.measured, point.before, point.after)),
        point.verdict,
    )
