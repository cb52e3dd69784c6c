"""A failed write is reported, and no output takes the place of an input."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import write_llama

resource = pytest.importorskip("resource")

SMALL = "--model llama-3.1-8b --hardware h100-sxm"
MANY_ROWS = f"sweep {SMALL} --vary concurrency={','.join(map(str, range(1, 201)))} --json"


def start(line, unbuffered="", before=None, **streams):
    return subprocess.Popen(
        [sys.executable, "-m", "tokenroof", *line.split()],
        env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=before,
        **{"stderr": subprocess.PIPE} | streams,
    )


def ending(process):
    _, errors = process.communicate()
    return process.returncode, (errors or b"").decode().splitlines()


@pytest.mark.parametrize(
    ("line", "unbuffered"),
    [(MANY_ROWS, "1"), (MANY_ROWS, ""), ("models qwen3-8b", "1"), ("fit --help", ""), ("--version", "1")],
    ids=["unbuffered-json", "json", "text", "help", "version"],
)
def test_output_that_is_cut_short_is_one_line_and_status_2(line, unbuffered):
    def allow_three_bytes():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3, 3))

    with Path("out").open("wb") as file:
        status, errors = ending(start(line, unbuffered, allow_three_bytes, stdout=file))
    assert (status, len(errors)) == (2, 1)
    assert "cannot write to standard output: File too large" in errors[0]


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_leaves_early_is_status_141(unbuffered):
    with start(MANY_ROWS, unbuffered, stdout=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout.read(1) == b"{"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_a_pipe_that_does_not_block_gets_every_row():
    process = start(MANY_ROWS, "1", lambda: os.set_blocking(1, False), stdout=subprocess.PIPE)
    assert len(json.loads(process.communicate()[0])["rows"]) == 200


def test_closed_standard_output_is_one_line_and_status_2():
    status, errors = ending(start(f"simulate {SMALL} --rate 5", before=lambda: os.close(1)))
    assert (status, len(errors)) == (2, 1)
    assert "standard output is closed" in errors[0]


@pytest.mark.parametrize(("line", "status"), [("models qwen3-8b --json", 0), ("models nonesuch", 2)])
def test_closed_standard_error_changes_nothing_else(line, status):
    process = start(line, before=lambda: os.close(2), stdout=subprocess.PIPE)
    printed, _ = process.communicate()
    assert (process.returncode, bool(printed)) == (status, not status)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_the_status_holds_when_both_streams_are_full():
    with Path("/dev/full").open("wb") as full:
        assert ending(start("models qwen3-8b", stdout=full, stderr=full)) == (2, [])


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_during_a_write_leaves_only_the_old_file(name):
    Path("out.csv").write_text("old")
    script = (
        "import pathlib, signal; from tokenroof.base.files import replacing\n"
        f"signal.signal(signal.{name}, signal.SIG_DFL)\n"
        "with replacing(pathlib.Path('out.csv')) as scratch:\n"
        f"    scratch.write_text('half'); signal.raise_signal(signal.{name})"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -getattr(signal, name)
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("out.csv", "old")]


def test_workers_end_when_their_parent_is_killed():
    script = (
        "import signal, time; from tokenroof.base.workers import workers_of\n"
        "with workers_of(None, 2) as workers:\n"
        "    results = workers(time.sleep, [0, 60, 60]); next(results); signal.raise_signal(signal.SIGKILL)"
    )
    # The workers hold the pipes too, so those reach their end only when every worker has.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=40)
    assert done.returncode == -signal.SIGKILL


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "sweep points.csv --out points.csv",
        "sweep points.csv --out link.csv",
        "sweep points.csv --html ./ck/../points.csv",
        "sweep points.csv --out new.csv --save chip.toml",
        "sweep points.csv --out new.csv --html new.csv",
        f"estimate {SMALL} --scenario s.toml --save s.toml",
        f"plan {SMALL} --rate 1 --scenario s.toml --save s.toml",
        f"estimate {SMALL} --scenario s.toml --html trace.csv",
        f"simulate {SMALL} --scenario s.toml --out trace.csv",
        "models ck --html ck/model.safetensors",
        "validate points.csv --html points.csv",
        "validate points.csv --save chip.toml",
        "calibrate points.csv --out points.csv",
        "calibrate points.csv --profile mine.toml --out mine.toml",
    ],
)
def test_no_output_replaces_an_input_and_nothing_is_written(tokenroof, line):
    Path("ck").mkdir()
    Path(write_llama(Path("ck"))).rename("ck/config.json")
    Path("ck/model.safetensors").write_text("weights")
    Path("points.csv").write_text("model,hardware,measured_tpot_ms\nqwen3-8b,chip.toml,8\n")
    Path("link.csv").symlink_to("points.csv")
    Path("chip.toml").write_text('base = "h100-sxm"\n')
    Path("trace.csv").write_text("arrival_s,input_tokens,output_tokens\n0,9,9\n1,9,9\n")
    Path("s.toml").write_text('# mine\ntrace = "trace.csv"\n')
    Path("mine.toml").write_text('[[machines]]\nhardware = "l4"\nengine = "vllm"\nfactors = {}\n')
    before = contents()
    assert "name another file" in tokenroof(line).refusal
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        f"estimate {SMALL} --html newdir/",
        f"estimate {SMALL} --html newdir/.",
        f"estimate {SMALL} --html ''",
        "models qwen3-8b --save newdir/",
        f"sweep {SMALL} --out rows.csv/",
        f"simulate {SMALL} --rate 1 --timeline t.json/",
        f"calibrate m.csv {SMALL} --out newdir/",
    ],
)
def test_an_output_that_names_a_folder_is_refused(tokenroof, line):
    assert "does not name a file" in tokenroof(line).refusal
    assert list(Path().iterdir()) == []


def test_the_longest_file_name_can_be_written(tokenroof):
    name = "n" * 250 + ".toml"
    assert tokenroof(f"models qwen3-8b --save {name}").status == 0
    assert [each.name for each in Path().iterdir()] == [name]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a" + ".a" * 20_000 + " = 1", "line 1: a dotted key"),
        ("tp = 1\n[a" + " . 'b'.\"c\"" * 10_000 + "]", "line 2: a dotted key"),
        ("set = " + "{a.a.a.a.a.a.a.a.a.a = " * 200 + "1" + "}" * 200, "nested too deeply"),
        ("tp = " + "9" * 5000, "not valid TOML"),
    ],
    ids=["key", "table", "inline", "integer"],
)
def test_toml_of_an_absurd_shape_is_refused(tokenroof, content, cause):
    Path("s.toml").write_text(content)
    assert cause in tokenroof("estimate --scenario s.toml").refusal
