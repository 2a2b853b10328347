"""Each tool's simplest call on a folder of Parquet files, and the call that joins files which differ.

Spark and ClickHouse are large, so they take part only under `scripts/test-readers`.
"""

import datetime
import functools
import json
import os

import duckdb
import fastparquet
import pandas as pd
import polars as pl
import pyarrow.parquet as pq


def by_duckdb(lake, options=""):
    return (
        duckdb.connect()
        .sql(f"from read_parquet('{lake}/**/*.parquet'{options})")
        .to_arrow_table()
        .to_pylist()
    )


def by_fastparquet(lake):
    """fastparquet flattens a struct into dotted column names, and calls a folder with no key dir0."""
    rows = []
    for flat in (
        fastparquet.ParquetFile(str(lake))
        .to_pandas()
        .drop(columns="dir0", errors="ignore")
        .to_dict("records")
    ):
        rows.append({})
        for name, value in flat.items():
            *parents, last = name.split(".")
            inner = functools.reduce(lambda row, key: row.setdefault(key, {}), parents, rows[-1])
            inner[last] = value if isinstance(value, list) or not pd.isna(value) else None
    return rows


@functools.cache
def spark():
    from pyspark.sql import SparkSession

    local = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
    }
    return SparkSession.builder.master("local[1]").config(map=local).getOrCreate()


def by_spark(lake):
    """Spark reads a folder that has no key only when it is told to."""
    has_bare_folders = any(path.is_dir() and "=" not in path.name for path in lake.iterdir())
    frame = spark().read.parquet(str(lake), recursiveFileLookup=has_bare_folders)
    return [row.asDict(recursive=True) for row in frame.collect()]


def by_clickhouse(lake):
    import chdb

    return chdb.query(f"select * from file('{lake}/**/*.parquet')", "ArrowTable").to_pylist()


PLAIN = {
    "pyarrow": lambda lake: pq.read_table(lake).to_pylist(),
    "duckdb": by_duckdb,
    "polars": lambda lake: pl.read_parquet(f"{lake}/").to_dicts(),
    "fastparquet": by_fastparquet,
}
AFTER_DRIFT = {
    "pyarrow": PLAIN["pyarrow"],
    "duckdb": lambda lake: by_duckdb(lake, ", union_by_name = true"),
    "polars": lambda lake: pl.read_parquet(f"{lake}/", use_pyarrow=True).to_dicts(),
}
if os.environ.get("MILLPOND_ALL_READERS"):
    PLAIN |= {"spark": by_spark, "clickhouse": by_clickhouse}


def plain(value):
    """A value as JSON would have it. Parquet cannot tell a null from a missing key, so both are left out."""
    if isinstance(value, dict):
        members = {key: plain(member) for key, member in value.items()}
        return {key: member for key, member in members.items() if member is not None} or None
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, datetime.datetime):
        return (value.astimezone(datetime.UTC) if value.tzinfo else value).strftime("%FT%TZ")
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def same_order(rows):
    return sorted(
        (plain(row) or {} for row in rows), key=lambda row: json.dumps(row, sort_keys=True, default=str)
    )


def outcome(read, lake, rows):
    """Returns `right`, `error`, or the wrong rows that the reader gave."""
    try:
        found = read(lake)
    # Each reader has errors of its own.
    except Exception:  # noqa: BLE001
        return "error"
    if read is by_clickhouse:
        # ClickHouse has no null list, and shows one as empty.
        found, rows = ([{k: v for k, v in row.items() if v != []} for row in side] for side in (found, rows))
    return "right" if same_order(found) == same_order(rows) else same_order(found)
