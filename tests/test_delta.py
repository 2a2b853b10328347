"""A Delta table's columns, partitions and log, as other tools read and write them."""

import datetime
import json
import random
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from delta_readers import READERS, actions, assert_rows, commits, spark
from deltalake import DeltaTable, write_deltalake
from test_lake import DRIFTS, lines

MORE_DRIFTS = DRIFTS | {
    "an empty list, then structs": ([{"id": 1, "l": []}], [{"id": 2, "l": [{"a": 1}]}]),
    "a member in a list": ([{"l": [{"a": 1}]}], [{"l": [{"a": 2, "b": "x"}, {"b": "y"}]}]),
    "a fraction deep inside": ([{"p": {"l": [1, 2]}}], [{"p": {"l": [0.5]}}]),
    "past a signed integer": ([{"n": 1}], [{"n": 2**64 - 1}]),
    "names with signs": ([{"a b": 1, "c.d": {"e=f": "x"}}], [{"a b": 2, "é,(g)": True}]),
}
drifts = pytest.mark.parametrize(("early", "late"), MORE_DRIFTS.values(), ids=MORE_DRIFTS)


@pytest.fixture
def table(millpond):
    return millpond.folder / "table"


def pipe(millpond, rows, *flags, **options):
    """Each call reads a file of its own."""
    name = millpond.write(f"in-{len(list(millpond.folder.glob('in-*')))}", lines(rows))
    return millpond("pipe", name, "--to", "delta:table", *flags, **options)


def setting(key, value):
    return "--set", f"streams.0.egress.0.{key}={value}"


def types(table):
    return {
        field["name"]: field["type"] for field in json.loads(DeltaTable(table).schema().to_json())["fields"]
    }


@drifts
def test_drift_within_a_run_reads_right(millpond, table, early, late):
    # The decoder takes each file by itself, so the sink gets the early rows with the early types.
    files = [millpond.write(name, lines(rows)) for name, rows in [("early", early), ("late", late)]]
    millpond("pipe", *files, "--count", 1, "--to", "delta:table")
    assert_rows(table, early + late)


@drifts
def test_drift_between_runs_reads_right(millpond, table, early, late):
    for rows in [early, late, early]:
        pipe(millpond, rows)
    assert_rows(table, early + late + early)


@pytest.mark.parametrize("seed", range(4))
def test_random_drift_over_partitions_and_restarts_reads_right(millpond, table, seed):
    chance, rows = random.Random(seed), []
    values = {"n": [None, 1, -7, 0.25], "s": [None, "", "é"], "l": [None, [], [1], [0.5, None]]}

    def members():
        return {key: chance.choice(each) for key, each in values.items() if chance.random() < 0.4}

    for _ in range(4):
        run = [
            {"id": len(rows) + n, "r": chance.choice([None, "a", "b"]), "p": members()} | members()
            for n in range(6)
        ]
        pipe(millpond, run, "--count", chance.randint(1, 4), "--partition-by", "r")
        rows += run
    assert_rows(table, rows)


def test_a_new_table_has_the_lowest_protocol_and_a_column_comes_with_its_rows(millpond, table):
    pipe(millpond, [{"id": 1, "p": {"a": 1}}])
    pipe(millpond, [{"id": 2, "p": {"b": 1}}])
    assert actions(table, "protocol") == [{"minReaderVersion": 1, "minWriterVersion": 1}]
    assert [{"metaData", "add"} <= {key for action in each for key in action} for each in commits(table)] == [
        True
    ] * 2


def test_a_simulations_rows_make_a_table_for_each_name_and_local_times_raise_the_protocol(
    millpond, table, root
):
    egress = {"type": "delta", "path": "table/{table}", "partition_by": "day={timestamp:%F}"}
    config = {"simulation": {"factor": 0, "logical_start_time": "2026-03-01T00:00:00"}, "egress": [egress]}
    millpond("replay", millpond.write("pond.yaml", json.dumps(config)), root / "examples/data/trace.ndjson")
    assert DeltaTable(table / "events").protocol().writer_features == ["timestampNtz"]
    for read in READERS.values():
        found = sorted((row["timestamp"], row["day"], row["value"]) for row in read(table / "events"))
        assert len(found) == 3
        assert found[0] == (
            datetime.datetime.fromisoformat("2026-03-01T00:00:00.5"),
            "2026-03-01",
            {"station": "cut", "waited": 0},
        )
        assert {row["value_text"] for row in read(table / "telemetry")} == {"working", None}


