"""End-to-end tests of the command. pyarrow and DuckDB read what it writes.

Build first, with `cargo build --release --bins --examples`, or point $MILLPOND at another build.
"""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
COMMAND = Path(os.environ.get("MILLPOND", ROOT / "target/release/millpond")).resolve()
TIMEOUT_SECONDS = 120


class Millpond:
    """Runs the command in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def __call__(self, *arguments, status=0, stdin="", env=None, program=COMMAND):
        done = subprocess.run(
            [program, *map(str, arguments)],
            input=stdin,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=os.environ | (env or {}),
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert done.returncode == status, done.stderr
        return done

    def example(self, name, *arguments):
        return self(*arguments, program=COMMAND.parent / "examples" / name)

    def start(self, *arguments, **streams):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
        process = subprocess.Popen([COMMAND, *map(str, arguments)], cwd=self.folder, **pipes)
        self.started.append(process)
        return process

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return name

    def lines(self, name):
        path = self.folder / name
        whole = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in whole]

    def report(self):
        """Reads report.json, and checks that each egress's figures add up."""
        (report,) = self.lines("report.json")
        for egress in report["egress"]:
            outcomes = ["delivered", "dead_lettered", "dropped", "in_doubt", "lost", "retained"]
            assert egress["accepted"] == sum(egress[outcome] for outcome in outcomes) + egress.get(
                "skipped", 0
            )
        return report

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.fixture
def millpond(tmp_path):
    assert COMMAND.exists(), f"{COMMAND} is not built"
    runner = Millpond(tmp_path)
    yield runner
    for process in runner.started:
        process.kill()
        process.wait()


@pytest.fixture
def no_logins(monkeypatch):
    """Removes AWS and proxy variables, so that a client finds only the address and login of the test."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def public_data():
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip(f"the public test data is not in {folder}")
    return folder
