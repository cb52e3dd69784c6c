"""How long the explorer takes to answer an estimate, with its charts, as each slider is dragged.

    .venv/bin/python benchmarks/explorer_speed.py

Times are on the clock, from sending a request to a real `tokenroof ui` until its last byte, so they are
no less than the server's own. The exit status is 1 if the target is missed.
"""

import http.client
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from harness import Check, report

SCENARIOS = {
    "Llama-3.3-70B": {"model": "llama-3.3-70b", "hardware": "h100-sxm"},
    "DeepSeek-V3": {"model": "deepseek-v3", "hardware": "h200-sxm"},
    "DeepSeek-V3 with flash": {"model": "deepseek-v3", "hardware": "h200-sxm", "with": "hbf:stacks=2"},
    "Qwen3-32B with speculation": {"model": "qwen3-32b", "hardware": "h100-sxm", "speculation": "ngram"},
}
STOPS = 15
MOST_MS = 100


def drags() -> Iterator[dict[str, Any]]:
    for stop in range(STOPS):
        yield {"input_tokens": round(2 ** (7 + stop * 0.7))}
        yield {"concurrency": round(2 ** (stop * 0.7))}
        yield {"set": {"hardware.memory.hbm.bandwidth": f"{1 + stop} TB/s"}}
        yield {"set": {"hardware.memory.hbm.capacity": f"{40 + 30 * stop} GB"}}


def milliseconds(connection: http.client.HTTPConnection, options: dict[str, Any]) -> float:
    started = time.perf_counter()
    connection.request("POST", "/api/estimate", json.dumps(options))
    response = connection.getresponse()
    body = response.read()
    if response.status != 200:
        raise SystemExit(f"{options} failed: {body.decode()}")
    return (time.perf_counter() - started) * 1e3


def main() -> int:
    command = [sys.executable, "-m", "tokenroof", "ui", "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = json.loads("".join(server.stdout.readline() for _ in range(3)))["address"]
            connection = http.client.HTTPConnection(urlsplit(address).netloc)
            first_ms = milliseconds(connection, SCENARIOS["Llama-3.3-70B"])
            times = {
                name: [milliseconds(connection, {"concurrency": 32} | options | drag) for drag in drags()]
                for name, options in SCENARIOS.items()
            }
        finally:
            server.terminate()

    checks = [
        Check(
            f"{name}: median {statistics.median(taken):.0f} ms, slowest of {len(taken)} {max(taken):.0f} ms",
            f"{MOST_MS} ms",
            max(taken) <= MOST_MS,
        )
        for name, taken in times.items()
    ]
    return report([f"the first request, with the rest of the start: {first_ms:.0f} ms"], checks)


if __name__ == "__main__":
    raise SystemExit(main())