def test_a_fraction_rewrites_the_files_in_one_commit(millpond, table):
    rows = [{"r": r, "v": v} for r, v in [("a", 1), ("b", 2), (None, 3), ("a", 0.5)]]
    for row in rows:
        pipe(millpond, [row], "--partition-by", "r")
    kinds = [key for action in commits(table)[3] for key in action]
    assert (kinds.count("metaData"), kinds.count("remove"), kinds.count("add")) == (1, 3, 3)
    assert_rows(table, rows)
    assert DeltaTable(table, version=2).to_pyarrow_table()["v"].type == pa.int64()


def test_past_the_size_for_a_rewrite_a_fraction_is_a_conflict_that_says_what_to_do(millpond, table):
    pipe(millpond, [{"v": 1}])
    rows, small = [{"v": 2}, {"v": 0.5}, {"v": 3}], setting("max_rewrite_bytes", 100)
    said = pipe(millpond, rows, *small, status=1).stderr
    assert "larger than max_rewrite_bytes" in said and "rewrite the table with the wider type" in said
    assert_rows(table, [{"v": 1}])
    pipe(millpond, rows, *small, "--rejects", "bad")
    assert len(millpond.lines("bad")) == 1
    assert_rows(table, [{"v": 1}, {"v": 2}, {"v": 3}])


def test_a_column_is_not_widened_if_that_would_change_a_value(millpond, table):
    pipe(millpond, [{"v": 2**53 + 1, "w": 1}])
    pipe(millpond, [{"v": 0.5, "w": 1}, {"w": 0.5}], "--rejects", "bad")
    (bad,) = millpond.lines("bad")
    assert "values that a wider type would change" in bad["error"]
    assert_rows(table, [{"v": 2**53 + 1, "w": 1}, {"w": 0.5}])


def test_unsigned_integers_get_the_next_type_and_times_are_microseconds(millpond, table):
    top = {f"u{bits}": 2**bits - 1 for bits in [8, 16, 32, 64]}
    rows = [top | {"t": f"2026-03-01T10:00:00.12345678{n}Z"} for n in range(1, 3)]
    pins = ",".join(f"{name}=uint{name[1:]}" for name in top)
    said = pipe(millpond, rows, "--schema", f"{pins},t=timestamp", "--count", 1).stderr
    assert said.count("finer than a microsecond") == 1
    expected = {"u8": "short", "u16": "integer", "u32": "long", "u64": "decimal(20,0)", "t": "timestamp"}
    assert types(table) == expected
    time = datetime.datetime(2026, 3, 1, 10, 0, 0, 123456, datetime.UTC)
    assert READERS["deltalake"](table) == [top | {"t": time}] * 2
    assert_rows(table, [top | {"t": time}] * 2)


def test_names_that_differ_only_in_case_are_a_conflict(millpond, table):
    rows = [{"id": 1, "p": {"k": 1}}, {"ID": 2}, {"id": 3, "p": {"K": 1}}, {"id": 4}]
    pipe(millpond, rows, "--rejects", "bad")
    assert ["differs only in case" in bad["error"] for bad in millpond.lines("bad")] == [True, True]
    assert_rows(table, [rows[0], rows[3]])


@pytest.mark.parametrize(
    "values",
    [
        ["eu", None, "São Paulo/SP", "../x", "a%2Fb", "null"],
        [7, -12, 2**40],
        [True, False],
        [None, 5],
        [1, 0.5],
    ],
)
def test_a_partitions_value_reads_back_as_it_was(millpond, table, values):
    rows = [{"r": value, "n": n} for n, value in enumerate(values)]
    for run in [rows[:1], rows[1:]]:
        pipe(millpond, run, "--partition-by", "r")
    assert_rows(table, rows)
    assert all(file.is_relative_to(table) for file in millpond.folder.rglob("*.parquet"))


def test_a_partition_column_can_be_made_of_a_time(millpond, table):
    rows = [{"t": f"2026-03-0{day}T10:00:00Z"} for day in [1, 2, 2]]
    pipe(millpond, rows, "--partition-by", "day={t:%F}", "--schema", "t=timestamp")
    assert_rows(table, [row | {"day": row["t"][:10]} for row in rows])
    assert sorted(path.name for path in table.glob("day=*")) == ["day=2026-03-01", "day=2026-03-02"]
    pipe(millpond, rows[:1])
    assert_rows(table, [row | {"day": row["t"][:10]} for row in rows + rows[:1]])
    assert 'is partitioned by ["day"]' in pipe(millpond, rows, "--partition-by", "t", status=2).stderr


