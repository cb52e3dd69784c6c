"""Installs a wheel, and then a git+file:// URL, into a fresh environment outside the checkout, and uses each.

The wheel is built from the files as they are, and the URL installs the last commit.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.request
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
STATIC = CHECKOUT / "src" / "tokenroof" / "web" / "static"
OPTIONS = {
    "model": "llama-3.3-70b",
    "hardware": "h100-sxm",
    "tp": 4,
    "weight-dtype": "fp8",
    "concurrency": 64,
}
ESTIMATE = ["estimate", *(f"--{name}={value}" for name, value in OPTIONS.items()), "--json"]
# Nothing may lead an installed copy back to the checkout.
ISOLATED = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def output_of(command: list[str | Path], folder: Path) -> str:
    return subprocess.run(
        command, cwd=folder, env=ISOLATED, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise SystemExit(f"install check: {complaint}")


def installed(requirement: str, home: Path, expected: object) -> Path:
    """Returns the installed `tokenroof` program, after checking that it works in an empty folder."""
    venv.create(home / "venv", symlinks=True)
    program, folder = home / "venv" / "bin" / "tokenroof", home / "empty"
    folder.mkdir()
    output_of([*PIP, "--python", program.with_name("python"), "install", "--no-compile", requirement], folder)
    answer = json.loads(output_of([program, *ESTIMATE, "--html", "page.html"], folder))
    require(answer == expected, f"{requirement} and the checkout give different estimates.")
    require(answer["hardware"] in (folder / "page.html").read_text("utf-8"), "the page lacks its answer.")
    return program


def check_wheel(home: Path, expected: object) -> None:
    output_of([*PIP, "wheel", "--no-deps", CHECKOUT], home)
    (wheel,) = home.glob("*.whl")
    program = installed(f"{wheel}[web]", home, expected)
    command = [program, "ui", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=home, env=ISOLATED, stdout=subprocess.PIPE, text=True) as server:
        try:
            printed = "".join(server.stdout.readline() for _ in range(3))
            check_explorer(json.loads(printed)["address"], expected)
        finally:
            server.terminate()
    print(f"{wheel.name}[web]: estimate, --html and ui work")


def check_explorer(address: str, expected: object) -> None:
    def fetch(route: str, body: bytes | None = None) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(address + route, body, timeout=60) as response:
            return response.read()

    require(fetch("") == (STATIC / "index.html").read_bytes(), "ui serves another page.")
    for file in STATIC.iterdir():
        require(fetch(f"static/{file.name}") == file.read_bytes(), f"ui serves another {file.name}.")
    require(b"plotly.js" in fetch("static/plotly.min.js"), "ui does not serve plotly.js.")
    answer = json.loads(fetch("api/estimate", json.dumps(OPTIONS).encode()))
    require(answer["result"] == expected, "ui and the checkout give different estimates.")


def check_git_url(home: Path, expected: object) -> None:
    url = f"git+{CHECKOUT.as_uri()}"
    program = installed(url, home, expected)
    bare = subprocess.run(
        [program, "ui", "--port", "0"], env=ISOLATED, capture_output=True, text=True, timeout=60
    )
    require(bare.returncode == 2 and "[web]" in bare.stderr, "ui does not ask for its extra.")
    print(f"{url}: estimate and --html work, and ui asks for its extra")


def main() -> None:
    ours = subprocess.run([sys.executable, "-m", "tokenroof", *ESTIMATE], check=True, stdout=subprocess.PIPE)
    expected = json.loads(ours.stdout)

    def in_scratch(check) -> None:
        with tempfile.TemporaryDirectory() as home:
            check(Path(home), expected)

    with ThreadPoolExecutor() as threads:
        list(threads.map(in_scratch, (check_wheel, check_git_url)))


if __name__ == "__main__":
    main()
