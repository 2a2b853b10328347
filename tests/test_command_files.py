"""A run never reads its own output, repairs a torn file, and makes few files."""

import fcntl
import json

import duckdb
import polars as pl
import pytest

ROW = '{"kind":"events"}\n'
BOTH = "both an input and an output"


@pytest.mark.parametrize(
    "call",
    [
        "--to jsonl:events.ndjson <",
        "- --to drop --rejects events.ndjson <",
        "events.ndjson --to stdout >>",
        "events.ndjson --to jsonl:- >>",
        "events.ndjson --to drop --report - >>",
        "--to stdout < >>",
        "events.ndjson --to jsonl:{table}.ndjson",
        "link --to jsonl:./{table}.ndjson",
        "*.ndjson --to jsonl:{kind}.ndjson",
    ],
)
def test_an_input_that_would_be_appended_to_is_refused(millpond, call):
    path = millpond.folder / millpond.write("events.ndjson", ROW)
    (millpond.folder / "link").symlink_to(path)
    words = call.split()
    with open(path) as reading, open(path, "a") as appending:
        streams = ({"stdin": reading} if "<" in words else {}) | (
            {"stdout": appending} if ">>" in words else {}
        )
        process = millpond.start("pipe", *[word for word in words if word not in ["<", ">>"]], **streams)
    assert process.wait(10) == 2 and BOTH in process.stderr.read().decode()
    assert path.read_text() == ROW


def test_a_stream_that_would_feed_its_own_topic_is_refused(millpond):
    def streams(topic):
        source = {"type": "kafka", "brokers": "localhost:9092", "topics": ["events"], "group": "g"}
        sink = {"type": "kafka", "brokers": "localhost:9092", "topic": topic}
        return millpond.write("s.yaml", json.dumps({"streams": [{"input": source, "output": sink}]}))

    millpond("check", streams("copy"))
    for topic in ["events", "{table}"]:
        assert BOTH in millpond("check", streams(topic), status=2).stderr


def test_a_record_cannot_name_the_input_as_its_file(millpond):
    millpond("pipe", millpond.write("all.ndjson", ROW), "--to", "jsonl:{kind}.ndjson")
    assert BOTH in millpond("pipe", "events.ndjson", "--to", "jsonl:{kind}.ndjson", status=1).stderr
    assert (millpond.folder / "events.ndjson").read_text() == ROW


@pytest.mark.parametrize("source", ["logs", "logs/**/*"])
@pytest.mark.parametrize(
    "sink",
    [
        "jsonl:logs/out/",
        "jsonl:logs/",
        "jsonl:logs/{table}/kind={kind}/",
        "parquet:logs/out",
    ],
)
def test_an_input_folder_leaves_out_what_earlier_runs_wrote_there(millpond, source, sink):
    (millpond.folder / "logs/out").mkdir(parents=True)
    millpond.write("logs/a.jsonl", ROW)
    millpond.write("logs/out/b.jsonl", ROW)
    for _ in range(2):
        millpond("pipe", source, "--to", sink, "--report", "report.json")
        assert millpond.report()["published"] == 2


def test_an_input_folder_leaves_out_the_write_ahead_log(millpond):
    (millpond.folder / "logs").mkdir()
    millpond.write("logs/a.jsonl", ROW)
    command = ["pipe", "logs", "--to", "stdout", "--set", "streams.0.durability.path=logs/wal"]
    failed = millpond.start(*command)
    failed.stdout.close()
    assert failed.wait() == 1
    assert millpond(*command).stdout == 2 * ROW


def test_rolled_files_are_an_input_to_another_folder_and_not_to_their_own(millpond):
    millpond("pipe", "--to", "jsonl:stage/", stdin=ROW)
    (file,) = (millpond.folder / "stage").iterdir()
    for source in ["stage", file]:
        assert BOTH in millpond("pipe", source, "--to", "jsonl:stage/", status=2).stderr
    millpond(
        "pipe", "stage", "--to", "jsonl:kind={kind}/", "--to", "parquet:stage/", "--report", "report.json"
    )
    assert millpond.report()["published"] == 1


@pytest.mark.parametrize("sink", ["jsonl:events.ndjson", "jsonl:{kind}.ndjson", "stdout"])
@pytest.mark.parametrize(
    ("whole", "torn"),
    [(ROW, b'{"kind":"ev'), ("", b'{"kind":"\xc3'), (ROW, b'{"kind":"' + b"x" * 200_000), (ROW, b"\0" * 9)],
    ids=["short", "alone", "long", "zeros"],
)
def test_a_torn_last_line_is_set_aside_and_readers_take_the_file(millpond, sink, whole, torn):
    path = millpond.folder / "events.ndjson"
    path.write_bytes(whole.encode() + torn)
    with open(path, "a") as appending:
        # A shell's `>>` leaves the position at the start.
        appending.seek(0)
        process = millpond.start("pipe", "--to", sink, **({"stdout": appending} if sink == "stdout" else {}))
    errors = process.communicate(ROW.encode())[1].decode()
    assert process.returncode == 0 and errors.count("events.ndjson.torn") == 1
    assert path.read_text() == whole + ROW
    assert (millpond.folder / "events.ndjson.torn").read_bytes() == torn + b"\n"
    count = (whole + ROW).count("\n")
    assert len(duckdb.sql(f"from '{path}'").fetchall()) == pl.read_ndjson(path).height == count


def test_a_line_that_another_run_is_writing_is_not_cut_off(millpond):
    with open(millpond.folder / millpond.write("out", '{"kind":')) as other:
        fcntl.flock(other, fcntl.LOCK_SH)
        millpond("pipe", "--to", "jsonl:out")
    assert (millpond.folder / "out").read_text() == '{"kind":'


@pytest.mark.parametrize(
    ("call", "cause", "failed"),
    [
        ("pipe in --to drop --to parquet:in/lake/", "/in", ["parquet"]),
        ("replay s.yaml in", "/in", ["jsonl"]),
        ("pipe absent --to drop", "absent", []),
        ("run absent.yaml", "absent.yaml", []),
    ],
)
def test_a_run_that_cannot_start_replaces_the_last_report_with_its_cause(millpond, call, cause, failed):
    millpond.write("s.yaml", "egress: {type: jsonl, path: in/out/}")
    millpond("pipe", millpond.write("in", ROW), "--to", "drop", "--report", "report.json")
    assert millpond.report()["error"] is None
    done = millpond(*call.split(), "--report", "report.json", status=2)
    report = millpond.report()
    assert report["published"] == 0 and report["error"] in done.stderr and cause in report["error"]
    assert [egress["name"] for egress in report["egress"] if egress["error"]] == failed


@pytest.mark.parametrize("sink", ["parquet:lake/p={p}/", "jsonl:lake/p={p}/"])
@pytest.mark.parametrize("count", [50, 65536])
def test_a_full_window_does_not_end_a_file(millpond, sink, count):
    file = millpond.write("in", "".join(json.dumps({"n": n, "p": f"p{n % 3}"}) + "\n" for n in range(2000)))
    millpond("pipe", file, "--to", sink, "--count", count, "--timeout-ms", 5, "--set", "streams.0.window=100")
    assert len(list(millpond.folder.glob("lake/*/*"))) == 3
    assert duckdb.sql(f"select sum(n) from '{millpond.folder}/lake/*/*.{sink.split(':')[0]}'").fetchall() == [
        (sum(range(2000)),)
    ]
