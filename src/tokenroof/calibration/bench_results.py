"""Reads benchmark tools' result files as rows of a table of points. Each tool is recognized by its keys."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from tokenroof.base.errors import InputError
from tokenroof.base.tables.reader import decoded, read_table, read_unzipped
from tokenroof.calibration import llama_bench
from tokenroof.calibration.bench_record import BenchRow, Record
from tokenroof.calibration.load_generators import aiperf_row, guidellm_row, sglang_row, vllm_row

Reader = Callable[[Record], BenchRow | None]

# Each run goes to the first reader whose keys are all present.
_READERS: list[tuple[tuple[str, ...], Reader]] = [
    (("completed", "total_output_tokens", "dataset_name", "total_output_tokens_retokenized"), sglang_row),
    (("completed", "total_output_tokens", "server_info"), sglang_row),
    (("completed", "total_output_tokens"), vllm_row),
    (("metrics.request_latency",), guidellm_row),
    (("request_latency.avg",), aiperf_row),
    (("error_request_count.avg",), aiperf_row),
    (("n_prompt", "avg_ns"), llama_bench.llama_bench_row),
]
_IDENTIFYING_KEY = re.compile(
    r'"(model_id|total_output_tokens|benchmarks|request_latency|error_request_count|n_prompt)"\s*:'
)
_JSON_START = re.compile(r"\s*[\[{]")
_SPACE = re.compile(r"\s*")


def read_bench_results(path: Path) -> list[dict[str, object]] | None:
    """Returns a row for each run, with the columns that the file records. Other kinds of file give None."""
    runs = _runs(path)
    if not any(_reader(run) for run in runs):
        return None
    rows, skipped = [], []
    for run in runs:
        reader = _reader(run)
        if reader is None:
            raise run.error("this is not a benchmark's result, as the rest of the file is")
        if row := reader(run):
            rows.append(row)
        else:
            skipped.append(f"{run.place}: no request completed, so that run is left out.")
    if not rows:
        raise InputError(f"{path}: no request completed; check the server and run the benchmark again.")
    if isinstance(warnings := rows[0]["warnings"], list):
        warnings.extend(skipped)
    return rows


def _reader(run: Record) -> Reader | None:
    return next((reader for keys, reader in _READERS if all(run.get(key) is not None for key in keys)), None)


def _runs(path: Path) -> list[Record]:
    text = decoded(read_unzipped(path))
    if not _JSON_START.match(text):
        opening = text[:10_000]
        is_llama_bench = "avg_ns" in opening and "build_commit" in opening
        return _llama_bench_csv(path) if is_llama_bench and not opening.startswith("PAR1") else []
    if not _IDENTIFYING_KEY.search(text):
        return []
    runs = []
    for document in _json_documents(path, text):
        if isinstance(document.fields, list):
            items = enumerate(document.fields, 1)
            runs += [Record(item, f"{path}, entry {number}") for number, item in items]
        elif isinstance(document.get("benchmarks.0"), dict):
            runs += Record(document.fields, str(path)).children("benchmarks")
        else:
            runs.append(document)
    return runs


def _json_documents(path: Path, text: str) -> Iterator[Record]:
    """Yields each JSON value. Appended results may share a line, and an indented one spans many lines."""
    decoder = json.JSONDecoder()
    start, end, line = 0, 0, 1
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            fields, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path}, line {getattr(error, 'lineno', line)}: the JSON is broken or cut off; "
                "fix that line, or run the benchmark again."
            ) from None
        yield Record(fields, f"{path}, line {line}")


def _llama_bench_csv(path: Path) -> list[Record]:
    table = read_table(path, llama_bench.TEXT_FIELDS + llama_bench.NUMBER_FIELDS)
    numbers = [table.numbers(name) for name in llama_bench.NUMBER_FIELDS if name in table.frame.columns]
    rows = table.frame.with_columns(numbers).to_dicts()
    return [Record(row, f"{path}, line {line}") for row, line in zip(rows, table.lines, strict=True)]
