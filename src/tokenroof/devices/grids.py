"""The carbon intensity of electricity, by region."""

from functools import cache

from tokenroof.base.errors import InputError, unknown_name
from tokenroof.base.files import confined_to, read_toml
from tokenroof.devices.catalog import DATA


def grid_intensity(region: str) -> float:
    """Returns gCO2e per kWh for "world", a country ("FR", "France") or a region ("US-CA", "California")."""
    intensities = _intensities()
    spelling = _spelling(region)
    for name, intensity in intensities.items():
        if _spelling(name) == spelling:
            return intensity
    parts = [name for name in intensities if _spelling(name).startswith(f"{spelling} (")]
    if parts:
        raise InputError(f"{region!r} has more than one grid; choose from {', '.join(map(repr, parts))}.")
    raise unknown_name("grid region", region, intensities, 'Codes such as "world", FR and US-CA work too.')


def _spelling(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace("-", " ").split())


@cache
def _intensities() -> dict[str, float]:
    with confined_to(None):
        regions = read_toml(DATA / "grids.toml")
    return {name: float(grams) for code, (grams, *names) in regions.items() for name in (code, *names)}
