"""The manual's programs, the example, and the type stubs."""

import json
import re
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import duckdb
import pytest
from conftest import TIMEOUT_SECONDS

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = re.findall(
    r"^```python\n(.*?)^```$", (ROOT / "docs/python.md").read_text(), re.DOTALL | re.MULTILINE
)
assert PROGRAMS


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_program_of_the_manual_runs_with_no_warning(program):
    Path("program.py").write_text(program)
    assert python("program.py").stderr == ""


def test_the_example_backfills_a_week_and_goes_live():
    live = [
        json.loads(line) for line in python(ROOT / "examples/python/workshop.py", "1.5").stdout.splitlines()
    ]
    query = "select count(*), min(epoch(timestamp)), max(epoch(timestamp)) from 'lake/events/*/*.parquet'"
    ((events, first, last),) = duckdb.sql(query).fetchall()
    assert events > 10_000 and timedelta(days=6, hours=23) < timedelta(seconds=last - first) < timedelta(
        days=7
    )
    assert live and all(datetime.fromisoformat(record["timestamp"]).timestamp() > last for record in live)


def test_the_stubs_agree_with_the_module():
    python("-m", "mypy.stubtest", "millpond._native")
