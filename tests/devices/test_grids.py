import csv

import pytest

from tokenroof.base.errors import InputError
from tokenroof.devices.grids import grid_intensity


@pytest.mark.parametrize(
    ("region", "grams"),
    [
        ("World", 475),
        ("fr", 51.28),
        (" FRANCE ", 51.28),
        ("us_ca", 216.43),
        ("California", 216.43),
        ("CA", 120),
        ("united-states", 423.94),
        ("UK", 231.12),
    ],
)
def test_regions_by_code_and_name(region, grams):
    assert grid_intensity(region) == grams


@pytest.mark.parametrize(
    ("region", "fix"),
    [("Frnace", "nearest are France"), ("Hong Kong", "CLP Group"), ("Georgia", "US state"), ("", "unknown")],
)
def test_an_unclear_region_lists_the_choices(region, fix):
    with pytest.raises(InputError, match=fix):
        grid_intensity(region)


def test_every_region_of_green_algorithms(shared):
    path = shared / "references" / "green_algorithms_v3.0_CI_aggregated.csv"
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()[1:]))
    assert len(rows) > 100
    for row in rows:
        assert grid_intensity(row["location"]) == float(row["carbonIntensity"])
        if row["Type"] == "Country":
            assert grid_intensity(row["countryName"]) == float(row["carbonIntensity"])
