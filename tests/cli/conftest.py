import json
import os
import shlex
import subprocess
import sys
from typing import NamedTuple

import pytest

from tokenroof.cli.main import run


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.err == ""
        return json.loads(self.out, parse_constant=_refuse)

    @property
    def words(self):
        """The output whatever its wrapping and alignment."""
        return " ".join(self.out.split())

    @property
    def refusal(self):
        """The one line of bad input."""
        assert (self.status, self.out) == (2, "")
        (line,) = self.err.splitlines()
        return line


@pytest.fixture(autouse=True)
def _empty_folder_and_plain_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tokenroof(capsys):
    def call(line):
        return Outcome(run(shlex.split(line)), *capsys.readouterr())

    return call


@pytest.fixture
def process():
    def call(line, python_flags=(), **environment):
        command = [sys.executable, *python_flags, "-m", "tokenroof", *shlex.split(line)]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return call
