"""More of an estimate that fits: its operators, and its figures as more users share the replica."""

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.deploy.library import Library
from tokenroof.scenario.scenario import Scenario
from tokenroof.steady.estimate import Estimate
from tokenroof.steady.estimator import Evaluation, Points, answer
from tokenroof.steady.step_times import StepTime, step_times

_POINTS = 28
_MOST_USERS = 4096


def explained_steps(estimate: Estimate, question: Scenario, library: Library) -> list[StepTime]:
    return step_times(_answered_again(estimate, question, library).run, explain=True)


def load_curve(estimate: Estimate, question: Scenario, library: Library) -> tuple[Values, dict[str, Values]]:
    """Rising counts of users, the estimate's own among them, and the figures at each."""
    most = max(estimate.concurrency, min(estimate.max_concurrency, _MOST_USERS))
    users = np.unique(np.append(np.geomspace(1, most, _POINTS).round(), estimate.concurrency))
    outcome = _answered_again(estimate, question, library, users)
    return users, {name: np.broadcast_to(values, users.shape) for name, values in outcome.figures.items()}


def _answered_again(
    estimate: Estimate, question: Scenario, library: Library, users: Values | None = None
) -> Evaluation:
    """With the choices made for the estimate, which another load might make otherwise."""
    chosen = {name: getattr(estimate, name) for name in ("tp", "pp", "gpu_memory_utilization")}
    scenario, points = question.model_copy(update=chosen), Points.of(question)
    if users is not None:
        points = Points(*(np.repeat(each, len(users)) for each in points))._replace(concurrency=users)
    outcome = next(answer(scenario, points, library))
    assert isinstance(outcome, Evaluation)
    return outcome
