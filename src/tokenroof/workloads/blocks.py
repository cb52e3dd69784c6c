"""Reads a trace's block ids, infers their block size, and turns them into ids of whole prefixes."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokenroof.base.errors import InputError
from tokenroof.base.tables.table import InputTable
from tokenroof.workloads.formats import IDS_COLUMN

BLOCK_SIZES = tuple(1 << power for power in range(17))
# Traces with images or chat templates have some rows whose ids do not match their length.
FITTING_SHARE = 0.9


def read_ids(table: InputTable) -> pl.Series:
    """Returns a list of whole numbers or of texts for each row. The list is empty for a blank cell."""
    cells = table.frame[IDS_COLUMN]
    cause = "is not a list of block ids; write one such as [0, 1, 2]"
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if isinstance(cells.dtype, pl.List):
        if cells.dtype.inner.is_nested():
            table.refuse(IDS_COLUMN, cells.is_not_null(), cause)
        table.refuse(IDS_COLUMN, cells.list.drop_nulls().list.len() != cells.list.len(), cause)
        if cells.dtype.inner.is_float():
            is_exact = (pl.element() % 1 == 0) & (pl.element().abs() < 2**53)
            cause = "has an id that cannot be read exactly; write whole numbers, and long ones in quotes"
            table.refuse(IDS_COLUMN, ~cells.list.eval(is_exact).list.all(), cause)
        kind = pl.Int64 if cells.dtype.inner.is_float() or cells.dtype.inner == pl.Null else None
        return (cells if kind is None else cells.cast(pl.List(kind))).fill_null([])
    if cells.dtype.is_nested() or cells.dtype == pl.Binary:
        table.refuse(IDS_COLUMN, cells.is_not_null(), cause)
        cells = pl.repeat("", len(cells), eager=True)
    text = cells.cast(pl.String).fill_null("")
    is_list = text.str.contains(r"""^(\[[-\w\s,"']*\]|[-\w\s,;|]*)$""")
    table.refuse(IDS_COLUMN, ~is_list, cause)
    return text.str.extract_all(r"[-\w]+")


def block_size(
    table: InputTable, ids: pl.Series, input_tokens: NDArray[np.int64], usual: int, stated: int | None
) -> int:
    """Infers the block size from each prompt's count of ids. A partial last block may have an id or not."""
    counts = ids.list.len().to_numpy().astype(np.int64)
    rows = np.flatnonzero(counts)
    counts, lengths = counts[rows], input_tokens[rows]

    def fits(size: int) -> bool:
        return bool(np.mean(np.abs(counts * size - lengths) < size) >= FITTING_SHARE)

    if stated is not None:
        too_many = (counts - 1) * stated >= lengths
        if np.mean(~too_many) >= FITTING_SHARE:
            return stated
        row = int(np.argmax(too_many))
        cause = f"are too many for blocks of {stated:,}; lower or drop --trace-block-tokens"
    elif fits(usual):
        return usual
    elif len(fitting := [size for size in BLOCK_SIZES if fits(size)]) == 1:
        return fitting[0]
    elif len(exact := [size for size in fitting if np.array_equal(-(-lengths // size), counts)]) == 1:
        return exact[0]
    else:
        row = int(np.argmax(np.abs(counts * usual - lengths) >= usual))
        cause = "do not show how many tokens a block has; pass --trace-block-tokens"
    raise InputError(
        f"{table.path}, line {table.lines[int(rows[row])]}, column {IDS_COLUMN}: "
        f"{counts[row]:,} ids for {lengths[row]:,} tokens {cause}."
    )


def prefix_ids(ids: pl.Series) -> list[Sequence[int]]:
    """Returns ids that are equal only if all the earlier blocks of their prompts are equal too.

    Mooncake hashes each block with its prefix, so its ids are kept. Bailian hashes only a block's own tokens,
    so the same text has the same id after different prefixes, although its KV cache differs.
    """
    counts = ids.list.len().to_numpy().astype(np.int64)
    flat = ids.filter(ids.list.len() > 0).explode()
    if flat.dtype == pl.String and not (parsed := flat.cast(pl.Int64, strict=False)).null_count():
        flat = parsed
    if not flat.dtype.is_integer() or not flat.is_between(0, 2 * len(flat)).all():
        flat = flat.rank("dense") - 1
    numbers = flat.cast(pl.Int64).to_numpy()
    ends = np.cumsum(counts)
    starts = ends - counts
    predecessors = np.roll(numbers, 1)
    predecessors[starts[counts > 0]] = -1
    last_predecessor = np.empty(int(numbers.max()) + 1, np.int64)
    last_predecessor[numbers] = predecessors
    blocks = numbers.tolist()
    if not np.array_equal(last_predecessor[numbers], predecessors):
        blocks = _chained(blocks, (predecessors < 0).tolist(), len(last_predecessor))
    # The garbage collector stops tracking a tuple of numbers, but it never stops tracking a list.
    in_order = tuple(blocks)
    return [in_order[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _chained(blocks: list[int], opens_prompt: list[bool], id_count: int) -> list[int]:
    """Numbers the nodes of the prefix tree in order of first appearance."""
    nodes: dict[int, int] = {}
    chained = []
    node = -1
    for block, is_first in zip(blocks, opens_prompt, strict=True):
        node = nodes.setdefault(block if is_first else (node + 1) * id_count + block, len(nodes))
        chained.append(node)
    return chained
