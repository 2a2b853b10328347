#!/usr/bin/env python3
"""Times trades.c from C structs to synced Parquet files, with default settings.

Run `cargo build --release` first. The peers write the same table, which they already have in memory,
with zstd at level 1, and they sync nothing. The fastest of them is chosen on each run.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

REPOSITORY = Path(__file__).resolve().parent.parent
VENUES = ["north-exchange", "south-exchange", "dark", "crossing-network"]

# Writes into a folder, and returns its wall seconds and its CPU seconds.
Side = Callable[[Path], tuple[float, float]]


@dataclass
class Row:
    rows: int
    symbols: int
    folders: str = ""
    logged: bool = False
    against_ourselves: bool = False
    sink: str = "parquet"


ROWS = {
    "parquet": Row(10_000_000, 500),
    "parquet_50": Row(5_000_000, 50, "symbol={symbol}/"),
    "parquet_1000": Row(10_000_000, 1000, "symbol={symbol}/"),
    "parquet_day": Row(10_000_000, 500, "day={time:%F}/", against_ourselves=True),
    "parquet_logged": Row(10_000_000, 500, logged=True, against_ourselves=True),
    "delta": Row(10_000_000, 500, against_ourselves=True, sink="delta"),
}


def trades(row: Row) -> polars.DataFrame:
    """The rows that trades.c makes."""
    powers = np.cumprod(np.full(row.rows, 6364136223846793005, np.uint64))
    x: np.ndarray = powers + np.uint64(1442695040888963407) * (np.cumsum(powers) - powers + np.uint64(1))
    number = np.arange(row.rows)

    def bits(shift: int, count: int) -> np.ndarray:
        return ((x >> np.uint64(shift)) & np.uint64((1 << count) - 1)).astype(np.int64)

    return polars.DataFrame(
        {
            "time": polars.Series(1767225600000000 + number * 37 + bits(60, 4)).cast(
                polars.Datetime("us", "UTC")
            ),
            "id": number,
            "symbol": polars.Series([f"S{n}" for n in range(row.symbols)]).gather(
                bits(32, 32) * row.symbols >> 32
            ),
            "venue": polars.Series(VENUES).gather(bits(20, 2)),
            "price": bits(24, 20) * 0.01,
            "quantity": bits(12, 10).astype(np.int32),
            "buy": bits(11, 1) == 1,
        }
    )


def millpond(host: Path, row: Row) -> Side:
    def run(folder: Path) -> tuple[float, float]:
        config: dict[str, object] = {"egress": [{"type": row.sink, "path": f"{folder}/lake/{row.folders}"}]}
        if row.logged:
            config["durability"] = {"path": str(folder / "log")}
        command = [str(host), json.dumps(config), str(row.rows), str(row.symbols)]
        wall, _, cpu = map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split())
        return wall, cpu

    return run


def peers(frame: polars.DataFrame, by_symbol: bool) -> dict[str, Side]:
    table: pa.Table = frame.to_arrow()

    def with_polars(lake: Path) -> None:
        target, by = (lake, "symbol") if by_symbol else (lake / "0.parquet", None)
        frame.write_parquet(target, compression="zstd", compression_level=1, partition_by=by)

    def with_duckdb(lake: Path) -> None:
        target, by = (lake, ", PARTITION_BY symbol") if by_symbol else (lake / "0.parquet", "")
        form = f"FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1{by}"
        duckdb.connect().register("trades", table).execute(f"COPY trades TO '{target}' ({form})")

    def with_pyarrow(lake: Path) -> None:
        if by_symbol:
            pyarrow.parquet.write_to_dataset(table, lake, ["symbol"], compression="zstd", compression_level=1)
        else:
            pyarrow.parquet.write_table(table, lake / "0.parquet", compression="zstd", compression_level=1)

    def timed(write: Callable[[Path], None]) -> Side:
        def run(folder: Path) -> tuple[float, float]:
            (folder / "lake").mkdir()
            wall, cpu = time.perf_counter(), time.process_time()
            write(folder / "lake")
            return time.perf_counter() - wall, time.process_time() - cpu

        return run

    return {"Polars": timed(with_polars), "DuckDB": timed(with_duckdb), "pyarrow": timed(with_pyarrow)}


def afresh(side: Side, folder: Path) -> tuple[float, float]:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    return side(folder)


def checked_size(folder: Path, frame: polars.DataFrame) -> int:
    read = polars.read_delta if (folder / "lake/_delta_log").exists() else polars.read_parquet
    found = read(f"{folder}/lake/").select(frame.columns).cast(frame.schema).sort("id")
    if not found.equals(frame):
        sys.exit(f"{folder.name}: the rows are not the expected ones")
    return sum(file.stat().st_size for file in (folder / "lake").rglob("*.parquet"))


def measure(name: str, host: Path, folder: Path, arguments: argparse.Namespace) -> dict[str, object]:
    row = ROWS[name]
    frame = trades(row)
    if row.against_ourselves:
        others = {"Millpond's own parquet": millpond(host, ROWS["parquet"])}
    else:
        others = {
            peer: side
            for peer, side in peers(frame, bool(row.folders)).items()
            if arguments.peer in (None, peer)
        }
    ours, theirs = folder / "ours", folder / "peer"
    # These runs also warm up.
    fastest = min(others, key=lambda peer: afresh(others[peer], theirs))
    sides = [(millpond(host, row), ours), (others[fastest], theirs)]
    afresh(*sides[0])
    pairs = [
        {target: afresh(side, target) for side, target in sides[:: (-1) ** n]} for n in range(arguments.pairs)
    ]

    def rate(side: Path) -> int:
        return round(statistics.median(row.rows / pair[side][0] for pair in pairs))

    def cpu(side: Path) -> int:
        return round(statistics.median(pair[side][1] * 1e9 / row.rows for pair in pairs))

    return {
        "name": name,
        "ours": rate(ours),
        "peer": rate(theirs),
        "unit": "rows/s",
        "ratio": round(statistics.median(pair[theirs][0] / pair[ours][0] for pair in pairs), 3),
        "our_cpu_ns": cpu(ours),
        "peer_cpu_ns": cpu(theirs),
        "size_ratio": round(checked_size(ours, frame) / checked_size(theirs, frame), 3),
        "against": fastest,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--peer", choices=["Polars", "DuckDB", "pyarrow"], help="try no other peer")
    parser.add_argument("--library", type=Path, default=REPOSITORY / "target/release/libmillpond.so")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(ROWS):
        parser.error(f"no row is called {name!r}. The rows are: {', '.join(ROWS)}")
    with tempfile.TemporaryDirectory() as temporary:
        folder, library = Path(temporary), arguments.library.resolve()
        (folder / "libmillpond.so.1").symlink_to(library)
        flags = ["-O2", f"-I{REPOSITORY}/include", f"-Wl,-rpath,{folder}", "-o", f"{folder}/trades"]
        subprocess.run(["cc", REPOSITORY / "bench/trades.c", library, *flags], check=True)
        for name in arguments.names or ROWS:
            print(json.dumps(measure(name, folder / "trades", folder, arguments)), flush=True)


if __name__ == "__main__":
    main()
