"""The Rust examples, and `millpond replay` beyond the recorded vectors."""

import json
import re
import signal

import duckdb
import pytest

CONFIG = """
simulation: {logical_start_time: "2026-01-01T00:00:00Z", lag_monitor_interval: off}
egress: [{type: stdout}]
"""


def event(at, key="k", value=1):
    return json.dumps({"at": at, "kind": "event", "key": key, "value": value}) + "\n"


def keys(text):
    return [json.loads(line)["key"] for line in text.splitlines()]


def test_the_workshop_s_history_and_live_make_up_its_audit_copy(millpond, root):
    live = millpond.example("workshop", root / "examples/workshop.yaml", 1).stdout
    lake = millpond.folder / "workshop"
    db = duckdb.connect()
    db.execute("set TimeZone = 'UTC'")

    def history(table, value):
        name = "key" if table == "events" else "path_id"
        columns = f"sim_ts, strftime(timestamp, '%Y-%m-%dT%H:%M:%S.%g'), {name}, {value}"
        return db.sql(
            f"select {columns} from read_parquet('{lake}/{table}/*/*.parquet', union_by_name = true)"
        )

    def from_json(records, kind):
        rows = [record for record in records if record["stream_type"] == kind]
        return [(r["sim_ts"], r["timestamp"][:23], r.get("key") or r["path_id"], r["value"]) for r in rows]

    audit, tail = millpond.lines(lake / "audit.ndjson"), [json.loads(line) for line in live.splitlines()]
    assert tail and all(record["sim_ts"] >= 7 * 86_400 for record in tail)
    events = history("events", "value").fetchall()
    assert len(events) > 100_000
    assert events + from_json(tail, "event") == from_json(audit, "event")
    spread = history("telemetry", "columns('^value')").fetchall()
    telemetry = [(*row[:3], *(value for value in row[3:] if value is not None)) for row in spread]
    assert telemetry + from_json(tail, "telemetry") == from_json(audit, "telemetry")

    days = sorted(folder.name.removeprefix("day=") for folder in (lake / "events").iterdir())
    assert len(days) in (7, 8)
    query = f"select count(distinct key) from '{lake}/events/*/*.parquet' where day = '{days[3]}'"
    plan = db.execute(f"explain analyze {query}").fetchall()[0][1]
    assert re.search(rf"Scanning Files: 1/{len(days)}\b", plan), plan
    assert db.sql(query).fetchall()[0][0] == len({row[2] for row in events if row[1].startswith(days[3])})


def test_the_trades_example_writes_every_row_once(millpond):
    done = millpond.example("trades")
    counted = duckdb.sql(
        f"select count(*), count(distinct id) from '{millpond.folder}/lake/trades/*.parquet'"
    )
    assert counted.fetchall() == [(1_000_000, 1_000_000)]
    assert [json.loads(line)["quantity"] for line in done.stdout.splitlines()] == [99_999, 100_000] * 10


def test_the_sample_trace_goes_live(millpond, root):
    done = millpond(
        "replay", root / "examples/workshop.yaml", root / "examples/data/trace.ndjson", "--no-pace"
    )
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [r.get("key") or r["path_id"] for r in records] == [
        "system.simulation.lag_seconds",
        "part-3",
        "weld.queue",
    ]


def test_a_trace_may_have_a_mark_crlf_and_blank_lines_and_until_cuts_it(millpond):
    trace = ("\ufeff" + event(1, "a") + "\n" + event(2, "b") + event(3, "c")).replace("\n", "\r\n")
    done = millpond("replay", millpond.write("s.yaml", CONFIG), "-", "--no-pace", "--until", 2, stdin=trace)
    assert keys(done.stdout) == ["a", "b"]


@pytest.mark.parametrize("bad", [event(0.5), "{oops\n", event(1.5).replace("event", "evnt"), '{"at": 1.5}\n'])
def test_a_bad_line_stops_a_replay_unless_there_is_an_error_output(millpond, bad):
    trace = millpond.write("trace", event(1, "a") + bad + event(2, "b"))
    done = millpond("replay", millpond.write("s.yaml", CONFIG), trace, "--no-pace", status=1)
    assert keys(done.stdout) == ["a"] and "trace, line 2: " in done.stderr

    tolerant = millpond.write("s.yaml", CONFIG + "error_output: {type: jsonl, path: bad}")
    assert keys(millpond("replay", tolerant, trace, "--no-pace").stdout) == ["a", "b"]
    assert [(record["line"], record["raw"]) for record in millpond.lines("bad")] == [(2, bad.strip())]


def test_a_signal_drains_a_replay_that_sleeps(millpond):
    trace = millpond.write("trace", event(0, "a") + event(3600, "late"))
    process = millpond.start(
        "replay", millpond.write("s.yaml", CONFIG), trace, "--set", "batching.flush_interval=0.01"
    )
    assert keys(process.stdout.readline().decode()) == ["a"]
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1
    assert process.stdout.read() == b""
    assert b"reading stopped at trace, line 2" in process.stderr.read()


def test_a_trace_has_tasks_and_labels(millpond):
    trace = [
        {"at": 1, "kind": "event", "key": "a", "task": "weld", "instance": 7, "value": 1},
        {"at": 2, "kind": "label", "path": "weld.rate", "old": 2, "new": 1, "label": {"fault": "slow"}},
        {"at": 3, "kind": "event", "key": "b", "value": 2},
        {"at": 4, "kind": "telemetry", "key": "c", "task": "weld"},
        {"at": 5, "kind": "event", "value": 3},
    ]
    config = """
        simulation: {factor: 0, lag_monitor_interval: off}
        egress: [{type: jsonl, path: data.ndjson}, {type: jsonl, path: truth.ndjson, when: labels}]
        error_output: {type: jsonl, path: rejected.ndjson}
    """
    lines = "\n".join(map(json.dumps, trace))
    millpond("replay", millpond.write("pond.yaml", config), millpond.write("trace.ndjson", lines))
    found = [
        list(record.items())[3:]
        for name in ("data.ndjson", "truth.ndjson")
        for record in millpond.lines(name)
    ]
    assert found == [list(trace[n].items())[2:] for n in (0, 2, 1)]
    assert [record["line"] for record in millpond.lines("rejected.ndjson")] == [4, 5]
