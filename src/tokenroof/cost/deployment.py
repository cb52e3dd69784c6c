"""A model on devices, with every choice made."""

from dataclasses import dataclass

from tokenroof.architectures.dtypes import Dtype
from tokenroof.architectures.model import Model
from tokenroof.cost.decode_methods import PLAIN, Decoding
from tokenroof.cost.efficiency import Efficiency
from tokenroof.cost.engines import Engine
from tokenroof.cost.parallelism import Sharding
from tokenroof.devices.device import Device


@dataclass(frozen=True, eq=False, kw_only=True)
class Deployment:
    model: Model
    device: Device
    sharding: Sharding
    engine: Engine
    efficiency: Efficiency
    kv_dtype: Dtype
    token_budget: int  # of one rank in one step
    max_sequences: int | None = None  # of one rank; None lets the engine's limit rise to the workload's
    memory_utilization: float
    kv_tokens: int | None = None  # a known capacity, in place of the budget's
    power_cap: float | None = None
    decoding: Decoding = PLAIN

    @property
    def sampled_sequences(self) -> int:
        """The batch size that the engine sizes its buffers for. An offline run fills it."""
        return min(self.max_sequences or self.engine.default_limits(self.device).sequences, self.token_budget)
