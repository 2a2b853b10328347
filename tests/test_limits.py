"""Each limit on input, at its edge and far above it, under a cap on memory and time."""

import gzip
import json

import pyarrow.parquet as pq
import pytest
from capped import GIB, KIB, MIB, capped

BEFORE, AFTER = '{"n":1}\n', '{"n":2}\n'
CELLS = 1 << 25


def pipe(millpond, memory, *arguments, **options):
    return capped(millpond, memory, "pipe", "--threads", 2, *arguments, **options)


def assert_passes(millpond, memory, line, *flags):
    millpond.write("in", BEFORE + line + AFTER)
    written = pipe(millpond, memory, "in", "--to", "stdout", *flags).stdout
    # On a failure, pytest would take minutes to compare texts this long.
    is_same = written == BEFORE + line + AFTER
    assert is_same, written[:200]


def rejection(millpond, memory, line=None):
    """Returns the reject of the second of three lines, after checking that the other two arrived."""
    if line:
        millpond.write("in", BEFORE + line + AFTER)
    assert pipe(millpond, memory, "in", "--to", "stdout", "--rejects", "bad").stdout == BEFORE + AFTER
    (record,) = millpond.lines("bad")
    (millpond.folder / "bad").unlink()
    assert record["line"] == 2
    return record


def through_parquet(millpond, memory, line, *flags):
    pipe(millpond, memory, "--to", "parquet:out.parquet", *flags, stdin=line)
    return pq.ParquetFile(millpond.folder / "out.parquet", schema_depth_limit=1000).read().to_pylist()


def long(size):
    return '{"t":"' + "x" * (size - 8) + '"}\n'


def test_a_line_of_64_mib_passes_and_a_longer_one_needs_max_line_bytes(millpond):
    assert_passes(millpond, 768 * MIB, long(64 * MIB))
    assert "max_line_bytes (67108864)" in rejection(millpond, 448 * MIB, long(64 * MIB + 1))["error"]
    assert_passes(millpond, 768 * MIB, long(64 * MIB + 1), "--set", "limits.max_line_bytes=65MiB")


