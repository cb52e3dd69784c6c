"""A model: its layers in order, between an embedding and a head."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tokenroof.architectures.blocks import Attention, Block, Embedding, Experts, Head
from tokenroof.architectures.dtypes import BF16, Dtype


@dataclass(frozen=True, slots=True)
class Layer:
    blocks: tuple[Block, ...]
    parallel: bool = False  # attention and FFN read the same input, so one all-reduce serves both


@dataclass(frozen=True, slots=True)
class Encoder:
    """What the cost of the vision tower depends on."""

    parameters: int
    width: int
    global_layers: int  # in which each patch attends to its whole image
    patches_per_token: int


@dataclass(frozen=True, slots=True)
class ImagePrompt:
    """What each prompt has of images."""

    tokens: int
    images: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    name: str
    family: str
    width: int
    max_context: int | None
    embedding: Embedding
    layers: tuple[Layer, ...]
    head: Head
    tied: bool = False  # the head's last matrix is the embedding's first
    tower_parameters: int = 0  # vision and audio encoders: they take memory, and no time for text
    tower_ratio: float = 1.0  # their bytes in the checkpoint, over their bytes in `dtype`
    mtp_layers: int | None = None  # of its multi-token-prediction head; None if the config does not say
    checkpoint_bytes: int | None = None  # of all the checkpoint's tensors, where they give the weights' bytes
    dtype: Dtype = BF16  # of activations, and of weights that are not quantised
    weight_dtype: str = "bf16"  # the checkpoint's format, by name
    kv_dtype: Dtype | None = None  # where the checkpoint asks for a quantised cache
    encoder: Encoder | None = None
    image_prompt: ImagePrompt | None = None
    borrows_ends: bool = False  # its embedding and head are those of the model that it drafts for
    diffuses: bool = False
    attention: str | None = None  # what --attention has made of it
    warnings: tuple[str, ...] = ()
    precision_warnings: tuple[str, ...] = ()  # those of `warnings` that another weight dtype makes void
    tower_warnings: tuple[str, ...] = ()  # and those that the checkpoint's tensors make void
    unused_keys: tuple[str, ...] = ()  # of its config, less those that are known to change no cost
    unknown_method: str | None = None  # the quant_method, if it has no reader
    # By weight dtype, the modules that the family's usual checkpoint leaves in 16 bits.
    usually_unquantised: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    usual_fp8_block: int = 0  # weights that share a scale in the family's fp8 checkpoints; 0 is a channel

    @cached_property
    def layer_kinds(self) -> tuple[tuple[Layer, ...], tuple[int, ...]]:
        """The distinct layers, and which of them each layer is. Comparing layers is slow."""
        kinds: dict[Layer, int] = {}
        order = tuple(kinds.setdefault(layer, len(kinds)) for layer in self.layers)
        return tuple(kinds), order

    def tally(self, layers: range) -> list[tuple[Layer, int]]:
        """The distinct ones among these layers, each with its count."""
        kinds, order = self.layer_kinds
        return [(kinds[kind], count) for kind, count in Counter(order[layers.start : layers.stop]).items()]

    def layer_blocks(self) -> Iterator[Block]:
        """Those of each distinct layer, once."""
        return (block for layer in self.layer_kinds[0] for block in layer.blocks)

    def blocks(self) -> Iterator[Block]:
        yield self.embedding
        for layer in self.layers:
            yield from layer.blocks
        yield self.head

    @property
    def vocabulary(self) -> int:
        return self.head.matrices[-1].outputs

    @property
    def tower_bytes(self) -> float:
        return self.tower_parameters * self.dtype.bytes * self.tower_ratio

    @cached_property
    def parameters(self) -> int:
        """Of the text model, with tied weights counted once."""
        return sum(block.parameters for block in self.blocks()) - self._tied_parameters

    @property
    def active_parameters(self) -> int:
        return sum(block.active_parameters for block in self.blocks()) - self._tied_parameters

    @property
    def kv_elements_per_token(self) -> int:
        """Over the layers whose cache grows without bound."""
        return sum(
            block.kv_elements
            for block in self.blocks()
            if isinstance(block, Attention) and block.owns_cache and block.reach.grows
        )

    @cached_property
    def experts(self) -> int:
        """Routed experts in a layer (the fewest, if layers differ); 0 for a dense model."""
        return min((block.count for block in self.blocks() if isinstance(block, Experts)), default=0)

    @property
    def _tied_parameters(self) -> int:
        return self.head.matrices[-1].parameters if self.tied else 0
