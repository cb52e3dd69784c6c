"""Details of an estimate that a page draws: its operators, and its metrics as the concurrency rises."""

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.deploy.library import Library
from tokenroof.deploy.steady_loads import Points
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.estimate import Estimate
from tokenroof.steady.estimator import Evaluation, evaluate, evaluate_scenario
from tokenroof.steady.step_times import StepTime, step_times

_POINTS = 28
_MOST_USERS = 4096


def explained_steps(scenario: Scenario, library: Library) -> list[StepTime]:
    outcome, _ = evaluate_scenario(scenario, library)
    assert isinstance(outcome, Evaluation)
    return step_times(outcome.run, explain=True)


def load_curve(estimate: Estimate, scenario: Scenario, library: Library) -> tuple[Values, dict[str, Values]]:
    """Rising concurrencies, which include the estimate's own, and the pool's metrics at each."""
    most = max(estimate.concurrency, min(estimate.max_concurrency, _MOST_USERS))
    users = np.unique(np.append(np.geomspace(1, most, _POINTS).round(), estimate.concurrency))
    pool = evaluate_scenario(scenario, library)[1]
    metrics = evaluate(pool, scenario.mode, Points.of(scenario).at(users)).metrics
    return users, {name: np.broadcast_to(values, users.shape) for name, values in metrics.items()}
