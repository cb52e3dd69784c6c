import gzip
from pathlib import Path

import pytest
from support import write_llama

GRADED = "model,problem,output_tokens,correct,answer\n" + "".join(
    f"{model},{problem},{tokens},{int(answer == 'a')},{answer}\n"
    for model, answers in (("Qwen3-0.6B", "abbb"), ("Qwen3-8B", "aaab"))
    for problem, tokens in enumerate((1000, 2000, 3000))
    for answer in answers
)
EVERY_STRATEGY = (
    "reason qwen3-8b --hardware h100-sxm --output-tokens 8K --samples 8 --verifier qwen3-1.7b --beam-width 2 "
    "--chunk-tokens 4K --turns 4 --tool-s 5"
)


@pytest.fixture(autouse=True)
def _graded(_empty_folder_and_plain_terminal):
    Path("graded.csv.gz").write_bytes(gzip.compress(GRADED.encode()))


def test_a_ridge_is_enough_for_the_counts(tokenroof):
    answer = tokenroof(
        "reason qwen3-8b --input-tokens 512 --output-tokens 16K --samples 8 --ridge 562.5 --json"
    )
    assert answer.json["flops"] == 2 * 8_190_735_360 * 8 * 16_384
    assert answer.json["eflops"] == pytest.approx(92_576.1e12, rel=1e-4)
    assert {(each["usd"], each["e2e_s"], each["fits"]) for each in answer.json["strategies"]} == {(None,) * 3}
    assert (answer.status, answer.json["warnings"]) == (0, [])


def test_without_ridge_or_hardware_the_ridge_is_named(tokenroof):
    assert "ridge is taken to be 562.5" in tokenroof("reason qwen3-8b").words


def test_every_strategy_fits_the_screen_and_the_page(tokenroof):
    report = tokenroof(f"{EVERY_STRATEGY} --html page.html")
    assert "chain best-of-n verifier beam-search chunked agent" in report.words
    assert max(map(len, report.out.splitlines())) <= 80
    assert "Costs side by side" in Path("page.html").read_text(encoding="utf-8")


def test_budgets_repeat_and_keep_their_order(tokenroof):
    answer = tokenroof("reason --results graded.csv.gz --cost flops --budget 5e13,1e9 --budget 4e12 --json")
    found = [(each["budget"], each["model"], each["accuracy"]) for each in answer.json["frontier"]]
    assert found == [(5e13, "Qwen3-0.6B", 1), (1e9, None, 0), (4e12, "Qwen3-0.6B", pytest.approx(0.25))]


def test_a_frontier_in_dollars_is_reported_drawn_and_saved(tokenroof):
    asked = "--results graded.csv.gz --hardware h100-sxm --cost usd --budget $1 --samples 1 --length-caps 2K"
    report = tokenroof(f"reason {asked} --html page.html --save asked.toml")
    assert "$1.00 Qwen3-8B chain 75.0%" in report.words
    assert "perfect verifier" in report.words
    assert "Accuracy against budget" in Path("page.html").read_text(encoding="utf-8")
    assert tokenroof("reason --scenario asked.toml") == report


@pytest.mark.parametrize("asked", ["qwen3-32b", "qwen3-8b --results graded.csv.gz --cost usd"])
def test_not_fitting_is_a_no(tokenroof, asked):
    report = tokenroof(f"reason {asked} --hardware l4 --tp 1 --gpu-memory-utilization 0.5 --html page.html")
    assert report.status == 1
    assert "weights are too large" in report.words


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "no model is given"),
        ("qwen3-8b --samples 0", "samples: '0' is out of range"),
        ("qwen3-8b --ridge -1", "ridge:"),
        ("qwen3-8b --budget 1e15", "--budget has no effect without --results"),
        ("qwen3-8b --carry-tokens 0", "--carry-tokens has no effect without --chunk-tokens"),
        ("qwen3-8b --verifications 4", "without --verifier-tokens"),
        ("qwen3-8b --chunk-tokens 64 --carry-tokens 64", "fills the whole chunk"),
        ("qwen3-8b --chunk-tokens 2 --output-tokens 1e8", "limit of 4,096 stages"),
        ("qwen3-8b --beam-width 4", "raise --samples"),
        ("qwen3-8b --turns 2000", "turns exceeds output-tokens"),
        ("qwen3-8b --answer-tokens 2000", "answer-tokens exceeds output-tokens"),
        ("qwen3-8b --verifier nothing", "unknown model 'nothing'"),
        ("qwen3-8b --hardware l4 --max-model-len 100", "exceeds max-model-len"),
        ("--results absent.csv", "absent.csv"),
        ("--results graded.csv.gz --turns 3", "without a MODEL"),
        ("--results graded.csv.gz --budget 5T", "write a count such as 1e15"),
        ("--results graded.csv.gz --budget nan", "not a plain number"),
        ("--results graded.csv.gz --budget " + ",".join("1" * 101), "over the limit of 100"),
        ("--results graded.csv.gz --cost watts", "choose from flops, eflops, usd"),
        ("--results graded.csv.gz --save graded.csv.gz", "holds the results"),
        ("--results graded.csv.gz --html graded.csv.gz", "name another file"),
    ],
)
def test_bad_input(tokenroof, flags, message):
    assert message in tokenroof(f"reason {flags}").refusal


@pytest.mark.parametrize("spelled", ["llama.json", "LLAMA.json", "data/llama.json"])
def test_a_saved_model_leads_to_the_file_that_the_table_names(tokenroof, spelled):
    for folder in ("data", "saved"):
        Path(folder).mkdir()
    write_llama(Path("data"))
    Path("data/graded.csv").write_text(GRADED.replace("Qwen3-8B", "llama.json"))
    first = tokenroof(f"reason {spelled} --results data/graded.csv --save saved/q.toml --json")
    again = tokenroof("reason --scenario saved/q.toml --json")
    assert (again.status, len(again.json["graded"])) == (0, 1)
    assert again.json["eflops"] == first.json["eflops"]
    assert 'model = "../data/llama.json"' in Path("saved/q.toml").read_text()
