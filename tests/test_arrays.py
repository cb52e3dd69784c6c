import math

from tokenroof.base.arrays import record_lows, thinned


def test_a_tie_or_an_unknown_sets_no_record():
    assert record_lows([math.nan, 5, 7, 5, 3, math.nan, 3, -1]) == [1, 4, 7]
    assert record_lows([]) == []


def test_thinning_keeps_both_ends_and_repeats_nothing():
    assert thinned("abcdefg", 3) == ["a", "d", "g"]
    assert thinned("ab", 5) == ["a", "b"]
    assert thinned("", 5) == []
