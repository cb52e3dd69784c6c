import json
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from tokenroof.base.errors import InputError
from tokenroof.base.tables.writer import write_table
from tokenroof.workloads.traces import read_trace

PLAIN = "arrival_s,input_tokens,output_tokens\n"
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
CLEAN = PLAIN + "0,100,10\n1.5,2000,20\n4,30,3\n"
ROWS = [(0, 100, 10), (1.5, 2000, 20), (4, 30, 3)]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "trace"
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        path.write_bytes(text.encode())
        return read_trace(path, **options)

    return read


def rows(requests):
    return list(zip(requests.arrival_s, requests.input_tokens, requests.output_tokens, strict=True))


def doubts(requests):
    """The warnings, less the one that names unused columns."""
    return tuple(each for each in requests.warnings if " not used" not in each)


def record(time, tokens, ids, **others):
    return {"timestamp": time, "input_length": tokens, "output_length": 5, "hash_ids": ids, **others}


def dated(*dates):
    return AZURE + "".join(f'"{date}",10,1\n' for date in dates)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffMy trace\r\n\r\n" + CLEAN.upper().replace("\n", "\r\n\r\n"),
        "Arrival s;Input tokens;Output tokens\n0;100;10\n1,5;2.000;20\n4;30;3\n",
        PLAIN + "14,30,3\n10,100.0,10\n11.5,2e3,20\n",
        "output_tokens,input_tokens,arrival_ms\n10,100,0\n20,2000,1500\n3,30,4000\n",
        AZURE + "2024-05-10 23:59:59,100,10\n2024-05-11 00:00:00.5000000,2000,20\n2024-05-11 00:00:03,30,3\n",
        "arrived_at,num_prefill_tokens,num_decode_tokens\n0,100,10\n1.5000000000001,2000,20\n4,30,3\n",
        "arrival_timestamp,prompt_size,token_size\n1,100,10\n2.5,2000,20\n5,30,3\n",
        "Timestamp,Request tokens,Response tokens\n5,100,10\n6.5,2000,20\n9,30,3\n",
        [{"arrival_time_ns": int(time * 1e9) + 7, "input_toks": n, "output_toks": m} for time, n, m in ROWS],
        "time,input_tokens,output_tokens\n23:59:58,100,10\n23:59:59.5,2000,20\n0:00:02,30,3\n",
        "usage.prompt_tokens,usage.completion_tokens,arrival_s\n100,10,0\n2000,20,1.5\n30,3,4\n",
        [{"arrival_s": time, "input_tokens": n, "output_tokens": m} for time, n, m in ROWS],
    ],
)
def test_every_spelling_gives_the_same_requests(read, content):
    requests = read(content)
    assert rows(requests) == ROWS
    assert (requests.skipped, requests.warnings, requests.prefixes) == (0, (), None)
    assert (requests.arrival_s.dtype, requests.input_tokens.dtype) == (np.float64, np.int64)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
@pytest.mark.parametrize("zone", [None, UTC])
def test_a_frame_with_dates_and_lists_in_each_kind_of_file(tmp_path, suffix, zone):
    times = [datetime(2024, 5, 10, tzinfo=zone) + timedelta(seconds=each) for each in (0, 1.5, 4)]
    frame = pl.DataFrame(map(record, times, [600, 700, 9], [[0, 1], [0, 2], []]))
    write_table(frame, path := tmp_path / f"trace{suffix}")
    requests = read_trace(path)
    assert requests.arrival_s.tolist() == [0, 1.5, 4]
    assert (requests.prefixes, requests.block_tokens) == ([(0, 1), (0, 2), ()], 512)


def test_sorting_is_stable_and_moves_whole_rows(read):
    requests = read([record(9 if n < 40 else 2, n + 1, [n], cached_tokens=n) for n in range(80)])
    order = [*range(40, 80), *range(40)]
    assert requests.cached_tokens.tolist() == (requests.input_tokens - 1).tolist() == order
    assert requests.prefixes == [(n,) for n in order]


