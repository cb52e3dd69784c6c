"""What one user gets against what the replica gives and costs, as more users share it."""

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.deploy.library import Library
from tokenroof.report.estimates import queue
from tokenroof.report.numbers import counted, dollars, duration, number
from tokenroof.report.views import charts
from tokenroof.report.views.parts import Chart
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.curves import load_curve
from tokenroof.steady.estimate import Estimate

USER_SPEED = "Speed for one user (tokens/s)"
THROUGHPUT = "Throughput (output tokens/s)"
PRICE = "Price (USD a million output tokens)"


def load_charts(estimate: Estimate, question: Scenario, library: Library) -> list[Chart]:
    """For an estimate that fits. There are none for one output token, which has no speed."""
    if estimate.tpot_ms is None:
        return []
    users, figures = load_curve(estimate, question, library)

    speed, throughput = 1e3 / figures["tpot_ms"], figures["output_tok_s"]
    price = figures["usd_per_million_output_tokens"]
    spread = figures["output_tok_s_high"] / throughput
    priced = estimate.usd_per_million_output_tokens is not None
    hovers = [
        f"{counted(users[at], 'user')}\n{number(speed[at], 'tokens/s')} each, {number(throughput[at])} in all"
        f"\nTTFT {duration(figures['ttft_ms'][at])}" + f"\n{dollars(price[at])} a million out" * priced
        for at in range(users.size)
    ]
    asked = int(np.searchsorted(users, estimate.concurrency))

    def traces(values: Values, if_slow: Values, if_fast: Values) -> list[charts.Json]:
        curve = charts.line(f"1 to {counted(users[-1], 'user')}", speed, values, hovers=hovers)
        band = charts.band("80% band", (speed / spread, if_slow), (speed * spread, if_fast))
        point = charts.highlight(
            f"asked: {estimate.concurrency:,}", speed[asked], values[asked], hovers[asked]
        )
        return [*[band] * bool(np.all(spread > 1)), curve, point]

    drawn = [
        Chart(
            "Speed against throughput",
            traces(throughput, throughput / spread, throughput * spread),
            charts.layout(charts.axis(USER_SPEED), charts.axis(THROUGHPUT)),
            "More users at once raise the replica's throughput, and slow each of them down."
            + " Past those that it can run, they only wait." * bool(queue(estimate)),
        )
    ]
    if priced:
        prices = charts.log_axis(PRICE, [*(price * spread), *price, *(price / spread)])
        drawn.append(
            Chart(
                "Speed against price",
                traces(price, price * spread, price / spread),
                charts.layout(charts.axis(USER_SPEED), prices),
                "The price includes the prompts. The band is that of the speed, at the stated hourly price.",
            )
        )
    return drawn
