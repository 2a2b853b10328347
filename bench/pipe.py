#!/usr/bin/env python3
"""Times `millpond pipe` from JSON lines to zstd-1 Parquet, beside Polars, DuckDB and pyarrow.

Run `cargo build --release` first. The output has the form of `ratios`.

The peers run inside this process, so they pay for no start or import, and they sync nothing.
Millpond's time is that of the whole command, with its file synced.
"""

import argparse
import json
import random
import resource
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import polars
import pyarrow.json
import pyarrow.parquet

REPOSITORY = Path(__file__).resolve().parent.parent
WEBHOOKS = REPOSITORY.parent / "shared/data/github_webhooks.ndjson"
# The lines that give a column a second type.
CONFLICTS = {72, 102, 103, 104, 128}
PAIRS = 9

Convert = Callable[[Path, Path], None]


def with_polars(source: Path, target: Path) -> None:
    polars.read_ndjson(source).write_parquet(target, compression="zstd", compression_level=1)


def with_polars_streaming(source: Path, target: Path) -> None:
    polars.scan_ndjson(source).sink_parquet(target, compression="zstd", compression_level=1)


def with_duckdb(source: Path, target: Path, options: str = "") -> None:
    form = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1"
    paths = {"source": str(source), "target": str(target)}
    duckdb.execute(f"COPY (FROM read_ndjson($source{options})) TO $target ({form})", paths)


def with_duckdb_columns(source: Path, target: Path) -> None:
    """By default DuckDB leaves objects with many keys as a map of JSON texts. This makes columns."""
    with_duckdb(source, target, ", map_inference_threshold = -1, field_appearance_threshold = 0")


def with_pyarrow(source: Path, target: Path) -> None:
    table = pyarrow.json.read_json(source)
    pyarrow.parquet.write_table(table, target, compression="zstd", compression_level=1)


def write_events(path: Path) -> int:
    """Rows with the fields and the spread of values that src/event8.rs has."""
    rng, rows, ts = random.Random(8), 1_000_000, 1_760_000_000_000_000_000
    symbols = ["".join(rng.choices(string.ascii_uppercase, k=rng.randint(5, 11))) for _ in range(200)]
    letters = string.ascii_letters + string.digits
    with path.open("w") as out:
        for row in range(rows):
            ts += rng.randrange(1, 2_000_000)
            fee = rng.randrange(1, 1000) / 100 if rng.random() < 0.9 else "null"
            note = "".join(rng.choices(letters, k=rng.randint(12, 20)))
            out.write(
                f'{{"ts":{ts},"id":{row},"price":{rng.randrange(100, 100_000) / 100},"fee":{fee},'
                f'"sym":"{rng.choice(symbols)}","note":"{note}","qty":{rng.randrange(1, 1000)},'
                f'"buy":{rng.choice(("true", "false"))}}}\n'
            )
    return rows


def write_webhooks(path: Path) -> int:
    lines = WEBHOOKS.read_bytes().splitlines(keepends=True)
    kept = [line for number, line in enumerate(lines, 1) if number not in CONFLICTS]
    path.write_bytes(b"".join(kept) * 60)
    return len(kept) * 60


def same_table(_source: Path, ours: Path, peer: Path) -> bool:
    expected = pyarrow.parquet.read_table(peer)
    return bool(pyarrow.parquet.read_table(ours).cast(expected.schema).equals(expected))


def present(value: Any) -> Any:
    """Removes nulls and empty objects from `value`, because columns store them like missing fields."""
    if isinstance(value, dict):
        return {key: kept for key, member in value.items() if (kept := present(member)) is not None} or None
    return [present(item) for item in value] if isinstance(value, list) else value


def same_as_source(source: Path, ours: Path, peer: Path) -> bool:
    """DuckDB reads some text as times and some objects as JSON, so only its rows are counted."""
    batches = pyarrow.parquet.ParquetFile(ours).iter_batches(batch_size=512)
    rows = [present(row) for batch in batches for row in batch.to_pylist()]
    lines = [present(json.loads(line)) for line in source.read_bytes().splitlines()]
    return rows == lines and pyarrow.parquet.read_metadata(peer).num_rows == len(lines)


@dataclass
class Row:
    write_source: Callable[[Path], int]
    peers: dict[str, Convert]
    agree: Callable[[Path, Path, Path], bool]
    largest_size_ratio: float | None


