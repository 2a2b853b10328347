"""Reads the Parquet sink's files with pyarrow and DuckDB. Exits with 77 if either is missing."""

import sys
from pathlib import Path

try:
    import duckdb
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    sys.exit(77)


def plain(column):
    """The values, in a form that does not depend on units or encodings."""
    if pa.types.is_temporal(column.type):
        return column.view(pa.int64() if column.type.bit_width == 64 else pa.int32()).to_pylist()
    return column.to_pylist()


def streams(folder):
    checked = 0
    for stream in sorted(folder.glob("*.arrows")):
        # pyarrow has no type for Parquet's intervals, and no Python value for Arrow's.
        if stream.stem == "interval":
            continue
        source = pa.ipc.open_stream(stream).read_all()
        (file,) = stream.with_suffix("").glob("*.parquet")
        read = pq.read_table(file)
        # A column of the type Null is left out, unless there is no other.
        typed = [field.name for field in source.schema if field.type != pa.null()]
        assert read.column_names == (typed or source.column_names), stream
        for name in read.column_names:
            ours, theirs = read[name].combine_chunks(), source[name].combine_chunks()
            if pa.types.is_temporal(theirs.type):
                theirs = theirs.cast(ours.type)
            assert plain(ours) == plain(theirs), (stream, name)
        query = duckdb.execute("SELECT * FROM read_parquet(?)", [str(file)])
        seen = query.to_arrow_table()
        assert seen.num_rows == source.num_rows, stream
        if stream.stem.startswith(("codec", "primitive", "binary", "nested", "recursive", "dictionary")):
            assert seen.to_pylist() == source.to_pylist(), stream
        checked += 1
    assert checked >= 5


def simulation(folder):
    def query(columns, table, rest):
        files = str(folder / table / "*.parquet")
        return duckdb.execute(
            f"SELECT {columns} FROM read_parquet(?, union_by_name = true) {rest}",
            [files],
        ).fetchall()

    averages = query(
        "path_id, avg(coalesce(value_number, value_integer))",
        "telemetry",
        "GROUP BY path_id",
    )
    assert averages == [("load", 1.25)], averages
    events = query(
        "coalesce(value.status, value_json->>'status'), value.qty, value.note.by",
        "events",
        "ORDER BY key",
    )
    assert events == [
        (None, None, None),
        ("queued", 1, None),
        ("done", 1.5, "x"),
        ("lost", None, None),
    ], events


{"streams": streams, "simulation": simulation}[sys.argv[1]](Path(sys.argv[2]))
