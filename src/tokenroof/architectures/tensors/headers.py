"""Reads a safetensors header, which is eight bytes of length and then JSON that lists every tensor."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokenroof.base.errors import InputError

_LENGTH_BYTES = 8
_HEADER_LIMIT_BYTES = 100_000_000  # the limit that the format itself sets
_LFS_POINTER = b"version "
_MOST_ELEMENTS = 10**15
_EXPERT_NUMBER = re.compile(r"(?<=experts\.)\d+(?=\.)")


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    copies: int = 1  # the experts of a layer share one entry

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


def read_header(filename: str, read: Callable[[int, int], bytes]) -> list[Tensor]:
    """`read(start, length)` returns bytes of the file."""
    start = read(0, _LENGTH_BYTES)
    if start == _LFS_POINTER:
        raise InputError(f"{filename} is a Git LFS pointer; run `git lfs pull`.")
    broken = InputError(f"{filename} has no valid safetensors header; download it again.")
    length = int.from_bytes(start, "little")
    if not 0 < length <= _HEADER_LIMIT_BYTES:
        raise broken
    header = read(_LENGTH_BYTES, length)
    try:
        tensors = [
            Tensor(
                name, each["dtype"], tuple(each["shape"]), each["data_offsets"][1] - each["data_offsets"][0]
            )
            for name, each in json.loads(header).items()
            if name != "__metadata__"
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise broken from None
    if not all(map(_is_valid, tensors)):
        raise broken
    return tensors


def merged(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """Drops repeated names, and merges the tensors of a layer's experts. A large MoE has over 100,000."""
    distinct = {tensor.name: tensor for tensor in tensors}.values()
    counts = Counter(
        (_EXPERT_NUMBER.sub("*", each.name), each.dtype, each.shape, each.bytes) for each in distinct
    )
    return tuple(Tensor(*fields, copies) for fields, copies in counts.items())


def _is_valid(tensor: Tensor) -> bool:
    counts = all(
        isinstance(each, int) and 0 <= each < _MOST_ELEMENTS for each in (*tensor.shape, tensor.bytes)
    )
    return counts and isinstance(tensor.dtype, str) and tensor.elements <= 2 * tensor.bytes
