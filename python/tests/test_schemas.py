"""A table's records, its frames and the files of earlier runs must agree on its columns."""

from decimal import Decimal

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import millpond

LAKE = "egress: [{type: parquet, path: lake/}]"
LARGE = 2**60 + 1


def publish(pipeline, record):
    pipeline.publish("t", record)


def push(pipeline, record):
    pipeline.push("t", pa.Table.from_pylist([record]))


@pytest.mark.parametrize("nest", [lambda value: value, lambda value: {"b": [value]}], ids=["flat", "nested"])
@pytest.mark.parametrize("values", [(1.5, LARGE), (LARGE, 1.5)])
@pytest.mark.parametrize("is_new_run", [False, True])
@pytest.mark.parametrize("second", [publish, push])
@pytest.mark.parametrize("first", [publish, push])
def test_a_widening_that_would_change_a_value_raises_at_its_own_call(first, second, is_new_run, values, nest):
    kept, refused = ({"a": nest(value)} for value in values)
    pipeline = millpond.Pipeline.from_yaml(LAKE)
    first(pipeline, kept)
    if is_new_run:
        pipeline.close()
        pipeline = millpond.Pipeline.from_yaml(LAKE)
    with pipeline:
        with pytest.raises(millpond.ConflictError, match="exactly"):
            second(pipeline, refused)
        second(pipeline, kept)
    assert pq.read_table("lake").to_pylist() == [kept, kept]


def test_a_large_integer_is_refused_once_a_frame_has_widened_its_column(lake):
    publish(lake, {"a": 1})
    push(lake, {"a": 1.5})
    with pytest.raises(millpond.ConflictError, match="exactly"):
        publish(lake, {"a": LARGE})
    publish(lake, {"a": 2})
    lake.close()
    assert pq.read_table("lake")["a"].to_pylist() == [1, 1.5, 2]


@pytest.mark.parametrize(
    "make", [pd.DataFrame, pl.DataFrame, lambda rows: duckdb.from_arrow(pa.Table.from_pylist(rows))]
)
def test_a_frames_decimals_take_the_type_of_their_column(lake, make):
    record = {"cost": Decimal("1.5"), "legs": [{"fee": Decimal("-0.25")}, {"fee": None}]}
    lake.publish("t", record)
    lake.push("t", make([record]))
    lake.close()
    assert pq.read_table("lake").to_pylist() == [record, record]


@pytest.mark.parametrize("text", ["1.25", "100.5"])
def test_a_frames_decimal_that_its_column_cannot_hold_is_refused(lake, text):
    push(lake, {"cost": Decimal("1.5")})
    with pytest.raises(millpond.ConflictError, match=r'"cost" is Decimal128\(2, 1\) so far'):
        push(lake, {"cost": Decimal(text)})


@pytest.mark.parametrize(
    ("index", "columns"),
    [
        (None, ["a"]),
        (pd.Index([5, 6, 8, 9], name="id"), ["a", "id"]),
        (pd.date_range("2026-01-01", periods=4), ["a", "__index_level_0__"]),
    ],
)
def test_the_row_numbers_of_a_filtered_pandas_frame_are_no_column(lake, index, columns):
    lake.push("t", pd.DataFrame({"a": [1, 2, 3, 4]}, index=index).iloc[[0, 1, 3]])
    lake.close()
    table = pq.read_table("lake")
    assert (table.column_names, table["a"].to_pylist()) == (columns, [1, 2, 4])