@pytest.mark.parametrize(
    ("early", "late", "gap_s"),
    [
        ("2024-05-10 00:00:00.25+00:00", "2024-05-10 00:00:01+00:00", 0.75),
        ("2024-10-27T02:59:59+02:00", "2024-10-27T02:00:01+01:00", 2),
        ("2024-05-10T12:00:00Z", "2024-05-10T07:30:01-0430", 1),
        ("11/16/2023 11:59:59 AM", "11/16/2023 12:00:01 PM", 2),
        ("11/16/23 11:59:59 PM", "11/17/23 12:00:01 AM", 2),
        ("30.11.2023 23:59:59,5", "01.12.2023 00:00:00,0", 0.5),
        ("30-11-23 23:59:59", "01-12-23 00:00:01", 2),
        ("01/02/2024 9:00:00", "01/02/2024 10:00:00", 3600),
        ("30-Nov-2023 23:59:59", "December 1, 2023 00:00:01", 2),
    ],
)
def test_dates_as_other_programs_write_them(read, early, late, gap_s):
    assert read(dated(early, late)).arrival_s.tolist() == [0, gap_s]


@pytest.mark.parametrize(("unit", "gap_s"), [("s", 2000), ("ms", 2), ("us", 0.002), ("ns", 0.000002)])
def test_a_bare_time_column_needs_its_unit(read, unit, gap_s):
    content = "time,input_tokens,output_tokens\n1000,5,5\n3000,5,5\n"
    with pytest.raises(InputError, match=r"column time: .*--time-unit"):
        read(content)
    assert read(content, time_unit=unit).arrival_s.tolist() == [0, gap_s]


@pytest.mark.parametrize(
    ("records", "options", "gap_s", "block_tokens"),
    [
        ([record(0, 600, [0, 1]), record(3, 512, [0])], {}, 0.003, 512),
        ([record(0, 9, [0]), record(3, 9, [1])], {}, 0.003, 512),
        ([record(time, 9, [0], chat_id=time, parent_chat_id=-1) for time in (0, 3)], {}, 3, 16),
        ([record(0, 40, [0, 1, 2]), record(0.5, 17, [0, 3])], {}, 0.5, 16),
        ([record(0, 200, [0, 1, 2]), record(3, 70, [0])], {"time_unit": "s"}, 3, 64),
        ([record(0, 900, [0]), record(3, 700, [0])], {"time_unit": "s", "block_tokens": 100}, 3, 100),
    ],
)
def test_units_and_block_sizes_under_mooncakes_names(read, records, options, gap_s, block_tokens):
    requests = read(records, **options)
    assert (requests.arrival_s[1], requests.block_tokens, doubts(requests)) == (gap_s, block_tokens, ())


@pytest.mark.parametrize("spell", [int, str, float, lambda n: n * 2**61 - 7, lambda n: 2**64 - 1 - n, hex])
def test_ids_are_equal_exactly_where_prefixes_are(read, spell):
    generator = random.Random(0)
    prompts = [[generator.randrange(3) for _ in range(generator.randrange(6))] for _ in range(200)]
    requests = read([record(0, max(1, 512 * len(each)), [spell(n) for n in each]) for each in prompts])
    pairs = {
        (tuple(prompt[: depth + 1]), ids[depth])
        for prompt, ids in zip(prompts, requests.prefixes, strict=True)
        for depth in range(len(prompt))
    }
    assert len(pairs) == len({prefix for prefix, _ in pairs}) == len({block for _, block in pairs})


def test_a_few_rows_with_too_many_ids_are_cut_with_a_warning(read):
    requests = read([record(0, 600, [0, 1])] * 20 + [record(1, 500, [0, 1])])
    assert requests.prefixes[-2:] == [(0, 1), (0,)]
    assert "line 21" in requests.warnings[0]


