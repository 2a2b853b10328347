"""Frames that are pushed, and the Arrow that a sink gets."""

from datetime import date, datetime, timezone
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import millpond

COLUMNS = {"symbol": ["ELM", None, "OAK"], "price": [12.5, 3.0, 7.25]}
ROWS = pa.table(COLUMNS).to_pylist()


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        pa.record_batch,
        lambda columns: pa.record_batch(columns).to_struct_array(),
        lambda columns: pa.table(columns).to_reader(max_chunksize=1),
        pl.DataFrame,
        pd.DataFrame,
        lambda columns: duckdb.from_arrow(pa.table(columns)),
    ],
)
def test_the_frames_of_each_library_share_a_table_with_records(lake, make):
    lake.publish("trades", {"symbol": "ASH", "price": 1})
    assert lake.push("trades", make(COLUMNS)) == 3
    lake.close()
    assert pq.read_table("lake").to_pylist() == [{"symbol": "ASH", "price": 1.0}, *ROWS]


def test_frames_records_and_the_folder_of_an_earlier_run_are_checked_against_each_other(lake):
    lake.publish("t", {"at": {"x": 1}})
    with pytest.raises(millpond.ConflictError, match='"at.x"'):
        lake.push("t", pl.DataFrame({"early": [1], "at": [{"x": "text"}]}))
    lake.push("t", pl.DataFrame({"early": ["text"]}))
    with pytest.raises(millpond.ConflictError, match='"early"'):
        lake.publish("t", {"early": 1})
    lake.close()
    with millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/}]") as later:
        with pytest.raises(millpond.ConflictError, match='"early"'):
            later.publish("t", {"early": 1})
        later.publish("t", {"early": "again"})
    assert pq.read_table("lake")["early"].to_pylist() == [None, "text", "again"]
    with millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/, on_conflict: split}]") as later:
        later.publish("t", {"early": 1})


def test_a_frame_may_be_changed_once_it_is_pushed(sink):
    numbers = np.arange(3)
    with millpond.Builder().add_egress(sink, flush_interval="off").open() as pipeline:
        pipeline.push("t", pa.table({"n": numbers}))
        numbers[:] = -1
    assert sink.records() == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_stream_that_fails_says_why_and_how_many_rows_came(lake):
    def batches():
        yield pa.record_batch(COLUMNS)
        raise OSError("the disk is gone")

    with pytest.raises(millpond.Error, match="the disk is gone") as raised:
        lake.push("t", pa.RecordBatchReader.from_batches(pa.table(COLUMNS).schema, batches()))
    assert raised.value.accepted == 3 == lake.close().egress[0].delivered


@pytest.mark.parametrize("wrong", [ROWS, pa.array([1]), pl.Series([1])])
def test_what_is_not_a_frame_is_refused(lake, wrong):
    with pytest.raises(millpond.InvalidError):
        lake.push("t", wrong)


def test_a_predicate_sees_each_row_of_a_frame_once_as_python_values(sink):
    time = datetime(2026, 1, 1, tzinfo=timezone.utc)
    rows = [
        {"n": n, "time": time, "day": date(2026, 1, 2), "cost": Decimal("1.50"), "at": {"tags": ["a", None]}}
        for n in range(4)
    ]
    frame = pl.DataFrame(rows).with_columns(kind=pl.lit("x", pl.Categorical))
    seen = []
    with millpond.Builder().add_egress(sink, when=lambda r: seen.append(r) or r["n"] % 2).open() as pipeline:
        pipeline.push("t", frame)
    assert seen == [row | {"kind": "x"} for row in rows]
    assert sink.records() == seen[1::2]


def test_each_library_reads_a_sinks_batch_after_the_pipeline_has_closed(sink):
    with millpond.Builder().add_egress(sink).open() as pipeline:
        pipeline.publish_many("trades", ROWS)
    ((table, batch),) = sink.flushes[0].tables.items()
    assert (table, len(batch), sink.closes) == ("trades", 3, 1)
    assert pa.table(batch).to_pylist() == pl.DataFrame(batch).to_dicts() == ROWS
    assert duckdb.sql("select sum(price) from batch").fetchall() == [(22.75,)]


def test_the_package_imports_no_other(run):
    output, _ = run("""
        import sys
        with millpond.Pipeline.from_yaml("egress: [{type: drop}]") as pipeline:
            pipeline.publish("t", {"items": (1, 2)})
        print({"numpy", "pandas", "polars", "pyarrow", "duckdb", "simpy", "desflow"} & set(sys.modules))
    """)
    assert output == "set()\n"
