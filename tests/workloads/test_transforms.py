from dataclasses import replace

import numpy as np
import pytest

from tokenroof.base.errors import InputError
from tokenroof.workloads.requests import Requests
from tokenroof.workloads.transforms import at_rate, first, scaled, window

TRACE = Requests(
    arrival_s=np.array([0.0, 2, 3, 6]),
    input_tokens=np.array([10, 20, 30, 40]),
    output_tokens=np.array([1, 2, 3, 4]),
    cached_tokens=np.array([0, 5, 6, 7]),
    prefixes=[(0,), (1,), (2,), ()],
    warnings=("kept",),
)
LENGTHS = replace(TRACE, arrival_s=None)


def test_a_window_is_half_open_and_timed_from_its_start():
    cut = window(TRACE, 1, 6)
    arrays = cut.arrival_s, cut.input_tokens, cut.output_tokens, cut.cached_tokens
    assert [each.tolist() for each in arrays] == [[1, 2], [20, 30], [2, 3], [5, 6]]
    assert (cut.prefixes, cut.warnings) == ([(1,), (2,)], ("kept",))
    assert window(TRACE, 3, None).arrival_s.tolist() == [0, 3]
    assert window(TRACE, None, 3).arrival_s.tolist() == [0, 2]


def test_another_rate_keeps_the_pattern():
    assert scaled(TRACE, 2).arrival_s.tolist() == [0, 1, 1.5, 3]
    assert at_rate(TRACE, 0.25, 1, 0).arrival_s.tolist() == [0, 4, 6, 12]
    assert at_rate(window(TRACE, 1, None), 1, 1, 0).arrival_s.tolist() == [0, 0.5, 2]
    assert at_rate(first(TRACE, 1), 3, 1, 0).arrival_s.tolist() == [0]


def test_lengths_alone_get_arrivals():
    assert at_rate(LENGTHS, 2, 0, 0).arrival_s.tolist() == [0, 0.5, 1, 1.5]


def test_first():
    assert first(LENGTHS, 2).input_tokens.tolist() == [10, 20]
    assert first(TRACE, 4).warnings == ("kept",)
    assert "only 4" in first(TRACE, 9).warnings[-1]


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        (window, (TRACE, 4, 5), "spans 0 to 6 s"),
        (window, (TRACE, 7, None), "spans 0 to 6 s"),
        (window, (TRACE, 3, 3), "not after"),
        (window, (LENGTHS, 0, 3), "needs arrival times"),
        (scaled, (LENGTHS, 2), "needs arrival times"),
        (scaled, (TRACE, 1e-320), "over the limit"),
        (at_rate, (replace(TRACE, arrival_s=np.zeros(4)), 1, 1, 0), "at once"),
    ],
)
def test_impossible_shapes(shape, arguments, message):
    with pytest.raises(InputError, match=message):
        shape(*arguments)
