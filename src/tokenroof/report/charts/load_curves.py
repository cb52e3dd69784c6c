"""What one user gets against what the replica gives and costs, as more users share it."""

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.deploy.library import Library
from tokenroof.report import charts
from tokenroof.report.numbers import counted, duration, number, token_price
from tokenroof.report.parts import Chart
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.curves import load_curve
from tokenroof.steady.estimate import Estimate


def load_charts(estimate: Estimate, scenario: Scenario, library: Library, has_queue: bool) -> list[Chart]:
    """For an estimate that fits. There are none for one output token, which has no speed."""
    if estimate.tpot_ms is None:
        return []
    users, metrics = load_curve(estimate, scenario, library)

    speed, throughput = 1e3 / metrics["tpot_ms"], metrics["output_tok_s"]
    price = metrics["usd_per_million_output_tokens"]
    spread = metrics["output_tok_s_high"] / throughput
    priced = estimate.usd_per_million_output_tokens is not None
    hovers = [
        f"{counted(users[at], 'user')}\n{number(speed[at], 'tok/s')} per user, {number(throughput[at])} total"
        f"\nTTFT {duration(metrics['ttft_ms'][at])}" + f"\n{token_price(price[at])}" * priced
        for at in range(users.size)
    ]
    asked, asked_name = int(np.searchsorted(users, estimate.concurrency)), f"asked: {estimate.concurrency:,}"

    def traces(values: Values, if_slow: Values, if_fast: Values) -> list[charts.Json]:
        curve = charts.line(f"1 to {counted(users[-1], 'user')}", speed, values, hovers=hovers)
        interval = charts.shaded("80% interval", (speed / spread, if_slow), (speed * spread, if_fast))
        point = charts.highlight(asked_name, speed[asked], values[asked], hovers[asked])
        return [*[interval] * bool(np.all(spread > 1)), curve, point]

    curves = traces(throughput, throughput / spread, throughput * spread)
    layout = charts.layout(charts.axis(charts.USER_SPEED), charts.axis(charts.THROUGHPUT))
    note = "More concurrent users raise the replica's throughput, and slow each user down."
    note += " Once the replica is full, more users only wait." * has_queue
    drawn = [Chart("Speed against throughput", curves, layout, note)]
    if priced:
        prices = charts.log_axis(charts.PRICE, [*(price * spread), *price, *(price / spread)])
        layout = charts.layout(charts.axis(charts.USER_SPEED), prices)
        note = "The price includes the prompts. Its interval is that of the speed, at a fixed hourly price."
        curves = traces(price, price * spread, price / spread)
        drawn.append(Chart("Speed against price", curves, layout, note))
    return drawn
