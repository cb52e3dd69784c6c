"""Which earlier tokens a query attends to."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tokenroof.base.arrays import Values


@dataclass(frozen=True, slots=True)
class AttentionPattern:
    """A prefix is the first `span` tokens and a suffix is the rest, so together they are full attention."""

    kind: Literal["full", "sliding", "chunked", "topk", "prefix", "suffix"] = "full"
    span: int = 0  # the window, the chunk, k or the prefix

    @property
    def grows(self) -> bool:
        """Whether the cache grows without bound. Top-k saves reads, not capacity."""
        return self.kind in ("full", "topk", "suffix")

    def stored(self, context: Values) -> Values:
        """The most tokens that the cache holds on the way to this context."""
        if self.kind == "suffix":
            return np.maximum(context - self.span, 0.0)
        return context if self.grows else np.minimum(context, self.span)

    def pairs(self, context: Values) -> Values:
        """Query-key pairs of the first `context` positions, each of which also sees itself."""
        if self.kind in ("full", "suffix"):
            return _triangle(self.stored(context))
        if self.kind == "chunked":
            chunks = np.floor(context / self.span)
            return chunks * _triangle(self.span) + _triangle(context - chunks * self.span)
        ramp = np.minimum(context, self.span)
        return _triangle(ramp) + (context - ramp) * self.span

    def seen(self, position: Values) -> Values:
        """The keys that the query at this position sees."""
        return self.pairs(position) - self.pairs(position - 1)

    def widens_until(self, edge: int) -> bool:
        """Whether each query up to this edge, from the one before, sees one key more than the last."""
        return self.kind in ("full", "chunked") or (edge <= self.span) != (self.kind == "suffix")

    def stores_until(self, edge: int) -> bool:
        """Whether each token up to this edge, from the one before, adds to the cache."""
        return self.kind in ("full", "topk") or (edge <= self.span) != (self.kind == "suffix")

    def edges(self, longest: int) -> range:
        """The contexts after which the keys that a query sees start or stop growing, or start again."""
        if self.kind == "full":
            return range(0)
        return range(self.span, longest if self.kind == "chunked" else min(self.span + 1, longest), self.span)

    def __str__(self) -> str:
        if self.kind == "suffix":
            return "after the prefix"
        return self.kind if self.kind == "full" else f"{self.kind} {self.span}"


def _triangle(side: Values) -> Values:
    return side * (side + 1) * 0.5


FULL = AttentionPattern()
