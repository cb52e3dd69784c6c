"""What people read."""

import json
import re
from pathlib import Path

import pytest

from tokenroof.report.numbers import counted, dollars, number

MAIN = (
    "estimate meta-llama/Llama-3.3-70B-Instruct --hardware h100-sxm --tp 4 --weight-dtype fp8 "
    "--input-tokens 1024 --output-tokens 1024 --concurrency 64"
)
SMALL = "llama-3.1-8b --hardware h100-sxm"


@pytest.mark.parametrize("columns", [80, 100])
def test_the_main_job_fits_one_screen_and_leads_with_the_answer(tokenroof, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    outcome = tokenroof(MAIN)
    lines = outcome.out.splitlines()
    assert len(lines) <= 36
    assert max(map(len, lines)) <= columns
    headline, figures, *_ = (block.splitlines() for block in outcome.out.split("\n\n"))
    assert len(headline) <= 3 and "tok/s per user" in " ".join(headline[:2])
    assert [line.split()[0] for line in figures[:3]] == ["TTFT", "TPOT", "Throughput"]
    for topic in ("Limited by", "KV free", "Time per step", "/1M output tokens", "PUE", "fp8 weights"):
        assert topic in outcome.words
    assert "$15.80 per hour" in outcome.words  # four devices at $3.95


def test_a_measured_engine_shows_three_intervals_and_the_ideal_one_none(tokenroof):
    result = tokenroof(f"{MAIN} --json").json
    shown = re.findall(r"80% interval ([\d,.]+)( m?s)? to ([\d,.]+)( m?s)?", tokenroof(MAIN).words)
    for key, (low, low_unit, high, high_unit) in zip(
        ("ttft_ms", "tpot_ms", "output_tok_s"), shown, strict=True
    ):
        assert result[f"{key}_low"] < result[key] < result[f"{key}_high"]
        for end, text, unit in (("low", low, low_unit), ("high", high, high_unit)):
            value = float(text.replace(",", "")) * (1000 if unit == " s" else 1)
            assert value == pytest.approx(result[f"{key}_{end}"], rel=0.005)
    assert "interval" not in tokenroof(f"{MAIN} --engine ideal").out


def test_a_queue_says_how_many_run_and_how_many_wait(tokenroof):
    outcome = tokenroof(f"estimate {SMALL} --concurrency 100 --max-num-seqs 30")
    assert "30 requests running and 70 waiting" in outcome.words
    assert "Queue" not in tokenroof(f"estimate {SMALL} --concurrency 30").out


@pytest.mark.parametrize("command", ["estimate", "whatif", "sweep", "reason --output-tokens 100"])
def test_a_bottleneck_that_is_a_flag_is_printed_as_the_flag(tokenroof, command):
    words = tokenroof(f"{command} --model {SMALL} --concurrency 100 --max-num-seqs 4").words
    assert re.search("limited by .*--max-num-seqs", words)
    assert "max_num_seqs" not in words.replace("max_num_seqs=4", "")


def test_what_is_unknown_says_so(tokenroof):
    Path("chip.toml").write_text(
        '[compute]\nbf16 = "100 TFLOP/s"\n[memory.hbm]\ncapacity = "80 GB"\nbandwidth = "1 TB/s"'
    )
    words = tokenroof("estimate llama-3.1-8b --hardware chip.toml --output-tokens 1").words
    assert "Price unknown Energy unknown Carbon unknown" in words
    assert not re.search(r"\b(nan|None)\b", words)
    assert "Rent unknown" in tokenroof("hardware chip.toml").words


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("--api-usd-per-million-output-tokens 50", "cheaper than the API above"),
        ("--api-usd-per-million-output-tokens 0.001", "never"),
        ("--api-usd-per-million-output-tokens 0.001 --price-basis owned", "never"),
        ("--api-usd-per-million-output-tokens 0", "never"),
    ],
)
def test_break_even_is_shown_when_asked_for(tokenroof, flags, verdict):
    assert "Break-even" not in tokenroof(MAIN).out
    assert verdict in tokenroof(f"{MAIN} {flags}").words


def test_explain_adds_each_operator_and_its_formulas(tokenroof):
    words = tokenroof(f"{MAIN} --explain").words
    for step in tokenroof(f"{MAIN} --explain --json").json["steps"]:
        for operator in step["operators"]:
            assert all(text in words for text in (operator["name"], *operator["formulas"]))


def test_a_long_sweep_says_that_it_shows_the_first_rows(tokenroof):
    outcome = tokenroof(f"sweep {SMALL} --vary concurrency={','.join(map(str, range(1, 101)))}")
    assert "the first 40 of 100 rows" in outcome.words
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_names_from_files_stay_whole_and_stay_text(tokenroof):
    name = "[bold]:smile:[/oops]\x1b[2J\u202e" + "x" * 120
    shown = r"[bold]:smile:[/oops]\x1b[2J\u202e" + "x" * 120
    Path("points.jsonl").write_text("\n".join(json.dumps({"tp": 1, name: each}) for each in (name, "b")))
    table = tokenroof(f"sweep points.jsonl --model {SMALL}").out
    assert table.count(shown) == 2
    assert table.replace("\n", "").isprintable()

    markup = "[bold]:smile:[/oops]" + "x" * 70
    Path("chip.toml").write_text(f'base = "h100-sxm"\nname = "{markup}"')
    for command in ("hardware", "fit llama-3.1-8b --hardware", "estimate llama-3.1-8b --hardware"):
        assert markup in tokenroof(f"{command} chip.toml").out
    assert tokenroof("estimate --scenario '\x1b[2J.toml'").refusal.isprintable()


def test_a_name_that_the_terminal_cannot_encode(process):
    Path("chip.toml").write_text('base = "h100-sxm"\nname = "\u82af\u7247"', encoding="utf-8")
    outcome = process("hardware chip.toml", PYTHONIOENCODING="ascii")
    assert (outcome.status, outcome.err) == (0, "")


def test_numbers():
    values = (None, 0, 0.012345, 9.996, 18.78, 3367.8)
    assert [number(each) for each in values] == ["unknown", "0", "0.0123", "10.0", "18.8", "3,368"]
    assert [dollars(each) for each in (0.2031, 15.8, 30000)] == ["$0.203", "$15.80", "$30,000"]
    assert [counted(each, "row") for each in (1, 2.5, 1200)] == ["1 row", "2.5 rows", "1,200 rows"]


@pytest.mark.parametrize(
    "command", ["fit", "estimate", "simulate --rate 1 --requests 9", "plan --rate 1 --tp 1"]
)
def test_a_report_names_the_technologies_and_the_ways_to_decode(tokenroof, command):
    changes = "--with pnm --attention window:512 --speculation ngram"
    words = tokenroof(f"{command} --model llama-3.1-8b --hardware h100-sxm {changes}").words
    assert all(part in words for part in ("h100-sxm with pnm", "bf16 KV, window:512 attention, ", "ngram"))
    assert ("x the throughput of plain decoding" in words) == (command == "estimate")
