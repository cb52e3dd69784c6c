import math

from tokenroof.base.arrays import downsampled, pareto_indices


def test_a_tie_or_an_unknown_sets_no_record():
    assert pareto_indices([math.nan, 5, 7, 5, 3, math.nan, 3, -1]) == [1, 4, 7]
    assert pareto_indices([]) == []


def test_thinning_keeps_both_ends_and_repeats_nothing():
    assert downsampled("abcdefg", 3) == ["a", "d", "g"]
    assert downsampled("ab", 5) == ["a", "b"]
    assert downsampled("", 5) == []
