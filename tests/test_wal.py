"""The write-ahead log, under a C host that is killed and under the command."""

import random
import re
import resource
import signal
import struct
import subprocess
import threading
import time
from pathlib import Path

import duckdb
import hosts
import pytest
from capped import MIB, capped
from service import Service, stream

HOST = """
durability: {path: wal, sync: SYNC, max_bytes: 2MiB}
egress: [{name: out, type: jsonl, path: out.ndjson, batch_size: 200, max_unconfirmed_seconds: 0.005}]
"""
STREAM = """
batching: {max_queued_bytes: 4MiB, batch_bytes: 2MiB, drain_stall_seconds: STALL}
streams:
  - input: {type: stdin}
    pipeline:
      thread_num: 1
      processors: [{type: json_to_arrow}, {type: batch, count: 5000, timeout_ms: 200, max_bytes: 2MiB}]
    output: {name: out, type: stdout}
    durability: {path: wal, max_bytes: 8GiB, sync_interval: 0.2}
"""


def test_after_each_of_500_kills_every_accepted_record_reaches_the_sink(millpond):
    folder, rng, accepted = millpond.folder, random.Random(7), []
    hosts.build("killed_host.c", folder)
    for run in range(500):
        (folder / "counts").write_bytes(bytes(16))
        config = HOST.replace("SYNC", rng.choice(["periodic"] * 4 + ["group_commit", "per_entry"]))
        host = subprocess.Popen(["./host", config, "counts", str(run)], cwd=folder, stderr=subprocess.PIPE)
        # Some kills come while the log is still being opened.
        if rng.random() < 0.8:
            millpond.wait_until(lambda host=host: any((folder / "counts").read_bytes()) or host.poll())
        time.sleep(rng.uniform(0, 0.02))
        host.kill()
        assert host.wait() == -signal.SIGKILL, host.stderr.read()
        host.stderr.close()
        accepted += [
            (run, *each) for each in enumerate(struct.unpack("2q", (folder / "counts").read_bytes()))
        ]
    millpond("wal", "drain", millpond.write("pond.yaml", HOST.replace("SYNC", "periodic")))
    assert [path.name for path in (folder / "wal").iterdir()] == ["lock"]

    # A kill may leave part of a line in the file, which the next run ends and does not cut.
    rows = f"read_json('{folder}/out.ndjson', ignore_errors = true, format = 'nd', columns = COLUMNS)"
    rows = rows.replace("COLUMNS", "{run: int, thread: int, n: bigint, text: text}")
    intact = "text = substr('abcdefghijklmnopqrstuvwxyz', n % 26 + 1)"
    query = (
        f"select run, thread, count(distinct n), max(n) + 1, count(*) from {rows} where {intact} group by all"
    )
    found = {(run, thread): counts for run, thread, *counts in duckdb.sql(query).fetchall()}
    for run, thread, count in accepted:
        distinct, end, _ = found.get((run, thread), (0, 0, 0))
        # One more may have been logged in the instant before its publish returned.
        assert count <= distinct == end <= count + 1, (run, thread)
    total = sum(count for _, _, count in accepted)
    assert total > 100_000
    print(f"{total} records, {sum(lines - distinct for distinct, _, lines in found.values())} repeats")


def chunk(number):
    return b"".join(b'{"n":%d,"text":"%s"}\n' % (5000 * number + n, b"x" * 380) for n in range(5000))


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc for peak memory")
def test_a_backlog_of_ten_times_the_memory_bound_builds_up_and_drains_in_order(millpond):
    config = millpond.write("pond.yaml", STREAM.replace("STALL", "600"))
    bound = int(re.search(r"In all.*: (\d+) bytes", millpond("check", config).stdout)[1])
    chunks = 10 * bound // (5000 * 380) + 1
    process = millpond.start("run", config)

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10

    def logged():
        return sum(path.stat().st_size for path in (millpond.folder / "wal").glob("*.wal"))

    # Nobody reads standard output, so the sink is down.
    for number in range(chunks):
        process.stdin.write(chunk(number))
        if number == chunks // 5:
            early = peak()
    process.stdin.flush()
    millpond.wait_until(lambda: logged() >= 10 * bound)
    built = peak()
    for number in range(chunks):
        expected = chunk(number)
        assert process.stdout.read(len(expected)) == expected
        if number == chunks // 5:
            draining = peak()
    drained = peak()
    print(
        f"bound {bound}; peaks at a fifth and at the end: {early}, {built}; draining: {draining}, {drained}"
    )
    # Memory rises once when draining starts, for the sink's and the reader's buffers.
    assert built < 1.5 * early and drained < 1.25 * draining and drained < bound
    process.stdin.close()
    assert (process.wait(), logged()) == (0, 0)