@pytest.mark.parametrize(("unit", "per_s"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
@pytest.mark.parametrize(
    "row",
    [
        lambda time: record(time, 1000, [1, 2]),
        lambda time: record(time, 9, [1], chat_id=1, parent_chat_id=-1),
        lambda time: {"Timestamp": time, "Request tokens": 9, "Response tokens": 9},
        lambda time: {"arrived_at": time, "num_prefill_tokens": 9, "num_decode_tokens": 9},
        lambda time: {"time": time, "input_tokens": 9, "output_tokens": 9},
        lambda time: {"arrival_s": time, "input_tokens": 9, "output_tokens": 9},
    ],
)
def test_unix_times_show_their_unit_by_their_size(read, row, unit, per_s):
    requests = read([row((1_700_000_000 + seconds) * per_s) for seconds in (0, 3, 9)])
    assert requests.arrival_s.tolist() == [0, 3, 9]
    assert all(f"Unix time in {unit} because" in each for each in doubts(requests))


def test_unix_milliseconds_under_burstgpt_s_names(read):
    content = "Timestamp,Request tokens,Response tokens\n1700000000000,9,9\n1700000001500,9,9\n"
    assert read(content).arrival_s.tolist() == [0, 1.5]
    overruled = read(content, time_unit="us")
    assert overruled.arrival_s.tolist() == [0, 0.0015]
    assert "look like Unix time in ms" in overruled.warnings[0]


def test_a_name_that_is_finer_than_the_size_is_settled_by_the_flag(read):
    content = "arrival_ms,input_tokens,output_tokens\n1700000000,9,9\n1700000003,9,9\n"
    with pytest.raises(InputError, match="pass --time-unit s or --time-unit ms"):
        read(content)
    assert [read(content, time_unit=unit).arrival_s[1] for unit in ("s", "ms")] == [3, 0.003]


@pytest.mark.parametrize(
    ("times", "arrival_s"),
    [
        (("23:59:58", "23:59:59", "00:00:01"), [0, 1, 3]),
        (("00:00:01", "23:59:59", "23:59:58"), [0, 1, 3]),
        (("23:59:58", "00:00:01", "23:59:59", "00:00:02"), [0, 1, 3, 4]),
        (("11:59:58 PM", "12:00:01 AM"), [0, 3]),
        (("10:00:05", "10:00:00,5", "10:00:02"), [0, 1.5, 4.5]),
        (("01:00:00", "22:00:00"), [0, 21 * 3600]),
        (("12:00:00", "23:00:00", "10:00:00", "21:00:00", "08:00:00"), [n * 11 * 3600 for n in range(5)]),
    ],
)
def test_times_of_day_run_on_past_midnight(read, times, arrival_s):
    assert read(dated(*times)).arrival_s.tolist() == arrival_s


def test_openai_responses_as_the_api_returns_them(read):
    def response(created, prompt, completion, cached):
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
        }
        details = {"prompt_tokens_details": {"cached_tokens": cached}}
        return {"id": "chatcmpl-1", "created": created, "choices": [{"index": 0}], "usage": usage | details}

    requests = read([response(1_741_569_952, 100, 10, 0), response(1_741_569_955, 2000, 20, 1024)])
    assert (rows(requests), requests.cached_tokens.tolist()) == ([(0, 100, 10), (3, 2000, 20)], [0, 1024])
    (warning,) = requests.warnings
    assert warning.endswith("not used: 'id', 'choices', 'usage.total_tokens'.")


def test_anthropic_s_cached_tokens_join_the_prompt(read):
    usage = {"input_tokens": 50, "output_tokens": 7}
    cache = {"cache_read_input_tokens": 9000, "cache_creation_input_tokens": 300}
    requests = read([{"usage": usage | cache}, {"usage": usage}])
    assert (requests.input_tokens.tolist(), requests.cached_tokens.tolist()) == ([9350, 50], [9000, 0])


def test_a_second_column_of_lengths_or_times_is_named_as_unused(read):
    requests = read("arrival_s,timestamp,input_tokens,output_tokens,prompt_tokens,note\n0,5,7,8,9,x\n")
    assert rows(requests) == [(0, 7, 8)]
    assert requests.warnings[0].endswith("not used: 'timestamp', 'prompt_tokens', 'note'.")


def test_failed_requests_are_counted(read):
    requests = read("Timestamp,Request tokens,Response tokens\n1,7,0\n2,5,6\n3,0,0\n4,8,9\n")
    assert (rows(requests), requests.skipped) == ([(0, 5, 6), (2, 8, 9)], 2)
    assert "2 of 4" in requests.warnings[0]
    assert "line 2" in requests.warnings[0]


@pytest.mark.parametrize(
    ("content", "options", "warning"),
    [
        ("start,input_tokens,output_tokens\n1,5,5\n", {}, "lengths only.*'start'"),
        ("input_tokens,output_tokens\n5,5\n", {"time_unit": "s"}, "--time-unit has no effect"),
        (CLEAN, {"block_tokens": 16}, "--trace-block-tokens has no effect"),
        (dated("11/16/2023 18:15", "11/16/2023 18:15", "11/16/2023 18:16"), {}, "whole minutes"),
        (CLEAN + "5.5,2130,33\n", {}, "line 5 .* sums"),
    ],
)
def test_doubts_are_warned_of(read, content, options, warning):
    assert pl.Series(doubts(read(content, **options))).str.contains(warning).to_list() == [True]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN + "\n5,many,1\n", {}, "line 6, column input_tokens: 'many'"),
        (CLEAN + "5,1,\n", {}, "line 5, column output_tokens: a blank cell"),
        (CLEAN + "5,-1,1\n", {}, "line 5, column input_tokens: '-1'"),
        (CLEAN + "5,1.5,1\n", {}, "line 5, column input_tokens: '1.5'"),
        (CLEAN + "5,1,1e30\n", {}, "line 5, column output_tokens.*1,000,000,000"),
        (CLEAN + ",1,1\n", {}, "line 5, column arrival_s: a blank cell"),
        (CLEAN + "1e308,1,1\n-1e308,1,1\n", {}, "column arrival_s.* after line 6"),
        (CLEAN, {"time_unit": "ms"}, "arrival_s, and --time-unit says ms"),
        (CLEAN, {"time_unit": "days"}, "choose from s, ms, us, ns"),
        (PLAIN + "0,5,0\n", {}, "every row"),
        ("arrival_s,input_tokens\n0,5\n", {}, "no output_tokens"),
        ("timestamp,a\n0,5\n", {}, "no columns of lengths"),
        ("id,input_tokens,output_tokens\na,1,2\nb,3,4\nTotal,4,6\n", {}, "line 4: this row holds totals"),
        ("input_tokens,output_tokens,cached_tokens\n5,5,6\n", {}, "line 2, column cached_tokens"),
        (dated("15:46.7", "15:51.0"), {}, "line 2, column timestamp: '15:46.7' is not a date and time"),
        (dated("09:00:00", "17:00:00", "09:00:00", "12:00:00"), {}, "line 4.*add the dates"),
        (dated("09:00:00", "09:00:01", "25:00:00"), {}, "line 4.*not a time of day"),
        (dated("2023-11-16", "2023-11-16"), {}, "line 2, column timestamp"),
        (dated("2023-11-16 18:15:46", "2023-11-16 18:15:47", "2023-02-30 18:15:48"), {}, "line 4"),
        (dated("01/02/2024 23:59:59", "02/02/2024 00:00:01"), {}, "line 2.*day or the month first"),
        (dated("45246.76", "45246.77"), {}, "--time-unit"),
        ([record(0, 40, [0, 1, 2]), record(3, 17, [0, 3])], {}, "column timestamp.*--time-unit"),
        ([record(0.5, 600, [0, 1])], {}, "column timestamp.*--time-unit"),
        ([record(0, 600, None)], {}, "column timestamp.*--time-unit"),
        ([record(0, 600, [])], {}, "column timestamp.*--time-unit"),
        (
            [record(0, 9000, [0, 1]), record(1, 9, [0, 1])],
            {},
            "line 1, column hash_ids.*--trace-block-tokens",
        ),
        ([record(0, 40, [0, 1, 2])], {"block_tokens": 512}, "3 ids for 40 tokens are too many"),
        ([record(0, 9, [0]), record(0, 600, [0, None])], {}, "line 2, column hash_ids"),
        ([record(0, 9, [0.5])], {}, "line 1, column hash_ids"),
        ([record(0, 9, [[0]])], {}, "line 1, column hash_ids"),
        ([record(0, 9, {"a": 1})], {}, "line 1, column hash_ids"),
        ([record(0, 9, "[0, 1")], {}, "line 1, column hash_ids"),
        ([record([0, 1], 9, [0])], {}, "line 1, column timestamp"),
    ],
)
def test_bad_traces_get_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("name", "totals"),
    [
        ("azure_llm_2023_conv.csv", (19_366, 22_361_870, 4_088_665)),
        ("azure_llm_2023_code.csv", (8_819, 18_059_974, 245_896)),
        ("mooncake_conversation.jsonl", (12_031, 144_793_823, 4_122_048)),
        ("vidur_arxiv_summarization.csv", (28_257, 73_131_321, 8_234_948)),
        ("bailian_excerpt.jsonl", (1, 502, 1494)),
        ("burstgpt_1_excerpt.csv", (3, 472 + 1087 + 417, 18 + 230 + 276)),
        ("burstgpt_3_excerpt.csv", (1, 906, 446)),
        ("splitwise_test_trace.csv", (3, 4096 + 2 * 2048, 32 + 8 + 16)),
    ],
)
def test_real_traces_have_their_published_totals(shared, name, totals):
    requests = read_trace(shared / "traces" / name)
    assert (len(requests), requests.input_tokens.sum(), requests.output_tokens.sum()) == totals
    assert (requests.arrival_s is None, doubts(requests)) == ("arxiv" in name, ())


