"""Names, types and times as a user of the command meets them."""

import json

import duckdb
import fastparquet
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def lines(rows):
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)


def run_stream(millpond, when, rows, status):
    millpond.write("in", lines(rows))
    stream = {
        "input": {"type": "file", "path": "in"},
        "pipeline": {"processors": [{"type": "json_to_arrow"}]},
        "output": {"type": "stdout", "when": when},
    }
    return millpond("run", millpond.write("c.yaml", json.dumps({"streams": [stream]})), status=status)


@pytest.mark.parametrize(
    ("when", "name", "near"), [("lat > 0", "lat", "Lat"), ("histroy", "histroy", "history")]
)
def test_a_misspelt_field_in_a_predicate_fails_the_run(millpond, when, name, near):
    said = run_stream(millpond, when, [{"Lat": 1}], status=1).stderr
    assert f"`{name}`, which no record had; did you mean `{near}`?" in said


@pytest.mark.parametrize(
    ("when", "value", "kinds"),
    [
        ('status == "200"', 200, "with text, which is never true, since the records have it as a number"),
        (
            "status in (200, 404)",
            "200",
            "with a number, which is never true, since the records have it as text",
        ),
        ("status", 1, "with a boolean"),
    ],
)
def test_a_predicate_that_compares_two_kinds_fails_the_run(millpond, when, value, kinds):
    said = run_stream(millpond, when, [{"status": None}, {"status": value}], status=1).stderr
    assert f"compares the field `status` {kinds}" in said


def test_a_predicate_may_allow_for_two_kinds_or_for_a_field_that_is_always_null(millpond):
    done = run_stream(
        millpond, 'status in ("200", 200) or note == "x"', [{"status": 200, "note": None}], status=0
    )
    assert "warning" not in done.stderr and done.stdout


def test_a_timestamp_pin_takes_the_microseconds_that_journald_writes_as_text(millpond):
    flags = ["--schema", "__REALTIME_TIMESTAMP=timestamp[us]", "--to", "parquet:lake/"]
    millpond("pipe", *flags, stdin=lines([{"__REALTIME_TIMESTAMP": "1772360100123456"}]))
    (time,) = pq.read_table(millpond.folder / "lake")["__REALTIME_TIMESTAMP"].to_pylist()
    assert time.isoformat() == "2026-03-01T10:15:00.123456+00:00"


def test_a_field_that_is_only_rare_gets_one_warning(millpond):
    done = run_stream(millpond, "alarm is null", [{"n": n} for n in range(3000)], status=0)
    assert done.stderr.count("`alarm`") == 1 and len(done.stdout.splitlines()) == 3000


@pytest.mark.parametrize(
    "flags",
    [
        ["--to", "parquet:lake/day={time:%F}/"],
        ["--to", "parquet:lake/", "--schema", "time=timestamp"],
        ["--to", "parquet:lake/day={time:%F}/", "--schema", "time=timestamp"],
    ],
    ids=["template", "pin", "both"],
)
def test_a_misspelt_field_in_a_template_or_a_pin_fails_the_run_and_loses_no_row(millpond, flags):
    said = millpond("pipe", *flags, stdin=lines([{"timestamp": "2026-03-01T10:15:00Z"}]), status=1).stderr
    assert "`time`, which no record had; did you mean `timestamp`?" in said
    assert sum(pq.read_metadata(file).num_rows for file in millpond.folder.rglob("*.parquet")) == 1


@pytest.mark.parametrize(
    ("pins", "rows", "warnings"),
    [
        ('"time"=timestamp', [{"timestamp": 1}], 1),
        ("time=timestamp,timestamp=timestamp", [{"timestamp": 1}], 1),
        ("time=timestamp", [{"timestamp": 1}, {"time": None}], 0),
        ("time=timestamp", [], 0),
        (",".join(f"rare{n}=bool" for n in range(50)), [{"n": 1}], 11),
    ],
    ids=["quoted", "both pinned", "came as null", "no input", "many"],
)
def test_a_pin_that_is_not_misspelt_never_fails_the_run(millpond, pins, rows, warnings):
    said = millpond("pipe", "--to", "drop", "--schema", pins, stdin=lines(rows)).stderr
    assert said.count("warning") == warnings


