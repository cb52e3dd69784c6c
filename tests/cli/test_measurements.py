"""`validate`, `calibrate` and `--profile`, as a user runs them."""

import json
import re
from pathlib import Path

import pytest

from tokenroof.architectures import hub
from tokenroof.deploy.profiles import load_profile

SMALL = "--model llama-3.1-8b --hardware h100-sxm"
VLLM_RUN = {
    "completed": 80,
    "duration": 20,
    "max_concurrency": 8,
    "total_input_tokens": 8000,
    "total_output_tokens": 16000,
    "mean_tpot_ms": 9.5,
}


@pytest.fixture(autouse=True)
def _a_table_and_no_hub(_empty_folder_and_plain_terminal, monkeypatch):
    Path("m.csv").write_text("concurrency,measured_tpot_ms\n1,8\n16,10\n")
    monkeypatch.setattr(hub, "fetch", lambda *_: pytest.fail("the hub was asked"))


def test_validate_reports_groups_and_reasons(tokenroof):
    Path("m.csv").write_text("hardware,measured_tpot_ms\n,8\nl4,70\nh1000,8\n")
    words = tokenroof(f"validate m.csv {SMALL}").words
    assert words.startswith("2 of 3 rows answered")
    assert "Speed by hardware" in words and "1 row: unknown hardware 'h1000'" in words
    assert tokenroof(f"validate m.csv {SMALL} --json").json["by_hardware"]["h1000"]["speed"]["median"] == 1


def test_the_page_plots_each_measured_column_and_keeps_names_as_text(tokenroof):
    name = "</script><b>mine</b>"
    Path("m.csv").write_text(f"source,measured_tpot_ms,measured_power_w_per_device\n{name},8,300\nb,9,\n")
    assert tokenroof(f"validate m.csv {SMALL} --html m.html").status == 0
    page = Path("m.html").read_text(encoding="utf-8")
    body = page.partition("</head>")[2].partition("<footer>")[0]
    assert re.findall("<h3>(.*?)</h3>", body) == ["TPOT: 2 rows", "Power: 1 row"]
    assert "Measured TPOT (ms)" in body and "&lt;b&gt;mine" in body
    assert "<b>" not in body and "u003cb\\u003e" not in body and "<script src" not in page


def test_calibrate_prints_verdicts_and_how_to_keep_the_profile(tokenroof):
    words = tokenroof(f"calibrate m.csv {SMALL}").words
    assert all(part in words for part in ("verdict", "before after", "memory x1.", "Add --out PROFILE.toml"))


def test_a_profile_keeps_other_machines_and_is_applied(tokenroof):
    tokenroof(f"calibrate m.csv {SMALL} --out p.toml")
    tokenroof(f"calibrate m.csv {SMALL} --engine sglang --save p.toml")
    result = tokenroof(f"calibrate m.csv m.csv {SMALL} --out p.toml --json").json
    entries = [(each.engine, each.points) for each in load_profile(Path("p.toml"))]
    assert entries == [("vllm", 4), ("sglang", 2)]
    estimate = tokenroof(f"estimate {SMALL} --profile p.toml --json").json
    assert estimate["tpot_ms"] == pytest.approx(result["points"][0]["after"])
    assert tokenroof(f"fit {SMALL} --profile p.toml").status == 0


@pytest.mark.parametrize(
    "line",
    [
        "calibrate m.csv --out ./m.csv",
        "calibrate m.csv --out chip.toml",
        "validate m.csv --html m.csv",
        "validate m.csv --save m.csv",
    ],
)
def test_other_files_are_never_overwritten(tokenroof, line):
    Path("chip.toml").write_text('base = "l4"\n')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "name another file" in tokenroof(f"{line} {SMALL}").refusal
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("command", ["fit", "estimate", "sweep m.csv", "validate m.csv", "calibrate m.csv"])
@pytest.mark.parametrize("profile", ["absent.toml", "m.csv"])
def test_a_missing_or_broken_profile_is_bad_input(tokenroof, command, profile):
    assert profile in tokenroof(f"{command} {SMALL} --profile {profile}").refusal


@pytest.mark.parametrize("cell", ["fast", "0", "-3", "inf"])
def test_a_bad_measurement_names_its_line_and_column(tokenroof, cell):
    Path("m.csv").write_text(f"concurrency,measured_tpot_ms\n1,8\n2,{cell}\n")
    assert "line 3, column measured_tpot_ms" in tokenroof(f"validate m.csv {SMALL}").refusal


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("validate", "no measurements"),
        ("calibrate", "no measurements"),
        ("validate m.csv --model llama-3.1-8b", "--hardware"),
        (f"calibrate m.csv {SMALL} --engine ideal", "nothing to calibrate"),
        (f"calibrate m.csv {SMALL} --ot p.toml", "unknown flag"),
    ],
)
def test_other_bad_input(tokenroof, line, cause):
    assert cause in tokenroof(line).refusal


@pytest.mark.parametrize("name", ["prod", "./ours", "/models/ours", "models/ours-Q4_K_M.gguf"])
def test_a_servers_own_names_ask_for_flags(tokenroof, name):
    Path("r.json").write_text(json.dumps(VLLM_RUN | {"model_id": name, "hardware": "NVIDIA H100 Ultra"}))
    refusal = tokenroof("calibrate r.json").refusal
    assert "give --model" in refusal and "give --hardware" in refusal


def test_a_served_name_that_looks_like_a_hub_id_is_not_looked_up(tokenroof, shared):
    text = (shared / "bench-results" / "guidellm_report_v2.json").read_text()
    Path("r.json").write_text(text.replace("e2e-mock-model", "team/prod"))
    assert "give --model" in tokenroof("calibrate r.json --hardware l4").refusal


def test_recorded_names_are_matched_to_the_catalog(tokenroof):
    names = {"model_id": "/m/Meta-Llama-3.1-8B-Instruct-Q4_K_M.gguf", "hardware": "NVIDIA GeForce RTX 4090"}
    Path("r.json").write_text(json.dumps(VLLM_RUN | names))
    (point,) = tokenroof("calibrate r.json --json").json["points"]
    assert (point["model"], point["hardware"]) == ("meta-llama/Llama-3.1-8B-Instruct", "rtx-4090")


def test_every_result_file_is_read_and_flags_leave_its_other_columns(tokenroof, shared):
    points = {
        path.name: tokenroof(f"calibrate {path} {SMALL} --json").json["points"]
        for path in (shared / "bench-results").glob("*.json*")
    }
    assert len(points) >= 6 and all(points.values())
    (point,) = points["sglang_c32.jsonl"]
    assert (point["engine"], point["concurrency"], point["input_tokens"]) == ("sglang", 32, 61)


def test_a_row_of_totals_does_not_pass_for_a_measurement(tokenroof):
    rows = "label,concurrency,measured_tpot_ms\na,1,7.1\nb,8,8.2\n{},9,15.3\n"
    Path("m.csv").write_text(rows.format("Total"))
    assert "line 4: this row holds totals" in tokenroof(f"calibrate m.csv {SMALL}").refusal
    Path("m.csv").write_text(rows.format(""))
    assert "line 4 holds the sums" in tokenroof(f"validate m.csv {SMALL}").words
