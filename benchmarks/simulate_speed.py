"""The CPU time of simulations: a real trace beside AISimulate's replay of it, a prefix cache, and a long run.

    python -m venv PEER && PEER/bin/pip install --only-binary :all: aisimulate==0.13.0.dev202610270000000085
    .venv/bin/python benchmarks/simulate_speed.py --peer-venv PEER --traces DIR

DIR holds azure_llm_2023_conv.csv (github.com/Azure/AzurePublicDataset) and mooncake_conversation.jsonl
(github.com/kvcache-ai/Mooncake). The exit status is 1 if a target is missed.
"""

import csv
import json
import math
import statistics
import tempfile
import time
from datetime import datetime
from itertools import count, islice
from pathlib import Path

from harness import TOKENROOF, Check, Child, Command, in_turns, parser_for, peer_version, report

AZURE, MOONCAKE = "azure_llm_2023_conv.csv", "mooncake_conversation.jsonl"
DEPLOYMENT = {"model": "llama-3.1-8b", "hardware": "h100-sxm"}
SCHEDULER = {"max_num_batched_tokens": 2048, "max_num_seqs": 128}  # for both tools
PEER_CONFIG = """\
traffic:
  source: {{type: trace, format: mooncake, paths: [trace.jsonl]}}
  load: {{type: trace_timestamps}}
engine:
  mode: aggregated
  model: meta-llama/Meta-Llama-3.1-8B
  hardware: h100_sxm
  backend: vllm
  workers:
    aggregated:
      parallelism: {{replicas: 1, tensor: 1}}
      scheduler: {{max_batched_tokens: {max_num_batched_tokens}, max_sequences: {max_num_seqs}}}
"""
PEER_REPLAY = "-m aisimulate predict --config replay.yaml --output-dir out --overwrite"
MOONCAKE_BLOCK_TOKENS = 512
# Each replica gets the Azure trace's mean rate, 5.5 requests a second.
LONG_RUN = {"workload": "chat", "replicas": 64, "rate": 64 * 5.5}
LONG_REQUESTS = 1_000_000
LOOP_RUNS = 21

LEAST_LOOP_RATE = 55_000
MOST_PEER_SHARE = 1 / 10
MOST_MOONCAKE_S = 5
MOST_LONG_S, MOST_LONG_BYTES = 60, 1.5e9
MOST_GROWTH = 4 * 1.15  # for four times the requests, with room for noise


def simulate(**options: object) -> Command:
    flags = {"hardware": DEPLOYMENT["hardware"]} | options
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    return [TOKENROOF, "simulate", DEPLOYMENT["model"], *words, "--json"]


def peer_replay(peer_bin: Path, azure: Path, scratch: str) -> Command:
    """The peer reads Mooncake's format. Every block gets an id of its own, so no prompts share a prefix."""
    with azure.open(newline="") as file:
        rows = list(csv.DictReader(file))
    start, ids = datetime.fromisoformat(rows[0]["TIMESTAMP"]), count()
    with Path(scratch, "trace.jsonl").open("w") as file:
        for row in rows:
            prompt = int(row["ContextTokens"])
            request = {
                "timestamp": round((datetime.fromisoformat(row["TIMESTAMP"]) - start).total_seconds() * 1e3),
                "input_length": prompt,
                "output_length": int(row["GeneratedTokens"]),
                "hash_ids": list(islice(ids, math.ceil(prompt / MOONCAKE_BLOCK_TOKENS))),
            }
            print(json.dumps(request), file=file)
    Path(scratch, "replay.yaml").write_text(PEER_CONFIG.format(**SCHEDULER))
    return [peer_bin / "python", *PEER_REPLAY.split()]


