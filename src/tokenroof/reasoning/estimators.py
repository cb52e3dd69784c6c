"""Each problem's accuracy from its graded samples, and intervals over problems."""

from collections.abc import Sequence

import numpy as np

from tokenroof.base.arrays import Values
from tokenroof.reasoning.samples import Integers, Samples

LEAST_GAIN = 0.005
RESAMPLES = 1000
_INTERVAL = (0.025, 0.975)
# A model's samples are shuffled as often as makes about this many votes, within these bounds.
_VOTES, _MOST_SHUFFLES = 150_000, 2000
_BLOCK = 2_000_000  # weights held at once


def pass_at_k(samples: Samples, cap: int | None = None) -> Values:
    """1 - C(n - c, k) / C(n, k), with a row for each k from 1 to the fewest samples that a problem has."""
    right = np.bincount(samples.problem, weights=samples.right_within(cap))
    drawn = np.arange(samples.counts.min())[:, None]
    return 1 - np.cumprod(np.maximum(samples.counts - right - drawn, 0) / (samples.counts - drawn), axis=0)


def saturation(passing: Values) -> int | None:
    """The samples after which one more gains under LEAST_GAIN: p (1 - p)^N, estimated without bias."""
    small = np.flatnonzero(np.diff(passing.mean(axis=1)) < LEAST_GAIN)
    return int(small[0]) + 1 if small.size else None


def majority_votes(
    samples: Samples, sizes: Sequence[int], seed: int, cap: int | None = None
) -> dict[int, Values]:
    """For each size, the mean over seeded shuffles that are cut into groups of that many samples."""
    rows, problems = len(samples.problem), len(samples.counts)
    shuffles = min(max(_VOTES // rows, 1), _MOST_SHUFFLES)
    random = np.random.default_rng(seed).random((shuffles, rows))
    order = np.argsort(samples.problem + random, axis=1)
    place = np.arange(rows) - (np.cumsum(samples.counts) - samples.counts)[samples.problem]
    answer = samples.answer if cap is None else np.where(samples.output_tokens > cap, -1, samples.answer)
    votes = {}
    for size in sizes:
        groups = samples.counts // size
        whole = place < (groups * size)[samples.problem]
        group = ((np.cumsum(groups) - groups)[samples.problem] + place // size)[whole]
        drawn = order[:, whole].ravel()
        each = (group + groups.sum() * np.arange(shuffles)[:, None]).ravel()
        won = _won(each, answer[drawn], samples.correct[drawn]).reshape(shuffles, -1).mean(axis=0)
        votes[size] = np.bincount(np.repeat(np.arange(problems), groups), weights=won) / groups
    return votes


def vote_of_all(samples: Samples) -> Values:
    return _won(samples.problem, samples.answer, samples.correct)


def _won(group: Integers, answer: Integers, correct: Values) -> Values:
    """For each group, the chance that its commonest answer is right. Blanks abstain, and ties are split."""
    kinds = int(answer.max()) + 2
    keys, ballots = np.unique((group * kinds + answer + 1) * 2 + correct, return_counts=True)
    is_first = np.diff(keys // 2, prepend=-1) > 0
    starts, (owner, kind) = np.flatnonzero(is_first), np.divmod(keys[is_first] // 2, kinds)
    votes = np.add.reduceat(ballots, starts) * (kind > 0)
    right = np.add.reduceat(ballots * (keys % 2), starts) * (kind > 0) / np.maximum(votes, 1)
    leads = votes == np.maximum.reduceat(votes, np.flatnonzero(np.diff(owner, prepend=-1)))[owner]
    return np.bincount(owner, weights=right * leads) / np.bincount(owner, weights=leads)


def resampled(accuracies: Values, seed: int) -> Values:
    """Each row's mean over problems drawn with replacement, with a column for each draw.

    The same seed draws the same problems, so rows can be compared draw by draw.
    """
    problems = accuracies.shape[1]
    random, means = np.random.default_rng(seed), []
    for start in range(0, RESAMPLES, block := max(_BLOCK // problems, 1)):
        draws = min(block, RESAMPLES - start)
        picks = random.integers(problems, size=(draws, problems)) + problems * np.arange(draws)[:, None]
        weights = np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape)
        means.append(accuracies @ weights.T.astype(float) / problems)
    return np.concatenate(means, axis=1)


def intervals(means: Values, problems: int) -> list[tuple[float | None, float | None]]:
    """One problem says nothing of how problems vary."""
    if problems < 2:
        return [(None, None)] * len(means)
    return [(low, high) for low, high in np.quantile(means, _INTERVAL, axis=1).T.tolist()]
