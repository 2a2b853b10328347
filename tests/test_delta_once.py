"""Each record of a file or of the write-ahead log is in a Delta table once, whatever happens on the way.

$MILLPOND_DELTA_KILLS is how often the long scenarios kill their process.
"""

import gzip
import itertools
import json
import os
import random
import shutil
import signal
import struct
import subprocess
import time

import duckdb
import hosts
import pytest
from conftest import COMMAND, ROOT
from delta_readers import actions, commits
from deltalake import DeltaTable
from test_delta import finish, setting
from test_lake import lines

KILLS = int(os.environ.get("MILLPOND_DELTA_KILLS", "10"))
HOST = """
durability: {path: wal, max_bytes: 8MiB}
egress: [{type: delta, path: table, batch_size: 200, commit_interval: 0.005, partition_by: thread}]
"""


@pytest.fixture
def table(millpond):
    return millpond.folder / "table"


@pytest.fixture(scope="module")
def crash_at(tmp_path_factory):
    """The environment in which a process dies at a step of its work on the table."""
    library = tmp_path_factory.mktemp("crash") / "crash.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "tests/crash_at_step.c", "-o", library, "-ldl"], check=True
    )
    return lambda step: os.environ | {"LD_PRELOAD": str(library), "CRASH_AT_STEP": str(step)}


def numbers(table):
    return sorted(DeltaTable(table).to_pyarrow_table()["n"].to_pylist())


def numbered(*arguments):
    return lines({"n": n, "r": n % 3} for n in range(*arguments))


def pipe(millpond, *arguments, **options):
    """Runs `millpond pipe`, and returns the figures of the table's egress."""
    millpond("pipe", *arguments, "--to", "delta:table", "--report", "report.json", **options)
    (egress,) = (each for each in millpond.report()["egress"] if each["name"] == "delta")
    return egress["delivered"], egress.get("skipped", 0)


def test_a_second_run_adds_only_what_a_file_has_gained(millpond, table):
    assert pipe(millpond, millpond.write("in", numbered(5))) == (5, 0)
    assert pipe(millpond, millpond.folder / "in") == (0, 5)
    assert len(commits(table)) == 1
    assert pipe(millpond, millpond.write("in", numbered(8))) == (3, 5)
    assert numbers(table) == list(range(8))


@pytest.mark.parametrize("second", [[7, 8, 9], [0, 8, 9], [0, 1, 9, 10], [0, 1], [0, 8, 2, 3]])
def test_a_file_with_other_content_under_the_same_name_is_a_new_file(millpond, table, second):
    for content in [[0, 1, 2], second, second, [0, 1, 2]]:
        pipe(millpond, millpond.write("in", lines({"n": n} for n in content)))
    assert numbers(table) == sorted([0, 1, 2, *second])


def test_equal_files_under_two_names_are_two_files_and_standard_input_has_no_position(millpond, table):
    (millpond.folder / "b.gz").write_bytes(gzip.compress(numbered(2).encode()))
    for _ in range(2):
        pipe(millpond, millpond.write("a", numbered(2)), "b.gz", "-", stdin=numbered(5, 6))
    assert numbers(table) == [0, 0, 1, 1, 5, 5]


def test_a_run_that_stopped_at_a_bad_line_goes_on_once_that_is_mended(millpond, table):
    millpond.write("in", numbered(3) + "{oops\n" + numbered(4, 6))
    millpond("pipe", "in", "--to", "delta:table", status=1)
    assert pipe(millpond, millpond.write("in", numbered(6))) == (3, 3)
    assert numbers(table) == list(range(6))


def test_a_row_that_the_table_refuses_is_never_passed_in_silence(millpond, table):
    millpond.write("in", lines([{"n": 0}, {"N": 1}, {"n": 2}]))
    for _ in range(2):
        millpond("pipe", "in", "--to", "delta:table", "--count", 1, status=1)
        assert numbers(table) == [0]
    # The commit that passes the row may be made before the rejects are safe, so each run rejects it.
    for run in [1, 2]:
        pipe(millpond, "in", "--rejects", "bad")
        assert (numbers(table), len(millpond.lines("bad"))) == ([0, 2], run)


