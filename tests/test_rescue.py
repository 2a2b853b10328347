"""`on_conflict: rescue` keeps every row, and each can be rebuilt from what the lake has."""

import datetime
import json
import random
import re
import shlex

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

STEP = re.compile(r'\.?("(?:\\.|[^"\\])*")|\[(\d+)\]|\.?([^.\[]+)')


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def rebuilt(row):
    """The row, with each rescued value back at its path."""
    for path, value in json.loads(row.pop("_rescued") or "{}").items():
        steps = [
            json.loads(quoted or index) if quoted or index else key
            for quoted, index, key in STEP.findall(path)
        ]
        place = row
        for step in steps[:-1]:
            if isinstance(step, str) and place.get(step) is None:
                place[step] = {}
            place = place[step]
        place[steps[-1]] = value
    return row


def without_nulls(value):
    """Leaves out nulls and empty objects, since Parquet cannot tell them from a missing key."""
    if isinstance(value, dict):
        members = {key: without_nulls(member) for key, member in value.items()}
        return {key: member for key, member in members.items() if member is not None} or None
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def lake(millpond, name="lake"):
    return pq.read_table(millpond.folder / name).to_pylist()


def rescue(millpond, records, *flags):
    arguments = ["--to", "parquet:lake/", "--on-conflict", "rescue", "--report", "report.json", *flags]
    millpond("pipe", *arguments, stdin=lines(records))
    return millpond.report()


JOURNAL = [
    {"PRIORITY": "6", "MESSAGE": "Started backup"},
    {"PRIORITY": "6", "MESSAGE": [27, 91, 51, 50, 109, 111, 107]},
    {"PRIORITY": "6", "MESSAGE": "Done"},
]


def test_a_conflict_fails_by_default_and_the_first_hint_rescues_it(millpond):
    command = [
        "pipe",
        millpond.write("in", lines(JOURNAL)),
        "--to",
        "parquet:lake/",
        "--report",
        "report.json",
    ]
    errors = millpond(*command, status=1).stderr
    assert "`MESSAGE` is Utf8, but this value is List; to keep such rows, set `on_conflict: rescue`" in errors
    flags = shlex.split(next(line for line in errors.splitlines() if "hint:" in line).split(" with: ")[1])
    assert flags == ["--from", "in:2", "--on-conflict", "rescue"]
    assert "2 published, 1 rescued" in millpond(*command, *flags).stderr
    assert millpond.report()["rescued"] == 1
    assert lake(millpond) == [
        JOURNAL[0] | {"_rescued": None},
        {"PRIORITY": "6", "MESSAGE": None, "_rescued": '{"MESSAGE":[27,91,51,50,109,111,107]}'},
        JOURNAL[2] | {"_rescued": None},
    ]


def test_duckdb_reads_a_rescued_value_as_json(millpond):
    rescue(millpond, JOURNAL)
    query = f"select _rescued.MESSAGE[0]::int from '{millpond.folder}/lake/**/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(None,), (27,), (None,)]


def test_every_webhook_arrives_and_can_be_rebuilt_from_its_row(millpond, public_data):
    text = (public_data / "github_webhooks.ndjson").read_text()
    webhooks = [json.loads(line) for line in text.splitlines()]
    report = rescue(millpond, webhooks, "--to", "jsonl:copy")
    rows = lake(millpond)
    rescued = [json.loads(row["_rescued"]) for row in rows if row["_rescued"]]
    assert {path for values in rescued for path in values} == {
        "repository.created_at",
        "repository.pushed_at",
        "workflow",
        "package.package_version.body",
    }
    assert (len(rows), report["rescued"], report["rejected"]) == (134, len(rescued), 0)
    assert [without_nulls(rebuilt(row)) for row in rows] == [without_nulls(webhook) for webhook in webhooks]
    assert millpond.lines("copy") == webhooks


def random_value(rng, depth):
    scalars = [None, True, "a", -1, 7, 0.5, 2**53 + 1, 2**63, 2**70]
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(1, 4))]
    keys = rng.sample(["a", "b", "c.d", "[0]", "_rescued"], 2)
    return {key: random_value(rng, depth - 1) for key in keys} if kind == 3 else rng.choice(scalars)


@pytest.mark.parametrize("seed", range(4))
def test_random_records_are_rebuilt_across_batches_files_and_runs(millpond, seed):
    rng, records = random.Random(seed), []
    for _ in range(3):
        keys = ["a", "b", "c", "d", "e", "_rescued"]
        run = [{key: random_value(rng, 3) for key in keys} | {"n": len(records) + n} for n in range(300)]
        assert rescue(millpond, run, "--count", 50, "--threads", 2)["published"] == 300
        records += run
    files = sorted((millpond.folder / "lake").iterdir())
    rows = sorted(
        (row for file in files for row in pq.read_table(file).to_pylist()), key=lambda row: row["n"]
    )
    assert [without_nulls(rebuilt(row)) for row in rows] == [without_nulls(record) for record in records]