def test_statistics_let_readers_skip_files_and_never_a_row(millpond, table):
    def row(n):
        time = f"2026-03-01T10:00:0{n}.000999Z"
        return {"n": n, "f": n / 4, "s": "x" * 40 + str(n), "t": time, "p": {"k": n}, "l": [n], "b": n > 1}

    for n in range(3):
        pipe(millpond, [row(n), {}], "--schema", "t=timestamp")
    statistics = json.loads(actions(table, "add")[1]["stats"])
    assert statistics["numRecords"] == 2 and statistics["nullCount"]["p"] == {"k": 1}
    assert [statistics["minValues"][key] for key in "nfp"] == [1, 0.25, {"k": 1}]
    assert statistics["minValues"]["s"] <= row(1)["s"] <= statistics["maxValues"]["s"]
    time = datetime.datetime(2026, 3, 1, 10, 0, 1, 999, datetime.UTC)
    for key, value in {"n": 1, "f": 0.25, "s": row(1)["s"], "t": time}.items():
        assert DeltaTable(table).to_pyarrow_table(filters=[(key, "=", value)])["n"].to_pylist() == [1]
        assert pl.scan_delta(str(table)).filter(pl.col(key) == value).collect()["n"].to_list() == [1]


def test_it_appends_to_a_table_that_deltalake_made(millpond, table):
    schema = pa.schema(
        [
            pa.field("id", pa.int32(), nullable=False, metadata={"comment": "kept"}),
            ("r", pa.string()),
            ("f", pa.float32()),
            ("price", pa.decimal128(10, 2)),
            ("day", pa.date32()),
        ]
    )
    first = {"id": 1, "r": "a b", "f": 0.5, "price": Decimal("1.50"), "day": datetime.date(2026, 3, 1)}
    write_deltalake(table, pa.Table.from_pylist([first], schema), partition_by=["r"])
    second = {"id": 2, "r": "c", "f": 0.25, "price": 19.99, "day": "2026-03-02", "new": True}
    pipe(millpond, [second, {"r": "no id"}, {"id": 3, "price": 0.001}], "--rejects", "bad")
    assert len(millpond.lines("bad")) == 2
    second |= {"price": Decimal("19.99"), "day": datetime.date(2026, 3, 2)}
    assert_rows(table, [first, second])
    pipe(millpond, [{"id": 2**40}])
    assert_rows(table, [first, second, {"id": 2**40}])
    assert types(table)["id"] == "long" and DeltaTable(table).schema().fields[0].metadata == {
        "comment": "kept"
    }
    write_deltalake(table, DeltaTable(table).to_pyarrow_table(), mode="append")
    assert DeltaTable(table).to_pyarrow_table().num_rows == 6


@pytest.mark.parametrize(
    ("feature", "protocol", "configuration", "column"),
    [
        ("checkConstraints", 3, {"delta.constraints.positive": "id > 0"}, {}),
        ("invariants", 2, {}, {"delta.invariants": '{"expression":{"expression":"id > 0"}}'}),
        ("generatedColumns", 4, {}, {"delta.generationExpression": "1"}),
        ("rowTracking", ["rowTracking", "domainMetadata"], {}, {}),
        ("inCommitTimestamp", ["inCommitTimestamp"], {}, {}),
        ("somethingNew", ["somethingNew"], {}, {}),
    ],
)
def test_a_feature_that_it_cannot_honour_is_refused_at_open_by_name(
    millpond, table, feature, protocol, configuration, column
):
    pipe(millpond, [{"id": 1}])
    (metadata,) = actions(table, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["metadata"] = column
    metadata |= {"schemaString": json.dumps(schema), "configuration": configuration}
    writers = {"minWriterVersion": protocol}
    if isinstance(protocol, list):
        writers = {"minWriterVersion": 7, "writerFeatures": protocol}
    commit = [{"protocol": {"minReaderVersion": 1} | writers}, {"metaData": metadata}]
    (table / f"_delta_log/{1:020}.json").write_text(lines(commit))
    assert feature in millpond("pipe", "--to", "delta:table", status=2).stderr
    assert len(commits(table)) == 2


def send(process, rows):
    process.stdin.write(lines(rows).encode())
    process.stdin.flush()


def running(millpond, *flags):
    return millpond.start("pipe", "--to", "delta:table", "--timeout-ms", 1, *flags)


def finish(process, status=0):
    _, said = process.communicate(timeout=120)
    assert process.returncode == status, said.decode()
    return said.decode()


def test_rows_show_while_it_runs_and_optimize_and_vacuum_do_no_harm(millpond, table):
    process, rows = running(millpond, *setting("commit_interval", 0.01)), []
    for n in range(6):
        rows.append({"n": n if n < 4 else n + 0.5})
        send(process, rows[-1:])
        millpond.wait_until(
            lambda: commits(table) and DeltaTable(table).to_pyarrow_table().num_rows == len(rows)
        )
        DeltaTable(table).optimize.compact()
        DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)
    version = DeltaTable(table).version()
    finish(process)
    assert_rows(table, rows)
    # Neither the idle time nor the close has added a commit.
    assert DeltaTable(table).version() == version


