import pytest

from tokenroof.base.errors import InputError
from tokenroof.base.units import (
    format_bytes,
    format_seconds,
    format_si,
    parse_amount,
    parse_count,
    parse_quantity,
)


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("80 GB", "bytes", 80e9),
        ("80gb", "bytes", 80e9),
        ("80GiB", "bytes", 80 * 2**30),
        (" 81,559 MiB ", "bytes", 81559 * 2**20),
        ("80\N{NO-BREAK SPACE}GB", "bytes", 80e9),
        ("8e10 bytes", "bytes", 80e9),
        ("1 EB", "bytes", 1e18),
        ("3.35 TB/s", "bytes/s", 3.35e12),
        ("3350 GBps", "bytes/s", 3.35e12),
        ("4 TiB / sec", "bytes/s", 4 * 2**40),
        ("400 Gb/s", "bytes/s", 50e9),
        ("400 Gbps", "bytes/s", 50e9),
        ("400 gbit/s", "bytes/s", 50e9),
        ("21 PB/s", "bytes/s", 21e15),
        ("989 TFLOP/s", "flop/s", 989e12),
        ("989 TFLOPS", "flop/s", 989e12),
        ("1.97e14 FLOPs/s", "flop/s", 197e12),
        ("1979 TOPS", "flop/s", 1979e12),
        ("2 EFLOPS", "flop/s", 2e18),
        ("1 us", "seconds", 1e-6),
        ("1.5\N{MICRO SIGN}s", "seconds", 1.5e-6),
        ("1.5 \N{GREEK SMALL LETTER MU}s", "seconds", 1.5e-6),
        ("200 ns", "seconds", 2e-7),
        ("0 us", "seconds", 0),
        (0, "seconds", 0),
        ("700 W", "watts", 700),
        ("1.7 kW", "watts", 1700),
        ("1 GW", "watts", 1e9),
        ("500 mW", "watts", 0.5),
        ("2 MW", "watts", 2e6),
    ],
)
def test_quantities(text, kind, expected):
    assert parse_quantity(text, kind) == expected


@pytest.mark.parametrize(
    ("value", "kind", "cause"),
    [
        (80, "bytes", "no unit"),
        ("3.35e12", "bytes/s", "no unit"),
        ("80 Gb", "bytes", "not a size"),
        ("80 G", "bytes", "not a size"),
        ("80 GB/s", "bytes", "not a size"),
        ("3.35 TB", "bytes/s", "not a bandwidth"),
        ("989 TFLOP", "flop/s", "not a compute rate"),
        ("2 mw", "watts", "not a power"),
        ("400 gb/s", "bytes/s", "bytes or bits"),
        ("400 gbps", "bytes/s", "bytes or bits"),
        ("3,35 TB/s", "bytes/s", "decimals take a point"),
        ("0,512 TB/s", "bytes/s", "decimals take a point"),
        ("0 GB", "bytes", "zero"),
        ("-1 us", "seconds", "negative"),
        ("nan GB", "bytes", "finite"),
        (float("inf"), "watts", "finite"),
        (True, "watts", "finite"),
        (None, "watts", "finite"),
        ("", "watts", "finite"),
        ("9" * 500 + " W", "watts", "finite"),
        ("3.35 B/s", "bytes/s", "plausible"),
        ("1e30 GB", "bytes", "plausible"),
        ("1e999 GB", "bytes", "plausible"),
        ("1e-999 s", "seconds", "plausible"),
    ],
)
def test_bad_quantities_name_their_cause(value, kind, cause):
    with pytest.raises(InputError, match=cause):
        parse_quantity(value, kind)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(spelling, 1024) for spelling in (1024, 1024.0, "1024", " 1024.0 ", "1_024", "1,024", "1K")],
        ("1e6", 1_000_000),
        ("32k", 32_000),
        ("32K", 32_768),
        ("25.6k", 25_600),
        ("1M", 1_048_576),
        ("0", 0),
    ],
)
def test_counts(value, expected):
    count = parse_count(value)
    assert count == expected
    assert type(count) is int


@pytest.mark.parametrize(
    "value", [True, None, "", "1.5", "1.024", "1,02", "1 024", "-1", "32kb", "1e30", "nan", float("inf"), [1]]
)
def test_bad_counts(value):
    with pytest.raises(InputError):
        parse_count(value)


def test_an_integer_too_long_to_print_is_refused():
    with pytest.raises(InputError, match="absurdly large"):
        parse_count(10**5000)


@pytest.mark.parametrize("value", [0, -2, "2,5", "2 EUR", 101, float("nan"), False])
def test_bad_amounts(value):
    with pytest.raises(InputError):
        parse_amount(value, most=100)


def test_formatting():
    assert format_si(3.35e12, "B/s") == "3.35 TB/s"
    assert format_si(999.9, "W") == "1 kW"
    assert format_si(-1234, "W") == "-1.23 kW"
    assert format_si(8.03e9, "") == "8.03 G"
    assert format_si(1e40, "B") == "1e+40 B"
    assert format_si(float("inf"), "W") == "inf W"
    assert [format_bytes(size) for size in (0, 0.5, 512, 80 * 2**30)] == ["0 B", "0.5 B", "512 B", "85.9 GB"]
    times = (0, 1.5e-6, 0.01234, 90, 600, 36_000, 432_000, 3.15576e8, float("nan"))
    printed = ["0 s", "1.5 us", "12.3 ms", "90 s", "10 min", "10 h", "5 days", "10 years", "nan s"]
    assert [format_seconds(seconds) for seconds in times] == printed
