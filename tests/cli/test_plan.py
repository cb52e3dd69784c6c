"""`plan` as a user runs it."""

import tomllib
from pathlib import Path

import pytest

BASE = "plan llama-3.1-8b --hardware h100-sxm --tp 1 --output-tokens 32 --no-disaggregation --workers 1"
SMALL = f"{BASE} --rate 5 --ttft-ms 1000 --tpot-ms 100"


def test_the_best_plan_is_saved_and_meets_its_limits_in_simulate(tokenroof):
    outcome = tokenroof(f"{SMALL} --save best.toml --json")
    best = outcome.json["plans"][0]
    assert outcome.status == 0
    assert all(best[key] > 0 for key in ("devices", "usd_per_hour", "ttft_ms", "tpot_ms"))
    assert tomllib.loads(Path("best.toml").read_text()) == {"format": 1, **best["scenario"]}
    replay = tokenroof("simulate --scenario best.toml --json").json
    assert (replay["devices"], replay["overloaded"]) == (best["devices"], False)
    assert replay["ttft_ms"]["p90"] <= 1000
    assert replay["tpot_ms"]["p90"] <= 100
    assert tokenroof(f"{SMALL} --json").out == outcome.out


def test_the_report_has_a_launch_command_to_paste(tokenroof):
    line = f"{SMALL} --low-priority-share 0.5"
    best, report = tokenroof(f"{line} --json").json["plans"][0], tokenroof(line)
    command = best["pools"][0]["launch_command"]
    assert [each for each in report.out.splitlines() if len(each) > 80] == [command]
    for text in (best["why"], "at TDP", "tok/s per user"):
        assert text in report.words
    assert "unknown" not in report.words


def test_no_plan_is_status_1_with_the_nearest_miss_and_no_file(tokenroof):
    line = f"{BASE} --rate 1 --ttft-ms 0.01 --max-devices 1 --max-num-batched-tokens 2048 --save best.toml"
    as_json, report = tokenroof(f"{line} --json"), tokenroof(line)
    assert (as_json.status, as_json.json["plans"], report.status) == (1, [], 1)
    assert as_json.json["nearest_miss"]["binding_limit"] == "ttft_ms"
    assert report.out.startswith("No plan")
    assert "--ttft-ms" in report.words
    assert not Path("best.toml").exists()


def test_a_model_that_fits_nowhere_is_status_1(tokenroof):
    outcome = tokenroof("plan llama-3.3-70b --hardware l4 --tp 1 --pp 1 --rate 1 --workers 1")
    assert outcome.status == 1
    assert "tokenroof fit" in outcome.words


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--rate"),
        ("--rate 1 --hardware l4,h100-smx", "h100-sxm"),
        ("--rate 1 --objective cheap", "carbon"),
        ("--rate 1 --replicas 2", "simulate"),
        ("--rate 1 --workers 0", "workers"),
        ("--rate 1 --workers many", "workers"),
        ("--rate 1 --save absent/best.toml", "no folder"),
    ],
)
def test_bad_input_names_the_cause(tokenroof, flags, cause):
    assert cause in tokenroof(f"{BASE} {flags}").refusal


def test_a_user_s_text_stays_text(tokenroof):
    Path("chip.toml").write_text('name = "[red]x[/red]"\nbase = "h100-sxm"')
    out = tokenroof(f"{SMALL} --hardware chip.toml").out
    assert "[red]x[/red]" in out