def test_egresses_that_take_different_rows_into_one_table_keep_positions_of_their_own(millpond, table):
    egresses = [{"type": "delta", "path": "table", "when": f"r == {r}", "batch_size": 7} for r in [0, 1]]
    processors = [{"type": "json_to_arrow"}, {"type": "batch", "count": 11, "timeout_ms": 50}]
    stream = {"input": {"type": "file", "path": "in"}, "pipeline": {"processors": processors}}
    config = {"streams": [stream | {"egress": [*egresses, {"type": "jsonl", "path": "copy"}]}]}
    for count in [50, 50, 100]:
        millpond.write("in", numbered(count))
        millpond("run", millpond.write("pond.yaml", json.dumps(config)))
    assert numbers(table) == [n for n in range(100) if n % 3 < 2]
    assert millpond.lines("copy")[-1] == {"n": 99, "r": 0} and len(millpond.lines("copy")) == 200


@pytest.mark.parametrize("flags", [[], ["--partition-by", "r", *setting("max_file_rows", 40)]])
def test_rows_that_another_writer_commits_first_are_taken_out_of_the_files_that_wait(millpond, table, flags):
    flags = ["--to", "delta:table", "--timeout-ms", 1, *setting("commit_interval", 1000), *flags]
    millpond.write("in", numbered(300))
    # Standard input keeps the run open, with all of the file read and nothing committed.
    slow = millpond.start("pipe", "in", "-", *flags, "--to", "jsonl:copy", "--report", "report.json")
    millpond.wait_until(lambda: len(millpond.lines("copy")) == 300)
    millpond("pipe", millpond.write("in", numbered(170)), *flags)
    finish(slow)
    assert numbers(table) == list(range(300))
    egress = millpond.report()["egress"][0]
    assert (egress["delivered"], egress["skipped"]) == (130, 170)


@pytest.mark.parametrize(("held", "other"), [([0, 1], [0, 7, 8]), ([0, 1, 2], [0, 7]), ([0, 1], [0, 7])])
def test_a_run_whose_file_another_run_has_loaded_with_other_content_fails_and_loses_nothing(
    millpond, table, held, other
):
    def write(content):
        return millpond.write("in", lines({"n": n} for n in content))

    flags = ["--to", "delta:table", "--timeout-ms", 1, *setting("commit_interval", 1000)]
    slow = millpond.start("pipe", write(held), "-", *flags, "--to", "jsonl:copy")
    millpond.wait_until(lambda: len(millpond.lines("copy")) == len(held))
    pipe(millpond, write(other))
    assert "has changed while it was being loaded" in finish(slow, status=1)
    pipe(millpond, write(held))
    assert numbers(table) == sorted(held + other)


def test_each_table_knows_a_files_content_by_itself(millpond):
    for content, tables in [([0, 1], "x"), ([0, 2], "y"), ([0, 2], "xy"), ([0, 2], "y"), ([0, 1], "xy")]:
        targets = [flag for name in tables for flag in ["--to", f"delta:{name}"]]
        millpond("pipe", millpond.write("in", lines({"n": n} for n in content)), *targets)
    assert numbers(millpond.folder / "x") == numbers(millpond.folder / "y") == [0, 0, 1, 2]


def test_a_rejected_last_line_can_be_mended(millpond, table):
    for last in ["N", "n"]:
        pipe(millpond, millpond.write("in", lines([{"n": 0}, {"n": 1}, {last: 2}])), "--rejects", "bad")
    assert numbers(table) == [0, 1, 2]


def test_a_source_that_can_be_read_again_takes_no_log(millpond):
    log = ["--set", "streams.0.durability.path=wal"]
    said = millpond("pipe", millpond.write("in", numbered(1)), "--to", "delta:table", *log, status=2).stderr
    assert "takes no `durability`" in said


def test_pipe_killed_and_run_again_until_it_ends_gives_every_line_once(millpond, table):
    chance, each = random.Random(3), max(25_000, 500 * KILLS)
    names = [millpond.write(f"in{file}", numbered(file * each, (file + 1) * each)) for file in range(4)]
    flags = [*names, "--count", 1000, "--partition-by", "r", *setting("commit_interval", 0.001)]
    for kills in itertools.count():
        version = len(list(table.glob("_delta_log/*.json"))) + chance.randrange(3)
        process = millpond.start("pipe", *flags, "--to", "delta:table")
        next_commit = table / f"_delta_log/{version:020}.json"
        millpond.wait_until(
            lambda process=process, file=next_commit: file.exists() or process.poll() is not None
        )
        time.sleep(chance.uniform(0, 0.01))
        # Each run reads the files from their start, so this scenario takes fewer kills.
        if kills < min(KILLS, 20):
            process.kill()
        _, said = process.communicate()
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL, said
    assert kills > 0
    assert pipe(millpond, *flags) == (0, 4 * each)
    assert numbers(table) == list(range(4 * each))
    print(f"{4 * each} lines, {kills} kills, {len(commits(table))} commits")


