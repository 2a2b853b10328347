"""Each limit that only a host can reach, at its edge and far above it, under a cap on memory and time."""

import json
import sys

import pytest
from capped import GIB, MIB, capped
from conftest import ROOT
from hosts import LIBRARY

LIMIT = 4


def host(millpond, memory, function, number, yaml):
    """What limits_host.py prints for one of its functions."""
    arguments = [ROOT / "tests/limits_host.py", LIBRARY, yaml, function, number]
    # Arrow's own allocator reserves more than the cap, and so may NumPy's threads on a large machine.
    env = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}
    return json.loads(capped(millpond, memory, *arguments, program=sys.executable, env=env).stdout or "null")


def attempt(millpond, memory, function, number, limits="{}"):
    """Returns the status, the message and the number of rows that arrived."""
    (millpond.folder / "out").unlink(missing_ok=True)
    yaml = f"limits: {limits}\negress: {{type: jsonl, path: out}}"
    status, message, _ = host(millpond, memory, function, number, yaml)
    return status, message, millpond.lines("out")


def accepted(*arguments):
    status, message, rows = attempt(*arguments)
    assert status == 0, message
    return rows


def refused(*arguments, rows_before=0):
    status, message, rows = attempt(*arguments)
    assert (status, len(rows)) == (LIMIT, rows_before), message
    return message


def test_a_row_of_64_mib_passes_and_a_larger_one_needs_max_row_bytes(millpond):
    def is_whole(rows, size):
        return rows == [{"t": "x" * size}]

    assert is_whole(accepted(millpond, 768 * MIB, "text_bytes", 64 * MIB - 64), 64 * MIB - 64)
    for size in [64 * MIB + 1, 512 * MIB]:
        # The cap has room for the host's own text, and for no copy of it.
        assert "max_row_bytes (67108864)" in refused(millpond, size + 48 * MIB, "text_bytes", size)
    assert is_whole(accepted(millpond, 768 * MIB, "text_bytes", 65 * MIB, "{max_row_bytes: 66MiB}"), 65 * MIB)


def test_a_struct_has_1_gib_and_no_more(millpond):
    assert accepted(millpond, 256 * MIB, "struct_bytes", GIB) == [{"k": 7}]
    for size in [GIB + 1, 1 << 60]:
        assert f"limit of {GIB} bytes" in refused(millpond, 256 * MIB, "struct_bytes", size)


def test_4096_layouts_pass_and_more_need_max_layouts(millpond):
    assert accepted(millpond, 256 * MIB, "layouts", 4096) == [{"k": n} for n in range(4096)]
    assert "max_layouts (4096)" in refused(millpond, 256 * MIB, "layouts", 1_000_000, rows_before=4096)
    assert len(accepted(millpond, 256 * MIB, "layouts", 10_000, "{max_layouts: 10_000}")) == 10_000


def test_a_layout_of_16384_fields_passes_and_a_wider_one_needs_max_columns(millpond):
    assert accepted(millpond, 256 * MIB, "columns", 16_384) == [{f"k{n}": n for n in range(16_384)}]
    for count in [16_385, 200_000]:
        assert f"{count} columns, past max_columns (16384)" in refused(millpond, 256 * MIB, "columns", count)
    assert len(accepted(millpond, 256 * MIB, "columns", 20_000, "{max_columns: 20_000}")[0]) == 20_000


def test_the_layouts_of_a_table_share_max_columns(millpond):
    function = "columns_in_layouts_of_1024"
    rows = accepted(millpond, 256 * MIB, function, 16_384)
    assert [item for row in rows for item in row.items()] == [(f"k{n}", n) for n in range(16_384)]
    assert "max_columns (16384)" in refused(millpond, 256 * MIB, function, 1_000_000, rows_before=16)


def test_a_delivery_is_held_to_max_columns(millpond):
    assert accepted(millpond, 512 * MIB, "pushed_columns", 16_384) == [{f"k{n}": 7 for n in range(16_384)}]
    assert "max_columns (16384)" in refused(millpond, 512 * MIB, "pushed_columns", 100_000)


def test_an_imported_batch_nests_64_levels_and_no_more(millpond):
    assert (
        json.dumps(accepted(millpond, 512 * MIB, "pushed_levels", 63))
        == "[" + '{"a": ' * 63 + "7" + "}" * 63 + "]"
    )
    assert "more than 64 levels" in refused(millpond, 512 * MIB, "pushed_levels", 200)


def test_an_imported_batch_has_262144_fields_and_no_more(millpond):
    (row,) = accepted(millpond, GIB, "pushed_fields", 262_143)
    assert list(row["s"].items()) == [(f"k{n}", 7) for n in range(262_142)]
    assert "more than 262144 fields" in refused(millpond, GIB, "pushed_fields", 300_000)


@pytest.mark.parametrize(
    ("function", "most", "rows", "limit"),
    [
        ("pushed_rows", 2**31 - 1, 2**31 - 1, "2147483647 rows"),
        ("pushed_items", 2**32, 1, "4294967296 items"),
        ("pushed_mebibytes", 64 * 1024, 64 * 1024, f"{64 * GIB} bytes"),
    ],
)
def test_an_imported_batch_may_be_as_large_as_stated_and_no_larger(millpond, function, most, rows, limit):
    yaml = "egress: {type: drop, batch_size: 1e9}"
    assert host(millpond, 512 * MIB, function, most, yaml) == [0, "", rows]
    for number in [most + 1, 2 * most if function == "pushed_rows" else 10 * most]:
        status, message, delivered = host(millpond, 512 * MIB, function, number, yaml)
        assert (status, delivered) == (LIMIT, 0) and limit in message


LOGGED = "durability: {path: wal/}\negress: {name: out, type: %s}"


def test_the_log_keeps_a_record_of_1_gib_through_a_crash(millpond):
    # A Parquet sink confirms nothing while its file is open.
    host(millpond, 4 * GIB, "pushed_mebibytes_before_a_crash", 1024, LOGGED % "parquet, path: lake/")
    drain = ["wal", "drain", millpond.write("pond.yaml", LOGGED % "drop"), "--report", "report.json"]
    capped(millpond, 4 * GIB, *drain)
    (egress,) = millpond.report()["egress"]
    assert (egress["replayed"], egress["delivered"]) == (1024, 1024)


@pytest.mark.parametrize("mebibytes", [1026, 60 * 1024])
def test_the_log_refuses_a_larger_record_without_a_copy(millpond, mebibytes):
    status, message, delivered = host(millpond, 512 * MIB, "pushed_mebibytes", mebibytes, LOGGED % "drop")
    assert (status, delivered) == (LIMIT, 0) and "the log's limit of 1 GiB" in message