def test_writers_that_race_lose_no_row_and_agree_on_the_columns(millpond, table):
    writers = [running(millpond, "--count", 1, *setting("commit_interval", 0.001)) for _ in range(3)]
    rows = []
    for n in range(20):
        for number, writer in enumerate(writers):
            rows.append({"v": n + 0.5 * (number == 2), f"only{number}": n})
            send(writer, rows[-1:])
    for writer in writers:
        finish(writer)
    assert_rows(table, rows)


def test_a_partition_value_that_another_writers_type_cannot_hold_is_not_committed(millpond, table):
    slow = running(millpond, "--partition-by", "p", "--to", "jsonl:copy", *setting("commit_interval", 1000))
    send(slow, [{"p": "abc", "n": 1}])
    millpond.wait_until(lambda: millpond.lines("copy"))
    pipe(millpond, [{"p": 5, "n": 2}], "--partition-by", "p")
    assert "another writer has changed the columns" in finish(slow, status=1)
    assert_rows(table, [{"p": 5, "n": 2}])


def test_partitions_follow_a_column_that_has_taken_anothers_name(millpond, table):
    rows = [{"r": "same", "new": value, "n": n} for n, value in enumerate(["eu", "us"])]
    pipe(
        millpond,
        rows,
        "--partition-by",
        "r",
        *setting("columns.drop", "r"),
        *setting("columns.rename.new", "r"),
    )
    assert_rows(table, [{"r": "eu", "n": 0}, {"r": "us", "n": 1}])


def test_a_checkpoint_keeps_the_positions_once_the_commits_before_it_are_gone(millpond, table):
    settings = {"delta.checkpointInterval": "2"}
    write_deltalake(table, pa.table({"n": [0]}), configuration=settings)
    for n in [1, 2]:
        pipe(millpond, [{"n": n}])
    assert json.loads((table / "_delta_log/_last_checkpoint").read_text())["version"] == 2
    for version in [0, 1]:
        (table / f"_delta_log/{version:020}.json").unlink()
    millpond("pipe", "in-0", "in-1", "--to", "delta:table")
    assert_rows(table, [{"n": n} for n in range(3)])


def test_a_writer_that_slept_while_the_log_was_cleaned_does_not_commit_into_the_gap(millpond, table):
    process = running(millpond, *setting("commit_interval", 0.01))
    send(process, [{"n": 0}])
    millpond.wait_until(lambda: commits(table))
    for n in [1, 2]:
        pipe(millpond, [{"n": n}])
    DeltaTable(table).create_checkpoint()
    for version in [0, 1]:
        (table / f"_delta_log/{version:020}.json").unlink()
    send(process, [{"n": 3}])
    finish(process)
    assert_rows(table, [{"n": n} for n in range(4)])


def test_a_path_with_the_tables_name_makes_a_delta_table_for_each(millpond, table):
    for name in ["a", "b"]:
        millpond("pipe", "--to", "delta:table/{table}", "--table", name, stdin=lines([{name: 1}]))
        assert_rows(table / name, [{name: 1}])
    assert "partition_by" in millpond("pipe", "--to", "delta:table/{region}", status=2).stderr


if "spark" in READERS:

    def test_a_table_that_spark_made_is_appended_to_and_widened(millpond, table):
        query = "select 1L v, timestamp'2026-03-01 10:00:00Z' t, map('k', 1) m"
        spark().sql(query).write.format("delta").save(str(table))
        pipe(millpond, [{"v": 0.5, "t": "2026-03-02T10:00:00Z"}])
        spark().sql(f"optimize delta.`{table}`")
        found = spark().sql(f"select v, unix_seconds(t), m['k'] from delta.`{table}` order by v").collect()
        assert [tuple(row) for row in found] == [(0.5, 1772445600, None), (1, 1772359200, 1)]
