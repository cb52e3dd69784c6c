"""Mélange's integer program (Griggs et al. 2024): the cheapest mix of devices for buckets of requests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokenroof.base.arrays import Values


class Packing(NamedTuple):
    counts: list[int]  # by kind
    shares: Values  # of each bucket, by kind and then bucket
    cost: float


def pack(
    rates: Values,
    throughputs: Values,
    costs: Values,
    slices: int,
    budgets: Sequence[tuple[Values, float]] = (),
) -> Packing | None:
    """Each bucket's rate is cut into equal slices, and each slice goes to one kind.

    `throughputs` is by kind and then bucket, and 0 where a kind cannot serve a bucket. A budget is
    what one of each kind takes of something, with how much there is. None means that nothing fits.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    throughputs = np.asarray(throughputs, dtype=float)
    kinds, buckets = throughputs.shape
    # The unknowns are each kind's slices of each bucket, and then each kind's count.
    able = throughputs > 0
    slice_loads = np.divide(np.asarray(rates) / slices, throughputs, out=np.zeros(able.shape), where=able)
    no_slices, no_counts = np.zeros(kinds * buckets), np.zeros((buckets, kinds))
    served = np.hstack([np.tile(np.eye(buckets), kinds), no_counts])
    spare = np.hstack([np.kron(np.eye(kinds), np.ones(buckets)) * slice_loads.ravel(), -np.eye(kinds)])
    constraints = [LinearConstraint(served, slices, slices), LinearConstraint(spare, ub=0)]
    constraints += [LinearConstraint(np.concatenate([no_slices, each]), ub=most) for each, most in budgets]
    found = milp(
        np.concatenate([no_slices, costs]),
        integrality=np.ones(kinds * (buckets + 1)),
        bounds=Bounds(0, np.concatenate([able.ravel() * slices, np.full(kinds, np.inf)])),
        constraints=constraints,
        options={"mip_rel_gap": 1e-3, "node_limit": 2000},
    )
    if found.x is None:
        return None
    chosen = np.rint(found.x)
    counts = chosen[-kinds:]
    return Packing(
        counts.astype(int).tolist(), chosen[:-kinds].reshape(able.shape) / slices, float(counts @ costs)
    )
