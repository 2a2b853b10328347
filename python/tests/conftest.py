"""Tests of the Python package. `scripts/test python` builds it, and runs them."""

import subprocess
import sys
import textwrap
import threading

import pytest

import millpond

TIMEOUT_SECONDS = 120


class Recorder:
    """A sink that keeps its flushes. A write blocks while `released` is clear."""

    def __init__(self):
        self.flushes, self.closes = [], 0
        self.entered, self.released = threading.Event(), threading.Event()
        self.released.set()

    def write(self, flush):
        self.entered.set()
        assert self.released.wait(TIMEOUT_SECONDS)
        self.flushes.append(flush)

    def close(self):
        self.closes += 1

    def records(self):
        return [record for flush in self.flushes for record in flush.records()]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def sink():
    recorder = Recorder()
    yield recorder
    recorder.released.set()


@pytest.fixture
def lake():
    """A pipeline with default settings that writes to `lake/`."""
    with millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/}]") as pipeline:
        yield pipeline


@pytest.fixture
def start():
    """Starts a Python program, whose output is text."""
    started = []

    def start(program, *arguments):
        command = [sys.executable, "-u", "-c", "import millpond\n" + textwrap.dedent(program), *arguments]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def run(start):
    """Runs a Python program to its end, and gives its standard output and its standard error."""

    def run(program, *arguments, status=0):
        process = start(program, *arguments)
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        assert process.returncode == status, errors
        return output, errors

    return run
