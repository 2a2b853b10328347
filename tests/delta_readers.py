"""Each tool's simplest call on a Delta table.

Spark and DuckDB need environments of their own, so they take part only under `scripts/test-readers`.
"""

import functools
import json
import os
import pickle
import subprocess
from decimal import Decimal

import polars as pl
from deltalake import DeltaTable
from readers import same_order

DUCKDB = """
import duckdb, duckdb_extensions, pickle, sys
duckdb_extensions.import_extension("delta")
pickle.dump(duckdb.sql(f"from delta_scan('{sys.argv[1]}')").to_arrow_table().to_pylist(), sys.stdout.buffer)
"""


def by_duckdb(table):
    python = os.environ["MILLPOND_DUCKDB_PYTHON"]
    return pickle.loads(
        subprocess.run([python, "-c", DUCKDB, table], stdout=subprocess.PIPE, check=True).stdout
    )


@functools.cache
def spark():
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.jars": os.environ["MILLPOND_DELTA_JARS"],
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.shuffle.partitions": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def by_spark(table):
    return [row.asDict(recursive=True) for row in spark().read.format("delta").load(str(table)).collect()]


READERS = {
    "deltalake": lambda table: DeltaTable(table).to_pyarrow_table().to_pylist(),
    "polars": lambda table: pl.read_delta(str(table)).to_dicts(),
}
if os.environ.get("MILLPOND_DELTA_JARS"):
    READERS |= {"spark": by_spark, "duckdb": by_duckdb}


def whole_as_int(rows):
    """Turns whole decimals into integers, which they equal but would not sort with."""
    return [
        {
            key: int(value) if isinstance(value, Decimal) and value % 1 == 0 else value
            for key, value in row.items()
        }
        for row in rows
    ]


def assert_rows(table, rows):
    for name, read in READERS.items():
        assert same_order(whole_as_int(read(table))) == same_order(rows), name


def commits(table):
    """The actions of each commit."""
    files = sorted((table / "_delta_log").glob("*.json"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def actions(table, kind):
    return [action[kind] for commit in commits(table) for action in commit if kind in action]