def test_pipe_crashed_at_each_step_of_its_commits_gives_every_line_once(millpond, table, crash_at):
    # The fraction adds a commit that rewrites the table.
    files = [millpond.write("a", numbered(2)), millpond.write("b", lines([{"n": 2, "r": 0.5}]))]
    command, crashes = ["pipe", *files, "--count", "2", "--to", "delta:table"], []
    for step in itertools.count():
        shutil.rmtree(table, ignore_errors=True)
        crashed = subprocess.run(
            [COMMAND, *command],
            cwd=millpond.folder,
            env=crash_at(step),
            capture_output=True,
            text=True,
            check=False,
        )
        millpond(*command)
        assert numbers(table) == [0, 1, 2], crashed.stderr
        if crashed.returncode != -signal.SIGKILL:
            break
        crashes.append(crashed.stderr)
    assert crashed.returncode == 0
    for moment, version in itertools.product(["before", "after"], range(3)):
        assert any(f"{moment} linkat" in said and f"{version:020}.json" in said for said in crashes)
    print(f"{len(crashes)} steps")


class Host:
    """Runs the C host again and again, and checks the table against what its runs have accepted."""

    def __init__(self, millpond):
        self.millpond, self.folder, self.accepted = millpond, millpond.folder, []
        hosts.build("killed_host.c", self.folder)

    def run(self, until, env=None):
        (self.folder / "counts").write_bytes(bytes(16))
        run = len(self.accepted) // 2
        host = subprocess.Popen(
            ["./host", HOST, "counts", str(run)], cwd=self.folder, env=env, stderr=subprocess.PIPE
        )
        self.millpond.started.append(host)
        until(host)
        host.kill()
        said = host.communicate()[1].decode()
        assert host.returncode == -signal.SIGKILL, said
        counts = struct.unpack("2q", (self.folder / "counts").read_bytes())
        self.accepted += [(run, thread, count) for thread, count in enumerate(counts)]
        return said

    def drain(self):
        self.millpond("wal", "drain", self.millpond.write("pond.yaml", HOST))

    def check(self):
        """Checks the table, and returns how many records it has."""
        self.drain()
        rows = duckdb.from_arrow(DeltaTable(self.folder / "table").to_pyarrow_table())
        groups = rows.aggregate("run, thread, count(*), count(distinct n), max(n) + 1", "run, thread")
        found = {(run, thread): counts for run, thread, *counts in groups.fetchall()}
        for run, thread, count in self.accepted:
            rows, distinct, end = found.get((run, thread), (0, 0, 0))
            # One more may have been logged in the instant before its publish returned.
            assert count <= rows == distinct == end <= count + 1, (run, thread)
        return sum(count for _, _, count in self.accepted)


def test_a_host_with_the_log_killed_many_times_gives_every_accepted_record_once(millpond, table):
    host, chance = Host(millpond), random.Random(7)

    def a_while(process):
        # Some kills come while the log or the table is still being opened, and some just after a commit.
        next_commit = table / f"_delta_log/{len(list(table.glob('_delta_log/*.json'))):020}.json"
        moment = chance.choice(["open", "publish", "commit", "commit"])
        if moment == "publish":
            millpond.wait_until(lambda: any((millpond.folder / "counts").read_bytes()) or process.poll())
        while moment == "commit" and not next_commit.exists() and process.poll() is None:
            time.sleep(0.0001)
        time.sleep(0 if moment == "commit" else chance.uniform(0, 0.03))

    for run in range(KILLS):
        host.run(a_while)
        if run == KILLS // 2:
            # A log that is made anew numbers its tracks and its records from the start.
            host.drain()
            shutil.rmtree(millpond.folder / "wal")
    records = host.check()
    assert records > 100 * KILLS
    print(
        f"{records} records, {KILLS} kills, {len(commits(table))} commits, {len(actions(table, 'txn'))} txns"
    )


def test_a_host_crashed_at_each_step_of_a_commit_gives_every_accepted_record_once(millpond, crash_at):
    host, commits_passed = Host(millpond), 0
    # The steps after the one that makes a commit end with its confirmation.
    for step in itertools.count():
        said = host.run(lambda process: process.wait(120), crash_at(step))
        commits_passed += commits_passed > 0 or "after linkat" in said and ".json" in said
        if commits_passed > 6:
            break
    print(f"{host.check()} records, {step + 1} steps")
