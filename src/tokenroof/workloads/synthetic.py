"""Generated workloads: arrivals, lengths and shared prefixes from a seed."""

import math
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum

import numpy as np
from numpy.random import Generator, SeedSequence, default_rng
from numpy.typing import NDArray

from tokenroof.base.errors import InputError, unknown_name
from tokenroof.workloads.presets import UNIFORM_MEAN, UNIFORM_WIDTH
from tokenroof.workloads.requests import TOKEN_LIMIT, Requests, check_span

# Gives a deviation of 0.9 times the mean; the prompts of both Azure 2023 traces have 0.96.
LOGNORMAL_SIGMA = 0.8
LOGNORMAL_CAP_SIGMAS = 3.0

Draw = Callable[[Generator, int, int], NDArray[np.int64]]


class _RandomStream(IntEnum):
    """Each quantity has its own random numbers, so that changing one leaves the others as they were."""

    ARRIVALS = 0
    INPUTS = 1
    OUTPUTS = 2
    PREFIXES = 3


def _random(seed: int, stream: _RandomStream) -> Generator:
    return default_rng(SeedSequence(seed, spawn_key=(int(stream),)))


def _fixed(random: Generator, mean: int, count: int) -> NDArray[np.int64]:
    return np.full(count, mean, np.int64)


def _uniform(random: Generator, mean: int, count: int) -> NDArray[np.int64]:
    nominal = mean / UNIFORM_MEAN
    return np.rint(random.uniform((1 - UNIFORM_WIDTH) * nominal, nominal, count)).astype(np.int64)


def _wide(random: Generator, mean: int, count: int) -> NDArray[np.int64]:
    return random.integers(1, 2 * mean, count, dtype=np.int64)


def _exponential(random: Generator, mean: int, count: int) -> NDArray[np.int64]:
    """The geometric distribution, which is the exponential's form on whole numbers from 1."""
    return random.geometric(1 / mean, count)


def _lognormal(random: Generator, mean: int, count: int) -> NDArray[np.int64]:
    sigma, cap = LOGNORMAL_SIGMA, LOGNORMAL_CAP_SIGMAS
    factors = np.exp(sigma * np.minimum(random.standard_normal(count), cap))
    mean_factor = math.exp(sigma**2 / 2) * _below(cap - sigma) + math.exp(sigma * cap) * _below(-cap)
    return np.rint(1 + factors * ((mean - 1) / mean_factor)).astype(np.int64)


def _below(sigmas: float) -> float:
    """The standard normal distribution function."""
    return math.erfc(-sigmas / math.sqrt(2)) / 2


_DRAWS: Mapping[str, Draw] = {
    "fixed": _fixed,
    "uniform": _uniform,
    "wide": _wide,
    "exponential": _exponential,
    "lognormal": _lognormal,
}
LENGTH_DISTRIBUTIONS = tuple(_DRAWS)


def arrivals(count: int, rate: float, burstiness: float, seed: int) -> NDArray[np.float64]:
    """Times from 0 with gamma gaps, stretched so that their mean rate is exactly `rate`.

    Unstretched, a thousand arrivals with a burstiness of 13 would miss the rate by 40% on a typical seed.
    """
    span_s = (count - 1) / rate
    check_span(span_s, "raise --rate or lower --requests")
    random = _random(seed, _RandomStream.ARRIVALS)
    if burstiness < 1e-9 or count <= 2:
        return np.linspace(0.0, span_s, count)
    # Gamma(k) is Gamma(k + 1) times U^(1/k). In logarithms, very bursty gaps do not all underflow to 0.
    shape = burstiness**-2
    log_gaps = np.log(random.standard_gamma(shape + 1, count - 1))
    log_gaps -= random.standard_exponential(count - 1) / shape
    times = np.concatenate(([0.0], np.cumsum(np.exp(log_gaps - log_gaps.max()))))
    return np.asarray(times / times[-1] * span_s)


def generate(
    *,
    requests: int,
    seed: int,
    rate: float | None,
    burstiness: float = 1.0,
    input_tokens: int,
    output_tokens: int,
    lengths: str = "fixed",
    prefix_tokens: int = 0,
    prefixes: int = 1,
) -> Requests:
    """Requests with these mean lengths; a `rate` of None is a closed loop.

    Every prompt holds its whole prefix, so `lengths` varies only the part after it.
    """
    if prefix_tokens > input_tokens:
        raise InputError(
            f"--prefix-tokens ({prefix_tokens:,}) is part of --input-tokens ({input_tokens:,}) and cannot "
            "be more; lower the first or raise the second."
        )
    if (draw := _DRAWS.get(lengths.lower())) is None:
        raise unknown_name("length distribution", lengths, LENGTH_DISTRIBUTIONS)
    arrival_s = None if rate is None else arrivals(requests, rate, burstiness, seed)
    inputs = np.full(requests, prefix_tokens, np.int64)
    if input_tokens > prefix_tokens:
        inputs += draw(_random(seed, _RandomStream.INPUTS), input_tokens - prefix_tokens, requests)
    outputs = draw(_random(seed, _RandomStream.OUTPUTS), output_tokens, requests)
    inputs, outputs = np.minimum(inputs, TOKEN_LIMIT), np.minimum(outputs, TOKEN_LIMIT)
    if not prefix_tokens:
        return Requests(arrival_s, inputs, outputs)
    shared = _shared_prefixes(requests, prefixes, seed)
    return Requests(arrival_s, inputs, outputs, prefixes=shared, block_tokens=prefix_tokens)


def _shared_prefixes(requests: int, prefixes: int, seed: int) -> list[Sequence[int]]:
    """One block a prompt, and one tuple for all the requests that start with it."""
    chosen = _random(seed, _RandomStream.PREFIXES).integers(prefixes, size=requests).tolist()
    prompts = {prompt: (prompt,) for prompt in set(chosen)}
    return [prompts[prompt] for prompt in chosen]
