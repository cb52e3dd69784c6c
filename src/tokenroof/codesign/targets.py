"""The targets that a replica should meet, and the budget that its copies share."""

from typing import NamedTuple

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.base.errors import InputError
from tokenroof.codesign.points import Point
from tokenroof.codesign.result import MissedTarget
from tokenroof.deploy.fleet import Pool
from tokenroof.scenario.parsers import flag_name
from tokenroof.scenario.scenario import Scenario

_METRIC_OF_OPTION = {
    "ttft_ms": "ttft_ms",
    "tpot_ms": "tpot_ms",
    "min_output_tok_s": "output_tok_s",
    "max_usd_per_million_output_tokens": "usd_per_million_output_tokens",
}
_BUDGETS = ("max_devices", "max_usd_per_hour", "max_kw")


class Target(NamedTuple):
    option: str
    metric: str
    limit: float

    def ratio(self, value: Values) -> Values:
        """The ratio of the value to the target. Up to 1, the target is met."""
        return self.limit / value if self.option.startswith("min_") else value / self.limit


def targets_of(scenario: Scenario) -> list[Target]:
    if scenario.tpot_ms and scenario.output_tokens == 1:
        raise InputError("one output token has no TPOT; drop --tpot-ms, or raise --output-tokens.")
    return [
        Target(option, metric, limit)
        for option, metric in _METRIC_OF_OPTION.items()
        if (limit := getattr(scenario, option))
    ]


def missed_targets(scenario: Scenario, point: Point) -> list[MissedTarget]:
    return [
        MissedTarget(target=target.metric, limit=target.limit, reached=reached)
        for target in targets_of(scenario)
        if (reached := point.known(target.metric)) is not None and target.ratio(reached) > 1
    ]


def has_budget(scenario: Scenario) -> bool:
    return any(getattr(scenario, option) for option in _BUDGETS)


def budget_shares(scenario: Scenario, pool: Pool, usd_per_hour: Values) -> dict[str, Values]:
    """What one replica takes of each budget. Power is provisioned: the TDP or the cap, and the host."""
    provisioned_kw = pool.bill(0.0, pool.devices).provisioned_kw
    taken = dict(zip(_BUDGETS, (pool.devices, usd_per_hour, provisioned_kw), strict=True))
    shares = {option: taken[option] / most for option in _BUDGETS if (most := getattr(scenario, option))}
    for option, share in shares.items():
        require_known(share, option, pool.deployment.device.name)
    return shares


def replicas_within(shares: dict[str, Values]) -> Values:
    # The allowance keeps rounding from losing a replica that fills the budget exactly.
    return np.floor(1e-9 + 1 / np.max(np.broadcast_arrays(*shares.values()), axis=0))


def waiting_share(running: Values, concurrency: Values) -> Values:
    return np.round(1 - running / concurrency, 9)


def missed_options(scenario: Scenario, point: Point) -> tuple[str, ...]:
    """Requests that wait leave TPOT looking good, so they count as missing the concurrency."""
    metrics, deployment = point.metrics, point.memory.deployment
    asked = scenario.concurrency or metrics["running_requests"]
    missed = ["concurrency"] * bool(waiting_share(metrics["running_requests"], asked) > 0)
    for target in targets_of(scenario):
        require_known(metrics[target.metric], target.option, deployment.device.name)
        missed += [target.option] * bool(target.ratio(metrics[target.metric]) > 1)
    shares = budget_shares(scenario, point.pool, metrics["usd_per_hour"])
    return (*missed, *(option for option, share in shares.items() if not replicas_within({option: share})))


def require_known(values: Values, option: str, hardware: str) -> None:
    if np.isnan(values).any():
        lacking, fix = (
            ("TDP", "--set hardware.tdp='400 W'")
            if option == "max_kw"
            else ("price", "--usd-per-device-hour")
        )
        raise InputError(f"{flag_name(option)} needs the {lacking} of {hardware}; give {fix}, or drop it.")