@pytest.mark.parametrize(
    ("start", "filling", "end"),
    [('{"t":"', "x", '"}\n'), ('{\n  "l": [\n', '    "' + "x" * 1016 + '",\n', "    null\n  ]\n}\n")],
    ids=["on one line", "pretty-printed"],
)
def test_a_message_larger_than_memory_is_skipped(millpond, start, filling, end):
    mebibyte = gzip.compress(filling.encode() * (MIB // len(filling)))
    members = [
        gzip.compress((BEFORE + start).encode()),
        mebibyte * 512,
        gzip.compress((end + AFTER).encode()),
    ]
    (millpond.folder / "in").write_bytes(b"".join(members))
    record = rejection(millpond, 448 * MIB)
    assert "max_line_bytes (67108864)" in record["error"]
    assert record["raw"] == (start + filling * KIB)[:KIB]


def test_a_line_of_a_trace_is_held_to_max_line_bytes(millpond):
    def replay(value, **options):
        millpond.write("trace", json.dumps({"at": 0, "kind": "event", "key": "k", "value": value}))
        return capped(millpond, 256 * MIB, "replay", "pond.yaml", "trace", **options)

    settings = "limits: {max_line_bytes: 1MiB}\nsimulation: {factor: 0, lag_monitor_interval: 0}\n"
    millpond.write("pond.yaml", settings + "egress: {type: stdout}")
    assert json.loads(replay("x" * (MIB - 60)).stdout)["value"] == "x" * (MIB - 60)
    assert "max_line_bytes" in replay("x" * 32 * MIB, status=1).stderr


def objects(levels):
    return '{"a":' * levels + "1" + "}" * levels + "\n"


def arrays(levels):
    return '{"a":' + "[" * (levels - 1) + "1" + "]" * (levels - 1) + "}\n"


@pytest.mark.parametrize("nested", [objects, arrays])
def test_64_levels_pass_and_more_need_max_depth(millpond, nested):
    assert_passes(millpond, 256 * MIB, nested(64))
    for levels in [65, 1_000_000]:
        assert "max_depth (64)" in rejection(millpond, 256 * MIB, nested(levels))["error"]
    assert_passes(millpond, 256 * MIB, nested(256), "--set", "limits.max_depth=256")


@pytest.mark.parametrize("nested", [objects, arrays])
def test_the_most_levels_reach_parquet(millpond, nested):
    assert through_parquet(millpond, 256 * MIB, nested(64)) == [json.loads(nested(64))]
    flags = ["--set", "limits.max_depth=256", "--report", "report.json"]
    pipe(millpond, 256 * MIB, "--to", "parquet:lake/", *flags, stdin=nested(256))
    assert millpond.report()["egress"][0]["delivered"] == 1


def test_a_column_pinned_to_json_is_held_to_max_depth_too(millpond):
    assert_passes(millpond, 256 * MIB, arrays(64), "--schema", "a=json")
    done = pipe(millpond, 256 * MIB, "--to", "drop", "--schema", "a=json", stdin=arrays(1_000_000), status=1)
    assert "max_depth (64)" in done.stderr


def wide(columns):
    return "{" + ",".join(f'"k{n}":{n}' for n in range(columns)) + "}\n"


def test_16384_columns_pass_and_more_need_max_columns(millpond):
    # The neighbours have one column.
    assert_passes(millpond, 256 * MIB, wide(16_383))
    for columns in [16_384, 1_000_000]:
        assert "max_columns (16384)" in rejection(millpond, 448 * MIB, wide(columns))["error"]
    assert_passes(millpond, 256 * MIB, wide(50_000), "--set", "limits.max_columns=50_001")


def test_the_most_columns_reach_parquet(millpond):
    assert through_parquet(millpond, 512 * MIB, wide(16_384)) == [json.loads(wide(16_384))]


@pytest.mark.parametrize("present", [2, 40], ids=["too few values to sample", "values that repeat"])
def test_many_sparse_columns_share_a_row_group_over_many_batches(millpond, present):
    rows = [
        {f"k{(7 * n + i * 2000 // present) % 2000}": n % 3 + 0.5 for i in range(present)}
        for n in range(20_000)
    ]
    millpond.write(
        "in",
        json.dumps({f"k{n}": 0.5 for n in range(2000)})
        + "\n"
        + "".join(json.dumps(row) + "\n" for row in rows),
    )
    pipe(millpond, GIB, "in", "--to", "parquet:lake/", "--report", "report.json")
    files = [pq.read_metadata(path) for path in millpond.folder.glob("lake/*")]
    assert sum(file.num_rows for file in files) == 20_001
    assert sum(file.num_row_groups for file in files) == 1
    assert millpond.report()["egress"][0]["batches"] > 5


def test_keys_that_are_data_stop_at_max_columns_and_pass_when_pinned(millpond):
    lines = [f'{{"by_id":{{"{n}":true}}}}\n' for n in range(100_000)]
    millpond.write("in", "".join(lines))
    done = pipe(millpond, 512 * MIB, "in", "--to", "drop", "--report", "report.json", status=1)
    assert "line 16384" in done.stderr and "max_columns (16384)" in done.stderr
    assert "`by_id` are data, pin it to `json`" in done.stderr
    assert millpond.report()["published"] == 16_383
    pinned = pipe(millpond, 256 * MIB, "in", "--to", "stdout", "--schema", "by_id=json")
    assert pinned.stdout.splitlines(keepends=True) == lines


def sparse(items):
    """One array whose items together have 1,024 columns, including the array's own."""
    return '{"a":[' + wide(1023).strip() + ",{}" * (items - 1) + "]}\n"


def test_a_message_may_fill_its_cells_and_more_need_max_line_bytes(millpond):
    assert_passes(millpond, 2 * GIB, sparse(CELLS // 1024 - 1))
    for items in [CELLS // 1024 + 1, 100 * CELLS // 1024]:
        error = rejection(millpond, 256 * MIB, sparse(items))["error"]
        assert f"{CELLS} cells" in error and "raise max_line_bytes" in error
    assert_passes(millpond, 2 * GIB, sparse(CELLS // 1024 + 1), "--set", "limits.max_line_bytes=65MiB")


def test_input_may_be_compressed_twice_and_no_more(millpond):
    def wrapped(times):
        data = BEFORE.encode()
        for _ in range(times):
            data = gzip.compress(data)
        (millpond.folder / "in").write_bytes(data)
        return "in"

    assert pipe(millpond, 256 * MIB, wrapped(2), "--to", "stdout").stdout == BEFORE
    for times in [3, 1000]:
        done = pipe(millpond, 256 * MIB, wrapped(times), "--to", "stdout", status=1)
        assert "compressed more than 2 times" in done.stderr


def test_wide_rows_in_many_partitions_stay_near_the_memory_bound_of_a_sink(millpond):
    millpond.write("in", "".join(f'{{"p":{n},' + wide(8000)[1:] for n in range(40)))
    capped(millpond, 400 * MIB, "pipe", "in", "--threads", 2, "--to", "parquet:lake/{p}/")
    assert len(list(millpond.folder.glob("lake/*/*.parquet"))) == 40