def test_the_inputs_own_rescued_field_is_kept_inside_the_column(millpond):
    rescue(millpond, [{"a": 1, "_rescued": {"a": "old"}}, {"a": "x", "_rescued": 5}])
    found = [json.loads(row["_rescued"]) for row in lake(millpond)]
    assert found == [{"_rescued": {"a": "old"}}, {"a": "x", "_rescued": 5}]


def test_a_value_that_its_pin_refuses_is_rescued_and_stays_in_the_json_text(millpond):
    records = [{"items": [{"price": "1.5"}, {"price": "n/a"}], "time": "never"}]
    rescue(millpond, records, "--schema", "items[].price=decimal(4,2),time=timestamp", "--to", "jsonl:copy")
    assert json.loads(lake(millpond)[0]["_rescued"]) == {"items[1].price": "n/a", "time": "never"}
    assert millpond.lines("copy") == [{"items": [{"price": 1.5}, {"price": "n/a"}], "time": "never"}]


def test_a_line_that_turns_out_bad_leaves_no_rescued_value(millpond):
    text = '{"a":1}\n{"a":"x","b":}\n{"a":"y","a":2}\n{"a":3}\n'
    millpond("pipe", "--to", "parquet:lake/", "--on-conflict", "rescue", "--rejects", "bad", stdin=text)
    assert lake(millpond) == [{"a": a, "_rescued": None} for a in [1, 2, 3]]
    assert [record["line"] for record in millpond.lines("bad")] == [2]


def test_rescued_paths_cannot_blow_a_line_up(millpond):
    text = lines([{"k" * 10_000: [1] + [""] * 1000}, {"a": 1}])
    flags = ["--on-conflict", "rescue", "--rejects", "bad", "--set", "limits.max_line_bytes=100kB"]
    assert millpond("pipe", "--to", "stdout", *flags, stdin=text).stdout == '{"a": 1}\n'
    assert "rescued values take more than" in millpond.lines("bad")[0]["error"]


def test_a_later_run_rescues_what_the_folders_columns_cannot_hold(millpond):
    first = {"id": 2**53 + 1, "user": {"name": "a", "age": 1}, "code": 1}
    millpond("pipe", "--to", "parquet:lake/", stdin=lines([first]))
    later = [{"id": 5, "user": {"name": 5, "age": 2}, "code": "A"}, {"id": 0.5}, {"id": 6}]
    assert rescue(millpond, later, "--schema", "code=text")["rescued"] == 2
    rows = lake(millpond)
    assert [row["id"] for row in rows] == [2**53 + 1, 5, None, 6]
    assert [without_nulls(rebuilt(row)) for row in rows] == [first, *later]


def test_a_column_of_a_type_that_json_lacks_rescues_its_values(millpond):
    (millpond.folder / "lake").mkdir()
    day = datetime.date(2026, 1, 2)
    pq.write_table(pa.table({"at": [{"day": day, "n": 1}]}), millpond.folder / "lake/old.parquet")
    assert rescue(millpond, [{"at": {"day": "today", "n": 2}}])["rescued"] == 1
    assert sorted(lake(millpond), key=lambda row: row["at"]["n"]) == [
        {"at": {"day": day, "n": 1}, "_rescued": None},
        {"at": {"day": None, "n": 2}, "_rescued": '{"at.day":"today"}'},
    ]


def test_two_streams_that_share_a_folder_agree_on_one_type(millpond):
    def stream(value):
        records = [{"from": type(value).__name__, "n": n, "v": value} for n in range(100)]
        return records, {
            "input": {"type": "memory", "messages": [json.dumps(record) for record in records]},
            "pipeline": {"processors": [{"type": "json_to_arrow", "on_conflict": "rescue"}]},
            "output": {"type": "parquet", "path": "lake/"},
        }

    (numbers, one), (texts, other) = stream(1), stream("one")
    millpond(
        "run", millpond.write("pond.yaml", json.dumps({"streams": [one, other]})), "--report", "report.json"
    )
    assert millpond.report()["rescued"] == 100
    assert sorted(map(rebuilt, lake(millpond)), key=lambda row: (row["from"], row["n"])) == numbers + texts


def test_a_running_process_rescues_a_field_that_another_has_since_given_a_type(millpond):
    flags = ["--on-conflict", "rescue", "--timeout-ms", 1, "--set", "streams.0.egress.0.max_file_rows=1"]
    running = millpond.start("pipe", "--to", "parquet:lake/", *flags)
    running.stdin.write(b'{"n":0}\n')
    running.stdin.flush()
    millpond.wait_until(lambda: list(millpond.folder.glob("lake/*.parquet")))
    rescue(millpond, [{"n": 1, "v": 1}])
    running.communicate(b'{"n":2,"v":"two"}\n')
    found = [(row["n"], row["v"], row["_rescued"]) for row in lake(millpond)]
    assert (running.returncode, found) == (0, [(0, None, None), (1, 1, None), (2, None, '{"v":"two"}')])


def test_the_column_of_rescued_values_cannot_be_pinned(millpond):
    flags = ["--on-conflict", "rescue", "--schema", "_rescued.a=text"]
    assert "cannot be pinned" in millpond("pipe", "--to", "drop", *flags, status=2).stderr