def loop_rates(azure: Path) -> list[float]:
    """Requests a CPU second of the event loop alone, with the trace read and the step costs tabulated."""
    # Imported after the other measurements, since a child's peak RSS starts from its parent's.
    from tokenroof.deploy.fleet_options import fleet_of
    from tokenroof.deploy.library import Library
    from tokenroof.deploy.workload import workload_of
    from tokenroof.scenario.scenario import build_scenario
    from tokenroof.serving.engine_pools import start_engines
    from tokenroof.serving.run import run

    scenario = build_scenario(DEPLOYMENT | SCHEDULER | {"trace": str(azure)})
    requests = workload_of(scenario).requests()
    fleet, rates = start_engines(fleet_of(scenario, requests, Library()), requests, None), []
    for _ in range(LOOP_RUNS):
        start = time.process_time()
        run(fleet, requests, None)
        rates.append(len(requests) / (time.process_time() - start))
    return rates


def served(child: Child) -> str:
    """A run that turned requests away would be quick for the wrong reason."""
    result = json.loads(child.output)
    if result["rejected"]:
        raise SystemExit(f"{result['rejected']:,} of {result['requests']:,} requests were rejected.")
    return f"{result['completed']:,} requests in {child.cpu_s:.2f} CPU s"


def main() -> int:
    parser = parser_for(__doc__, "aisimulate", runs=3)
    parser.add_argument("--traces", metavar="DIR", type=Path, required=True, help="holds the two traces")
    options = parser.parse_args()
    azure, mooncake = (options.traces.absolute() / name for name in (AZURE, MOONCAKE))
    for trace in (azure, mooncake):
        if not trace.is_file():
            parser.error(f"there is no {trace}; put it there.")

    with tempfile.TemporaryDirectory() as scratch:
        version = peer_version(options.peer_bin, "aisimulate", scratch)
        commands = [
            simulate(trace=azure, **SCHEDULER),
            peer_replay(options.peer_bin, azure, scratch),
            simulate(trace=mooncake, replicas=8),
        ]
        ours, peer, cached = in_turns(commands, options.runs, scratch)
        commands = [simulate(requests=each, **LONG_RUN) for each in (LONG_REQUESTS, LONG_REQUESTS // 4)]
        long, quarter = in_turns(commands, options.runs, scratch, warm_up=False)
    rates = loop_rates(azure)

    rate, growth = statistics.median(rates), long.cpu_s / quarter.cpu_s
    hits = json.loads(cached.output)["prefix_hit_rate"]
    checks = [
        Check(
            f"Azure, the loop: median {rate:,.0f} requests a CPU s, best {max(rates):,.0f}",
            f"{LEAST_LOOP_RATE:,}",
            rate >= LEAST_LOOP_RATE,
        ),
        Check(
            f"Azure, whole process: {served(ours)}, 1/{peer.cpu_s / ours.cpu_s:.1f} of the peer's",
            f"1/{1 / MOST_PEER_SHARE:g}",
            ours.cpu_s <= peer.cpu_s * MOST_PEER_SHARE,
        ),
        Check(
            f"Mooncake on 8 replicas, {hits:.1%} prefix hits: {served(cached)}",
            f"{MOST_MOONCAKE_S} s",
            cached.cpu_s <= MOST_MOONCAKE_S,
        ),
        Check(f"64 replicas: {served(long)}", f"{MOST_LONG_S} s", long.cpu_s <= MOST_LONG_S),
        Check(
            f"64 replicas, peak RSS: {long.peak_bytes / 1e9:.2f} GB",
            f"{MOST_LONG_BYTES / 1e9:g} GB",
            long.peak_bytes <= MOST_LONG_BYTES,
        ),
        Check(
            f"64 replicas: {served(quarter)}, so 4x the requests take {growth:.2f}x the time",
            f"{MOST_GROWTH:g}x",
            growth <= MOST_GROWTH,
        ),
    ]
    return report([f"AISimulate {version}: {peer.cpu_s:.2f} CPU s, {peer.peak_bytes / 1e6:.0f} MB"], checks)


if __name__ == "__main__":
    raise SystemExit(main())