def backlog(millpond, chunks, *flags):
    """A run that has logged that many chunks, and whose output nobody has read."""
    with open(millpond.folder / "errors", "w") as errors:
        process = millpond.start(
            "run", millpond.write("pond.yaml", STREAM.replace("STALL", "600")), *flags, stderr=errors
        )
    for number in range(chunks):
        process.stdin.write(chunk(number))
    process.stdin.flush()
    millpond.wait_until(lambda: f"to replay: {5000 * chunks} for" in millpond("wal", "inspect", "wal").stdout)
    return process


def test_a_backlog_larger_than_memory_is_opened_again_and_drained(millpond):
    process = backlog(millpond, 200)
    process.kill()
    process.wait()
    flags = ["--set", "streams.0.output.type=drop", "--report", "report.json"]
    capped(millpond, 256 * MIB, "wal", "drain", "pond.yaml", *flags)
    assert millpond.report()["egress"][0]["delivered"] == 200 * 5000


def test_a_backlog_outlasts_a_lack_of_descriptors(millpond):
    # This sink opens its pipe once, so it goes on taking rows, and the log must open segments for it.
    sink = ["--set", "streams.0.output.type=jsonl", "--set", "streams.0.output.path=/proc/self/fd/1"]
    process = backlog(millpond, 20, *sink)
    usual = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (4, usual[1]))
    printed = []
    reader = threading.Thread(target=lambda: printed.append(process.stdout.read()), daemon=True)
    reader.start()
    millpond.wait_until(lambda: "Too many open files" in (millpond.folder / "errors").read_text())
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, usual)
    process.stdin.close()
    reader.join()
    assert process.wait() == 0 and printed == [b"".join(map(chunk, range(20)))]


@pytest.fixture
def retained(millpond):
    """The lines that a stream has left in its log, since nobody read its output."""
    config = millpond.write("pond.yaml", STREAM.replace("STALL", "0.3"))
    process = millpond.start("run", config, "--report", "report.json")
    lines = chunk(0) + chunk(1) + chunk(2)
    writer = threading.Thread(target=lambda: (process.stdin.write(lines), process.stdin.close()))
    writer.start()
    assert process.wait() == 1
    writer.join()
    assert b"stays in the log" in process.stderr.read()
    (egress,) = millpond.report()["egress"]
    assert (egress["retained"], egress["lost"], egress["in_doubt"]) == (15000, 0, 0)
    return lines.decode()


def test_inspect_shows_what_is_retained_and_drain_delivers_it(millpond, retained):
    assert "to replay: 15000 for out" in millpond("wal", "inspect", "wal").stdout
    millpond.write(
        "host.yaml", "durability: {path: wal}\negress: [{name: out, type: stdout, when: !host hot}]"
    )
    assert millpond("wal", "drain", "host.yaml", "--report", "report.json").stdout == retained
    assert millpond.report()["egress"][0]["replayed"] == 15000
    assert "to replay: nothing" in millpond("wal", "inspect", "wal").stdout


def test_drain_passes_over_damage_only_when_told_to(millpond, retained):
    first = min((millpond.folder / "wal").glob("*.wal"))
    data = bytearray(first.read_bytes())
    data[len(data) // 2] ^= 0xFF
    first.write_bytes(data)
    assert first.name in millpond("wal", "inspect", "wal", status=1).stdout
    assert "--skip-damage" in millpond("wal", "drain", "pond.yaml", status=2).stderr
    done = millpond(
        "wal", "drain", "pond.yaml", "--skip-damage", "--set", "batching.drain_stall_seconds=30", status=1
    )
    assert retained.endswith(done.stdout) and done.stdout.count("\n") >= 10000
    assert "passed over damage" in done.stderr


def test_a_service_shows_in_its_metrics_that_the_synced_end_of_its_log_was_lost(millpond, retained):
    last = max((millpond.folder / "wal").glob("*.wal"))
    last.write_bytes(last.read_bytes()[:-1])
    egress = {"name": "out", "type": "jsonl", "path": "out"}
    service = Service(millpond, stream(egress, durability={"path": "wal"}))
    lost = service.metrics()("log_lost_bytes", path="wal")
    service.finish(status=1)
    assert lost > 0 and f"at least {lost:.0f} synced bytes lost" in service.log()


def test_drain_names_a_missing_log_and_a_missing_section(millpond):
    millpond.write("none.yaml", "egress: [{type: stdout}]")
    assert "no `durability`" in millpond("wal", "drain", "none.yaml", status=2).stderr
    assert (
        "no log in" in millpond("wal", "drain", "none.yaml", "--set", "durability.path=wal", status=2).stderr
    )
    assert "cannot list" in millpond("wal", "inspect", "wal", status=2).stderr
