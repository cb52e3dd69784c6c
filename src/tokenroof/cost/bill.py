"""What devices cost in an hour. Every analysis gets its dollars and CO2e from `bill`."""

from collections.abc import Iterable
from typing import NamedTuple

from tokenroof.base.arrays import Values
from tokenroof.cost.deployment import Deployment
from tokenroof.cost.economics import Site
from tokenroof.cost.power import idle_watts, peak_watts


class Bill(NamedTuple):
    """The hourly figures are for a paid hour, of which a part may be idle. NaN is unknown."""

    devices: int
    power_kw: Values  # of the devices, while they serve
    provisioned_kw: float  # the devices at their TDP or cap, with their hosts
    usd_per_hour: Values
    operational_g_per_hour: Values
    embodied_g_per_hour: float

    @property
    def g_per_hour(self) -> Values:
        return self.operational_g_per_hour + self.embodied_g_per_hour


def bill(deployment: Deployment, site: Site, watts: Values, devices: int = 1) -> Bill:
    """`watts` is what one device draws while it serves."""
    idle = idle_watts(deployment)
    mean_watts = idle + site.utilization * (watts - idle)
    return Bill(
        devices=devices,
        power_kw=devices * (watts / 1000),
        provisioned_kw=devices * ((peak_watts(deployment) + site.host_watts) / 1000),
        usd_per_hour=devices * site.usd_per_hour(mean_watts),
        operational_g_per_hour=devices * site.operational_g_per_hour(mean_watts),
        embodied_g_per_hour=devices * site.embodied_g_per_hour,
    )


def total_bill(bills: Iterable[Bill]) -> Bill:
    return Bill(*map(sum, zip(*bills, strict=True)))
