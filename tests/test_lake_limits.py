"""Many partitions and large rows give few files, with few descriptors and bounded memory.

The host is a C program, so its allocator is glibc's. With $MILLPOND_SHAPES_TIMES set to 1 or 10, the
shapes are that many times their full size, which takes up to 150 GB of disk.
"""

import json
import os
import re

import duckdb
import hosts
import pytest
from capped import GIB, capped

TIMES = float(os.environ.get("MILLPOND_SHAPES_TIMES", "0"))


def host(millpond, sink, rows, partitions, row_bytes):
    """Runs the host with 48 descriptors, and checks its peak memory against what `check` prints."""
    config = json.dumps({"egress": [{"type": sink, "path": "lake/{partition}/", "max_file_age": "1h"}]})
    printed = millpond("check", millpond.write("pond.yaml", config)).stdout
    bound = int(re.search(r"In all: (\d+) bytes", printed)[1])
    program = hosts.build("lake_host.c", millpond.folder)
    done = capped(millpond, 4 * GIB, config, rows, partitions, row_bytes, program=program, descriptors=48)
    print(f"peak {int(done.stdout) >> 20} MiB, bound {bound >> 20} MiB")
    assert int(done.stdout) < bound
    summary = "count(*), count(distinct n), min(length(text)), max(length(text)), count(distinct filename)"
    read = {"parquet": "read_parquet", "jsonl": "read_json"}[sink]
    query = f"select {summary} from {read}('{millpond.folder}/lake/*/*', filename = true)"
    ((*whole, files),) = duckdb.connect().sql(query).fetchall()
    assert whole == [rows, rows, row_bytes, row_bytes]
    return files


@pytest.mark.parametrize("sink", ["parquet", "jsonl"])
def test_10000_interleaved_partitions_make_10000_files(millpond, sink):
    assert host(millpond, sink, int(200_000 * TIMES) or 30_000, 10_000, 8) == 10_000


@pytest.mark.parametrize(
    ("rows", "in_ci", "partitions", "row_bytes"), [(1_000_000, 60_000, 60, 10_000), (128, 32, 1, 20_000_000)]
)
def test_large_rows_stay_under_the_bound_that_check_prints(
    millpond, monkeypatch, rows, in_ci, partitions, row_bytes
):
    monkeypatch.setattr("conftest.TIMEOUT_SECONDS", 120 + 600 * TIMES)
    rows = int(rows * TIMES) or in_ci
    # A partition has one file for the roll, and one more each time that it reaches max_file_bytes.
    assert host(millpond, "parquet", rows, partitions, row_bytes) <= partitions + rows * row_bytes // (
        256 << 20
    )


def test_appending_to_many_files_takes_few_descriptors(millpond):
    millpond.write("in", "".join(f'{{"p":{n % 200},"n":{n}}}\n' for n in range(1000)))
    capped(millpond, GIB, "pipe", "in", "--to", "jsonl:logs/{p}.ndjson", descriptors=48)
    for partition in range(200):
        assert [row["n"] for row in millpond.lines(f"logs/{partition}.ndjson")] == list(
            range(partition, 1000, 200)
        )


def test_too_many_partitions_are_refused_with_what_to_change(millpond):
    millpond.write("in", "".join(f'{{"id":{n}}}\n' for n in range(50_000)))
    done = millpond("pipe", "in", "--to", "parquet:lake/{id}/", "--report", "report.json", status=1)
    assert "max_partitions (20000)" in done.stderr and "fewer values" in done.stderr
    assert millpond.report()["egress"][0]["delivered"] == len(list(millpond.folder.glob("lake/*/*")))


def test_keys_that_are_data_over_many_partitions_are_refused_and_pass_when_pinned(millpond):
    millpond.write("in", "".join(f'{{"p":{n % 50},"counts":{{"k{n}":1}}}}\n' for n in range(15_000)))
    done = millpond("pipe", "in", "--to", "parquet:lake/{p}/", status=1)
    assert "max_empty_cells (200000)" in done.stderr and "pin the object" in done.stderr
    assert sum(file.stat().st_size for file in millpond.folder.glob("lake/*/*")) < 60 << 20
    millpond("pipe", "in", "--to", "parquet:pinned/{p}/", "--schema", "counts=json")
    assert duckdb.sql(f"select count(counts) from '{millpond.folder}/pinned/*/*.parquet'").fetchall() == [
        (15_000,)
    ]
