"""The CPU time of a frontier over a table of graded samples, as a whole process, in each kind of cost."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from harness import HERE, TOKENROOF, Check, in_turns, report

SAMPLES = HERE.parents[1] / "shared" / "references" / "qwen3_samples.csv.gz"
MOST_CPU_S = 3.0
CASES = {
    "eFLOPs, oracle": ("--ridge", "562.5", "--policy", "oracle"),
    "FLOPs, fixed": ("--cost", "flops"),
    "dollars on h100-sxm, fixed": ("--cost", "usd", "--hardware", "h100-sxm"),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=SAMPLES, help="the table (default: Qwen3 on AIME)")
    parser.add_argument("--runs", type=int, choices=range(1, 100), default=5, metavar="N", help="default: 5")
    arguments = parser.parse_args()
    asked = (
        TOKENROOF,
        "reason",
        "--results",
        arguments.results.absolute(),
        "--input-tokens",
        "150",
        "--json",
    )
    with tempfile.TemporaryDirectory() as scratch:
        children = in_turns([(*asked, *flags) for flags in CASES.values()], arguments.runs, scratch)

    checks = []
    for name, child in zip(CASES, children, strict=True):
        answer = json.loads(child.output)
        samples = sum(model["samples"] for model in answer["graded"])
        text = (
            f"{name}: {len(answer['frontier'])} budgets over {samples:,} samples in {child.cpu_s:.2f} CPU s "
            f"and {child.peak_bytes / 1e6:.0f} MB"
        )
        checks.append(Check(text, f"at most {MOST_CPU_S:g} s", child.cpu_s <= MOST_CPU_S))
    return report([f"Medians of {arguments.runs} runs."], checks)


if __name__ == "__main__":
    sys.exit(main())