ROWS = {
    "pipe_flat": Row(
        write_events,
        {
            "Polars": with_polars,
            "Polars, streaming": with_polars_streaming,
            "DuckDB": with_duckdb,
            "pyarrow": with_pyarrow,
        },
        same_table,
        1.1,
    ),
    "pipe_nested": Row(
        write_webhooks,
        {
            "DuckDB, to a map of JSON texts": with_duckdb,
            "DuckDB, to columns": with_duckdb_columns,
        },
        same_as_source,
        None,
    ),
}


class Times(NamedTuple):
    wall: float
    cpu: float


def cpu_seconds() -> float:
    """The processor time of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def seconds(convert: Convert, source: Path, target: Path) -> Times:
    target.unlink(missing_ok=True)
    cpu, start = cpu_seconds(), time.perf_counter()
    convert(source, target)
    return Times(time.perf_counter() - start, cpu_seconds() - cpu)


def measure(name: str, command: Path, folder: Path, as_json: bool) -> str:
    def with_millpond(source: Path, target: Path) -> None:
        run = subprocess.run(
            [command, "pipe", source, "--to", f"parquet:{target}"],
            capture_output=True,
            check=False,
        )
        if run.returncode != 0:
            sys.exit(f"{name}: {run.stderr.decode()}")

    row, source, ours, theirs = (
        ROWS[name],
        folder / "in.ndjson",
        folder / "ours.parquet",
        folder / "peer.parquet",
    )
    rows = row.write_source(source)
    # These runs also warm up.
    trials = [
        (seconds(convert, source, theirs), peer) for _ in range(3) for peer, convert in row.peers.items()
    ]
    _, fastest = min(trials)
    seconds(with_millpond, source, ours)

    sides = [(with_millpond, ours), (row.peers[fastest], theirs)]
    pairs = []
    for pair in range(PAIRS):
        order = sides if pair % 2 == 0 else sides[::-1]
        pairs.append({target: seconds(convert, source, target) for convert, target in order})

    if not row.agree(source, ours, theirs):
        sys.exit(f"{name}: Millpond's rows are not the expected ones")
    size = ours.stat().st_size / theirs.stat().st_size
    if row.largest_size_ratio and size > row.largest_size_ratio:
        sys.exit(f"{name}: Millpond's file has {size:.2f} times the size of that from {fastest}")

    our_rate, peer_rate = (
        statistics.median(rows / pair[side].wall for pair in pairs) for side in (ours, theirs)
    )
    our_cpu, peer_cpu = (
        round(statistics.median(pair[side].cpu * 1e9 / rows for pair in pairs)) for side in (ours, theirs)
    )
    ratios = (pair[theirs].wall / pair[ours].wall for pair in pairs)
    low, ratio, high = statistics.quantiles(ratios, method="inclusive")
    if as_json:
        rates = {"ours": round(our_rate), "peer": round(peer_rate), "unit": "rows/s"}
        cpu = {"our_cpu_ns": our_cpu, "peer_cpu_ns": peer_cpu}
        return json.dumps({"name": name, **rates, "ratio": round(ratio, 3), **cpu, "against": fastest})
    figures = (
        f"{our_rate / 1e6:.3f}",
        f"{peer_rate / 1e6:.3f}",
        f"{ratio:.2f}",
        f"{low:.2f}-{high:.2f}",
    )
    return table_line(
        name, *figures, str(PAIRS), f"{our_cpu}, {peer_cpu}", f"{fastest}; our file is {size:.2f} of its size"
    )


def table_line(*cells: str) -> str:
    return "{:<20} {:>14}  {:>14}  {:>6}  {:>11}  {:>5}  {:>14}  {}".format(*cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{' or '.join(ROWS)}; both by default")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each row")
    parser.add_argument("--command", type=Path, default=REPOSITORY / "target/release/millpond")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(ROWS):
        parser.error(f"no row is called {name!r}. The rows are: {', '.join(ROWS)}")
    if not arguments.command.is_file():
        parser.error(f"{arguments.command} is missing; run `cargo build --release`")

    if not arguments.json:
        print(
            table_line(
                "name",
                "ours, M rows/s",
                "peer, M rows/s",
                "ratio",
                "quartiles",
                "pairs",
                "CPU ns a row",
                "peer",
            )
        )
    for name in arguments.names or ROWS:
        if name == "pipe_nested" and not WEBHOOKS.exists():
            print(f"{name} is skipped: {WEBHOOKS} is absent", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as folder:
            print(
                measure(name, arguments.command, Path(folder), arguments.json),
                flush=True,
            )


if __name__ == "__main__":
    main()
