"""`tokenroof whatif`, as a user meets them."""

from pathlib import Path

import pytest

SMALL = "whatif llama-3.1-8b --hardware h100-sxm"
FASTER = "--set hardware.memory.hbm.bandwidth=6TB/s"


def test_both_sides_have_every_key_of_an_estimate(tokenroof):
    answer = tokenroof(f"{SMALL} {FASTER} --json").json
    keys = tokenroof("estimate llama-3.1-8b --hardware h100-sxm --json").json.keys()
    assert answer["before"].keys() == answer["after"].keys() == keys
    assert answer["sensitivity"]["bandwidth"]["tpot_percent"] < 0


def test_the_status_is_1_only_if_it_does_not_fit_after(tokenroof):
    large = "whatif llama-3.1-70b --hardware h100-sxm --tp 1"
    fixed = tokenroof(f"{large} --set hardware.memory.hbm.capacity=200GB --json")
    assert (fixed.status, fixed.json["before"]) == (0, None)
    assert tokenroof(f"{SMALL} --tpot-ms 0.01 --json").status == 0
    refused = tokenroof(f"{large} {FASTER}")
    assert refused.status == 1
    assert "Room for 1 request needs memory capacity" in refused.words


def test_the_report_answers_each_question(tokenroof):
    words = tokenroof(f"{SMALL} {FASTER} --tpot-ms 1 --max-kw 7 --vary hardware.tdp=700W,1kW").words
    for phrase in (
        "tokens per gCO2e",
        "After hbm (85.5 GB): activations",
        "(assumed: $3.95)",
        "TPOT of 1 ms or less needs any one of FLOP/s no amount is enough",
        "limited by overhead",
        "misses --tpot-ms; same price and power",
        "No design is within the targets and the budget.",
    ):
        assert phrase in words
    assert "ignores" not in words


def test_what_a_target_needs_is_spelled_as_set_takes_it(tokenroof):
    needs = tokenroof(f"{SMALL} --tpot-ms 6 --json").json["needs"]
    ((path, value),) = next(each for each in needs if each["resource"] == "bandwidth")["figures"].items()
    assert f"{path}={value}" in tokenroof(f"{SMALL} --tpot-ms 6").words


def test_a_saved_question_gives_the_same_answer(tokenroof):
    first = tokenroof(f"{SMALL} {FASTER} --optimize --tp 1 --pp 1 --max-kw 7 --save q.toml --json").json
    assert tokenroof("whatif --scenario q.toml --json").json == first


@pytest.mark.parametrize("more", [f"{FASTER} --tpot-ms 5 --vary tp=1,2,3", "--input-tokens 9000000 --tp 1"])
def test_a_page_keeps_a_name_as_text(tokenroof, more):
    Path("chip.toml").write_text('base = "h100-sxm"\nname = "<img src=x>"\n')
    tokenroof(f"whatif llama-3.1-8b --hardware chip.toml {more} --html page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("--set hardware.memory.hbm.bandwith=6TB/s", "bandwidth"),
        ("--tp 3", "does not divide"),
        ("--tp 3 --optimize", "does not divide"),
        ("--objective energy", "--optimize"),
        ("--output-tokens 1 --tpot-ms 5", "no TPOT"),
        ("--cached-tokens 5000", "exceeds input-tokens"),
        ("--vary input_tokens=1,2", "one workload"),
        ("--vary tp=1,none", "tp"),
        ("--vary hardware.memory.hbm.bandwith=1TB/s,2TB/s", "bandwidth"),
        ("--vary hardware=h100,h2000", "h2000"),
        (f"--optimize --vary concurrency={','.join(map(str, range(1, 202)))}", "limit of 200"),
        ("--hardware gaudi3 --max-usd-per-hour 10", "--usd-per-device-hour"),
        ("--hardware gaudi3 --max-usd-per-million-output-tokens 1", "--usd-per-device-hour"),
        ("--hardware gaudi3 --optimize --objective carbon", "embodied carbon"),
        ("--set hardware.tdp=none --max-kw 10", "TDP"),
        ("--min-output-tok-s 0", "min-output-tok-s"),
    ],
)
def test_bad_input_is_one_line_with_its_cause(tokenroof, more, cause):
    assert cause in tokenroof(f"{SMALL} {more}").refusal
