"""JSON lines go in, and other readers get the same values out."""

import json
import re
import time

import duckdb
import pyarrow.parquet as pq
import pytest

CONFLICTS = [72, 102, 103, 104, 128]


def normalised(value):
    """Normalises a value as a column does: a missing key, null and an empty object all become null."""
    if isinstance(value, dict):
        fields = {key: normalised(field) for key, field in value.items()}
        return {key: field for key, field in fields.items() if field is not None} or None
    if isinstance(value, list):
        return [normalised(item) for item in value]
    return (value, "bool") if isinstance(value, bool) else value


def read_json(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def by_pyarrow(file):
    return pq.ParquetFile(file).read().to_pylist()


def by_duckdb(file):
    result = duckdb.execute("from read_parquet(?)", [str(file)])
    names = [column[0] for column in result.description]
    return [dict(zip(names, row)) for row in result.fetchall()]


def assert_holds(lake, expected):
    for read in [by_pyarrow, by_duckdb]:
        rows = [row for file in sorted(lake.rglob("*.parquet")) for row in read(file)]
        assert normalised(rows) == normalised(expected), read.__name__


def test_the_sample_becomes_parquet(millpond, root):
    sample = root / "examples/data/readings.ndjson"
    done = millpond("pipe", sample, "--to", "parquet:lake/")
    assert_holds(millpond.folder / "lake", read_json(sample))
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1 and "216" in done.stderr


def test_lines_in_conflict_are_rejected_alone(millpond, public_data):
    webhooks = public_data / "github_webhooks.ndjson"
    millpond("pipe", webhooks, "--to", "parquet:lake/", "--rejects", "bad.ndjson", "--report", "report.json")
    rows = read_json(webhooks)
    assert_holds(millpond.folder / "lake", [row for n, row in enumerate(rows, 1) if n not in CONFLICTS])
    rejected = millpond.lines("bad.ndjson")
    assert [record["line"] for record in rejected] == CONFLICTS
    for record in rejected:
        assert json.loads(record["raw"]) == rows[record["line"] - 1]
        assert re.search(r"repository\.(created|pushed)_at|workflow|package_version\.body", record["error"])
        assert "Utf8" in record["error"] and re.search("Int64|Struct", record["error"])
    report = millpond.report()
    assert (report["egress"][0]["delivered"], report["rejected"]) == (129, 5)


def test_without_rejects_the_first_conflict_stops_the_run_and_names_the_flags(millpond, public_data):
    webhooks = public_data / "github_webhooks.ndjson"
    done = millpond("pipe", webhooks, "--to", "parquet:lake/", status=1)
    assert re.search(r"\b72\b", done.stderr)
    assert f"--from {webhooks}:72 --rejects rejects.ndjson" in done.stderr
    assert_holds(millpond.folder / "lake", read_json(webhooks)[:71])


def test_with_split_every_line_arrives(millpond, public_data):
    webhooks = public_data / "github_webhooks.ndjson"
    millpond("pipe", webhooks, "--to", "parquet:lake/", "--on-conflict", "split")
    assert_holds(millpond.folder / "lake", read_json(webhooks))


@pytest.mark.parametrize("count", [7, 65536])
def test_gapminder_reads_back_equal(millpond, public_data, count):
    countries = public_data / "gapminder_countries.ndjson"
    done = millpond("pipe", countries, "--to", "parquet:lake/", "--to", "stdout", "--count", count)
    assert_holds(millpond.folder / "lake", read_json(countries))
    assert [json.loads(line) for line in done.stdout.splitlines()] == read_json(countries)


def test_flags_pin_types_name_the_table_and_choose_the_codec(millpond):
    line = '{"at": "2026-03-01T10:00:00Z", "cost": 1.25, "n": {"0": 1}}\n'
    pins = "at=timestamp[ms],cost=decimal(9,2)"
    flags = [
        "--table",
        "sales",
        "--schema",
        pins,
        "--schema",
        "n.0=int8",
        "--compression",
        "snappy",
        "--threads",
        2,
    ]
    millpond("pipe", "--to", "parquet:{table}/day={at:%F}/", *flags, stdin=line)
    (path,) = (millpond.folder / "sales/day=2026-03-01").iterdir()
    file = pq.ParquetFile(path)
    at, cost, n = (str(field.type) for field in file.schema_arrow)
    assert at.startswith("timestamp[ms") and (cost, n) == ("decimal128(9, 2)", "struct<0: int8>")
    assert file.metadata.row_group(0).column(0).compression == "SNAPPY"


def test_a_limit_is_named_and_can_be_raised(millpond):
    deep = '{"a":' * 70 + "1" + "}" * 70 + "\n"
    done = millpond("pipe", "--to", "stdout", stdin=deep, status=1)
    assert "max_depth" in done.stderr and "--set limits." in done.stderr
    assert millpond("pipe", "--to", "stdout", "--set", "limits.max_depth=80", stdin=deep).stdout == deep


def test_a_reader_may_take_longer_over_one_batch_than_the_stall_limit(millpond):
    lines = "".join(f'{{"n":{n},"text":"{"x" * 100}"}}\n' for n in range(40_000))
    flags = ["--to", "stdout", "--timeout-ms", 60_000, "--set", "batching.drain_stall_seconds=2"]
    process = millpond.start("pipe", millpond.write("in", lines), *flags)
    pieces = []
    while piece := process.stdout.read(1 << 16):
        pieces.append(piece)
        time.sleep(0.05)
    assert process.wait() == 0, process.stderr.read()
    assert b"".join(pieces) == lines.encode()