@pytest.mark.parametrize("threads", [1, 4])
def test_an_odd_first_line_stops_the_run_and_the_pin_that_it_names_mends_it(millpond, threads):
    millpond.write("in", lines([{"v": "n/a"}, *({"v": n} for n in range(9999))]))
    flags = ["in", "--to", "stdout", "--threads", threads]
    said = millpond("pipe", *flags, "--rejects", "bad", status=1).stderr
    assert "Utf8 from in, line 1;" in said and "Pin it to `int64`" in said
    assert [record["line"] for record in millpond.lines("bad")] == list(range(2, 1001))
    done = millpond("pipe", *flags, "--rejects", "odd", "--schema", "v=int64")
    assert done.stdout == lines({"v": n} for n in range(9999)) and len(millpond.lines("odd")) == 1


def test_a_message_with_16382_keys_leaves_room_for_those_that_follow(millpond):
    rows = [{f"k{n}": n for n in range(16_382)}, *({"a": n, "b": 1, "c": 2} for n in range(2000))]
    done = millpond("pipe", "--to", "stdout", "--rejects", "bad", stdin=lines(rows))
    assert [json.loads(line) for line in done.stdout.splitlines()] == rows
    assert done.stderr.count("warning") == 1 and "line 1 alone brought 16382 columns" in done.stderr


@pytest.mark.parametrize(("digits", "unit"), [("123456", "us"), ("123456789", "ns")])
def test_a_pinned_timestamp_has_the_coarser_unit_unless_that_loses_digits(millpond, digits, unit):
    times = ["2026-03-01T10:15:00Z", f"2026-03-01T10:15:00.{digits}Z"]
    flags = ["--schema", "t=timestamp", "--to", "parquet:lake/"]
    millpond("pipe", *flags, stdin=lines({"t": time} for time in times))
    column = pq.read_table(millpond.folder / "lake")["t"]
    assert column.equals(pa.chunked_array([times]).cast(pa.timestamp(unit, "UTC")))


def test_a_simulation_writes_microseconds_and_keeps_its_offset_in_json(millpond):
    config = """
    simulation: {logical_start_time: "2026-01-01T00:00:00Z", lag_monitor_interval: off, factor: 0}
    egress: [{type: stdout}, {type: parquet, path: lake/}]
    """
    millpond.write("trace", lines([{"at": 1.2345678, "kind": "event", "key": "k", "value": 1}]))
    written = millpond("replay", millpond.write("c.yaml", config), "trace").stdout
    assert json.loads(written)["timestamp"] == "2026-01-01T00:00:01.234+00:00"
    table = pq.read_table(millpond.folder / "lake")
    assert table["timestamp"].type == pa.timestamp("us", "UTC")
    assert (table["timestamp"][0].value % 10**7, table["sim_ts"][0].as_py()) == (1_234_567, 1.2345678)


def test_keys_that_hold_dots_work_in_a_template_and_a_pin(millpond):
    flags = ["--schema", "id.resp_p=uint16", "--to", "parquet:lake/{id.orig_h}/"]
    said = millpond("pipe", *flags, stdin=lines([{"id.orig_h": "10.0.0.1", "id.resp_p": 443}])).stderr
    table = pq.read_table(millpond.folder / "lake/10.0.0.1")
    assert table.to_pylist() == [{"id.orig_h": "10.0.0.1", "id.resp_p": 443}] and "warning" not in said
    assert table["id.resp_p"].type == pa.uint16()


PLAIN = ["", " ", "São Paulo, SP", ".", "..", "_a", "a+b@c", "Côte d'Ivoire", "हिन्दी", "😀"]
ESCAPED = ["a/b", "a=b", "50%", "a%2Fb", "a:b", "*", "NULL", "null", None]


@pytest.mark.parametrize("reader", ["pyarrow", "duckdb", "polars", "fastparquet"])
def test_a_partition_s_value_reads_back_from_its_folder(millpond, reader):
    # fastparquet decodes no escape, and has no null.
    values = PLAIN if reader == "fastparquet" else PLAIN + ESCAPED
    rows = lines({"n": n, "value": value} for n, value in enumerate(values))
    millpond("pipe", "--to", "parquet:lake/folder={value}/", stdin=rows)
    lake = str(millpond.folder / "lake")
    read = {
        "pyarrow": lambda: pq.read_table(lake).to_pylist(),
        "duckdb": lambda: duckdb.sql(f"from '{lake}/**/*.parquet'").pl().to_dicts(),
        "polars": lambda: pl.read_parquet(lake).to_dicts(),
        "fastparquet": lambda: fastparquet.ParquetFile(lake).to_pandas(["n", "folder"]).to_dict("records"),
    }
    assert {row["n"]: row["folder"] for row in read[reader]()} == dict(enumerate(values))
