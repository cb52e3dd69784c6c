"""What `plan` returns."""

from dataclasses import dataclass, field
from typing import Any

from tokenroof.base.results import Result
from tokenroof.deploy.summary import ReplicaSettings, TierUse
from tokenroof.planning.power_budgets import PowerBudget


@dataclass(frozen=True, kw_only=True)
class PlannedPool(ReplicaSettings):
    role: str  # "both", "prefill" or "decode"
    replicas: int
    max_num_seqs: int
    placement: list[TierUse]  # of a full batch
    launch_command: str | None


@dataclass(frozen=True, kw_only=True)
class Plan:
    kind: str  # "aggregated", "disaggregated" or "mixed"
    why: str
    devices: int
    usd_per_hour: float | None
    ttft_ms: float | None  # at the asked percentile
    tpot_ms: float | None
    requests_per_s: float
    usd_per_million_output_tokens: float | None
    power_kw: float | None
    provisioned_kw: float | None
    gco2e_per_hour: float | None
    operational_gco2e_per_hour: float | None
    saving_over_single_type: float | None  # of a mixed fleet, as a share of the objective
    binding_limit: str | None  # of a nearest miss
    pools: list[PlannedPool]
    scenario: dict[str, Any]  # the options with which `simulate` replays it


@dataclass(frozen=True, kw_only=True)
class FrontierPoint:
    """A replica in a closed loop, by the estimate, that no other beats on both speed and price."""

    tok_s_per_user: float
    usd_per_million_output_tokens: float
    hardware: str
    weight_dtype: str
    tp: int
    pp: int
    ep: int
    dp_attention: bool
    concurrency: int


@dataclass(frozen=True, kw_only=True)
class Plans(Result):
    model: str
    fits: bool  # whether any plan meets the limits
    objective: str
    percentile: float
    plans: list[Plan]  # best first
    nearest_miss: Plan | None
    frontier: list[FrontierPoint]
    power_budget: PowerBudget | None
    designs_estimated: int
    designs_simulated: int
    price_basis: str
    price_note: str | None
    warnings: list[str] = field(default_factory=list)
