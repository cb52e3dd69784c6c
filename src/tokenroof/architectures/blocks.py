"""The few kinds of block that every model is made of. Sizes are the whole model's, before sharding."""

from dataclasses import dataclass
from typing import Literal

from tokenroof.architectures.attention_patterns import FULL, AttentionPattern
from tokenroof.architectures.dtypes import BF16, Dtype


@dataclass(frozen=True, slots=True)
class Matrix:
    name: str  # the module's name in a checkpoint, below its layer: "self_attn.q_proj"
    inputs: int
    outputs: int
    kernel: str  # matrices of a block with one kernel read the same input in one launch: "qkv projection"
    split: Literal["outputs", "inputs", "none"] = "outputs"  # the side that tensor parallelism cuts
    max_shards: int | None = None  # past this many devices the shards are copies, as KV heads are
    dtype: Dtype = BF16
    stored_ratio: float = 1.0  # its bytes in the checkpoint, over those that its shape and dtype give

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs

    @property
    def bytes(self) -> float:
        scales = self.outputs * self.dtype.channel_bits / 8
        return (self.parameters * self.dtype.bytes + scales) * self.stored_ratio


@dataclass(frozen=True, slots=True, kw_only=True)
class Block:
    matrices: tuple[Matrix, ...]
    vectors: int = 0  # parameters outside matrices (norms, biases, convolutions), never quantised

    @property
    def parameters(self) -> int:
        return sum(matrix.parameters for matrix in self.matrices) + self.vectors

    @property
    def active_parameters(self) -> int:
        return self.parameters

    @property
    def copies(self) -> int:
        """How many times the model holds its matrices and vectors."""
        return 1


@dataclass(frozen=True, slots=True)
class Latent:
    """Multi-head latent attention caches one compressed vector a token, which all heads share."""

    rank: int
    rotary_dim: int


@dataclass(frozen=True, slots=True)
class Indexer:
    """Scores every earlier token against one small fp8 key each, to choose the top k."""

    heads: int
    head_dim: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Attention(Block):
    heads: int
    kv_heads: int  # 1 for latent attention
    key_dim: int  # of one head; for latent attention, once expanded and with its rotary part
    value_dim: int
    reach: AttentionPattern = FULL
    latent: Latent | None = None
    indexer: Indexer | None = None
    owns_cache: bool = True  # false where the layer reads an earlier layer's keys and values
    search_share: float = 0.0  # of the keys, which a top-k search with no indexer reads
    search_block: int = 1  # tokens that are chosen together
    fused: bool = True  # false where the scores pass through memory
    prefix_tokens: int = 0  # whose KV is kept apart, as a corpus
    shares_prefix: bool = False  # a batch holds one copy of that

    @property
    def split_reaches(self) -> tuple[AttentionPattern, AttentionPattern]:
        """What is in the corpus, and what is in the live cache."""
        return AttentionPattern("prefix", self.prefix_tokens), AttentionPattern("suffix", self.prefix_tokens)

    @property
    def decode_flops(self) -> int:
        """Of one head for one pair. Decode folds a latent's up-projections into the query and the output."""
        return 2 * (self.kv_elements + self.latent.rank if self.latent else self.key_dim + self.value_dim)

    @property
    def kv_elements(self) -> int:
        """Elements read for each token attended to, and stored for it if the block owns its cache."""
        if self.latent:
            return self.latent.rank + self.latent.rotary_dim
        return self.kv_heads * (self.key_dim + self.value_dim)


@dataclass(frozen=True, slots=True, kw_only=True)
class Recurrent(Block):
    """Mamba or linear attention: a fixed state a sequence in place of a growing cache."""

    heads: int  # tensor parallelism must divide these
    state_elements: int
    convolution_elements: int
    state_dtype: Dtype = BF16


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedForward(Block):
    """A dense FFN. In a layer with `Experts` it is their shared expert."""


@dataclass(frozen=True, slots=True, kw_only=True)
class FastWeights(Block):
    """An FFN of which each sequence trains its own copy as it reads."""

    chunk_tokens: int  # to a gradient step
    gradient_flops: int  # for each token, in the matrices of this layer and of any head above it
    attention: Attention  # of this layer, which the gradient passes back through


@dataclass(frozen=True, slots=True, kw_only=True)
class ExpertRouter(Block):
    """Matrices that every token passes on its way to and from the experts."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Experts(Block):
    """Routed experts. `matrices` and `vectors` are those of one expert."""

    count: int
    per_token: int

    @property
    def copies(self) -> int:
        return self.count

    @property
    def parameters(self) -> int:
        return self.count * self.parameters_each

    @property
    def active_parameters(self) -> int:
        return self.per_token * self.parameters_each

    @property
    def parameters_each(self) -> int:
        return sum(matrix.parameters for matrix in self.matrices) + self.vectors


@dataclass(frozen=True, slots=True, kw_only=True)
class Embedding(Block):
    """Tables of `inputs` rows, of which a token reads one each. The first is the vocabulary's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Head(Block):
    """Runs once for each row of logits. Its last matrix yields them, and is listed even when tied."""