def test_llmservingsim_s_trace_under_its_own_names(shared):
    path = shared / "traces/llmservingsim_sharegpt.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    requests = read_trace(path)
    assert requests.input_tokens.tolist() == [line["input_toks"] for line in lines]
    assert requests.output_tokens.tolist() == [line["output_toks"] for line in lines]
    span_ns = lines[-1]["arrival_time_ns"] - lines[0]["arrival_time_ns"]
    assert (requests.arrival_s[-1], requests.warnings) == (pytest.approx(span_ns / 1e9), ())


def test_the_azure_and_vidur_copies_are_identical(shared):
    azure = read_trace(shared / "traces/azure_llm_2023_conv.csv")
    assert rows(azure) == rows(read_trace(shared / "traces/vidur_splitwise_conv.csv"))


def test_mooncake_has_its_published_hit_rate(shared):
    requests = read_trace(shared / "traces/mooncake_conversation.jsonl")
    seen, hits = set(), 0
    for tokens, ids in zip(requests.input_tokens, requests.prefixes, strict=True):
        hits += min(tokens, requests.block_tokens * len(seen.intersection(ids)))
        seen.update(ids)
    assert hits / requests.input_tokens.sum() == pytest.approx(0.374, abs=0.0005)
    assert 3500 < requests.arrival_s[-1] < 3600


def test_measured_runs_keep_their_cached_tokens(shared):
    for path in (shared / "measured/runs").glob("*.csv"):
        expected = pl.read_csv(path).sort("arrival_s", maintain_order=True)
        assert read_trace(path).cached_tokens.tolist() == expected["shared_prefix_tokens"].to_list()
