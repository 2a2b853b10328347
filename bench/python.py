#!/usr/bin/env python3
"""Times the Python package: dicts to Parquet, and a whole desflow simulation to Parquet.

    cargo build --release -p millpond-python
    PYTHONPATH=$(scripts/link-python) python3 bench/python.py

Millpond has its default settings, and its files are synced. The peers sync nothing. `python_publish` compares
wall time. The two rows of desflow compare CPU time, since its teardown sleeps for over half a second.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from desflow import DynamicRealtimeEnvironment, ParquetStorageEgress, SimulationContext

import millpond
import millpond.desflow

# Writes Parquet files into a folder.
Side = Callable[[Path], None]
PEER_BATCH_ROWS = 65_536


@dataclass
class Row:
    ours: Side
    peer: Side
    against: str
    # The columns that put the rows of a folder in one order.
    order: list[str]
    by_cpu: bool = False


def events(count: int) -> list[dict[str, Any]]:
    """Eight fields like those of `event8`, of which `fee` is null in one row of ten."""
    draw, symbols = random.Random(8), [f"SYM{n * 7919}" for n in range(200)]
    return [
        {
            "ts": 1_767_225_600_000_000_000 + n * 37_000 + draw.randrange(1000),
            "id": n,
            "price": draw.randrange(100_000) / 100,
            "fee": None if draw.randrange(10) == 0 else draw.randrange(500) / 100,
            "sym": draw.choice(symbols),
            "note": f"order-{draw.randrange(10**6, 10**14)}",
            "qty": draw.randrange(1, 1000),
            "buy": draw.random() < 0.5,
        }
        for n in range(count)
    ]


def python_publish(scale: float) -> Row:
    records = events(round(1_000_000 * scale))
    schema = pa.Table.from_pylist(records[:100]).schema

    def ours(folder: Path) -> None:
        with millpond.Builder().add_egress(millpond.Egress("parquet", path=f"{folder}/")).open() as pipeline:
            for record in records:
                pipeline.publish("events", record)

    def peer(folder: Path) -> None:
        with pq.ParquetWriter(
            folder / "0.parquet", schema, compression="zstd", compression_level=1
        ) as writer:
            held = []
            for record in records:
                held.append(record)
                if len(held) == PEER_BATCH_ROWS:
                    writer.write_table(pa.Table.from_pylist(held, schema))
                    held = []
            writer.write_table(pa.Table.from_pylist(held, schema))

    return Row(ours, peer, "a list, Table.from_pylist and ParquetWriter", ["id"])


def parcel(order: int) -> dict[str, Any]:
    return {"status": "packed", "order": order, "weight": order % 97 / 4, "express": order % 5 == 0}


def queueing(app: SimulationContext) -> None:
    """A desflow task in which orders queue for packers. Each order makes three events."""
    app.add_resource("packers", current_cap=12, max_cap=12)
    app.add_service("packing", dist="exponential", rate=1.0)

    @app.task(service_id="packing", resource_id="packers")
    def pack(order: int) -> dict[str, Any]:
        return parcel(order)

    @app.arrival_loop("orders")
    def arrive(context: SimulationContext) -> Iterator[Any]:
        for order in range(sys.maxsize):
            entity = yield context.wait_for_arrival("orders")
            context.spawn(pack(order, entity=entity))


def arriving(app: SimulationContext) -> None:
    """Each order is one event as it arrives, so the model itself costs much less."""

    @app.arrival_loop("orders")
    def arrive(context: SimulationContext) -> Generator[Any, Any, None]:
        for order in range(sys.maxsize):
            entity = yield context.wait_for_arrival("orders")
            context.env.publish_event(entity.key, parcel(order), "arrive", order)


def simulation(model: Callable[[SimulationContext], None], seconds: float) -> Row:
    """The model on both engines, with desflow's default settings and ten orders a second."""

    def on(environment: type[DynamicRealtimeEnvironment]) -> Side:
        def run(folder: Path) -> None:
            start = datetime(2026, 1, 1, tzinfo=UTC)
            app = SimulationContext(
                "Shop", 0.0, random_seed=7, logical_start_time=start, environment=environment
            )
            app.add_arrival("orders", dist="exponential", rate=10.0)
            model(app.add_egress(ParquetStorageEgress(f"{folder}/events.parquet")))
            app.run(until=seconds)

        return run

    ours, peer = on(millpond.desflow.Environment), on(DynamicRealtimeEnvironment)
    return Row(ours, peer, "desflow with its own Parquet provider", ["instance", "status"], by_cpu=True)


ROWS: dict[str, Callable[[float], Row]] = {
    "python_publish": python_publish,
    "desflow": lambda scale: simulation(queueing, 3000 * scale),
    "desflow_arrivals": lambda scale: simulation(arriving, 9000 * scale),
}


def timed(side: Side, folder: Path) -> tuple[float, float]:
    """Wall seconds, and the CPU seconds of all threads."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    wall, cpu = time.perf_counter(), time.process_time()
    side(folder)
    return time.perf_counter() - wall, time.process_time() - cpu


def read(folder: Path, order: list[str]) -> pa.Table:
    files = [pq.read_table(file) for file in folder.glob("*.parquet")]
    table = pa.concat_tables(files, promote_options="default").sort_by(
        [(name, "ascending") for name in order]
    )
    return table.select(sorted(table.column_names))


def measure(name: str, folder: Path, arguments: argparse.Namespace) -> dict[str, object]:
    row = ROWS[name](arguments.scale)
    ours, theirs = folder / "ours", folder / "peer"
    sides = [(row.ours, ours), (row.peer, theirs)]
    # The first pair warms up.
    _, *pairs = [
        {target: timed(side, target) for side, target in sides[:: (-1) ** n]}
        for n in range(arguments.pairs + 1)
    ]
    found, expected = read(ours, row.order), read(theirs, row.order)
    if not len(found) or not found.cast(expected.schema).equals(expected):
        sys.exit(f"{name}: the two sides have not written the same rows")

    def median(side: Path, clock: int) -> float:
        return statistics.median(pair[side][clock] for pair in pairs)

    def ratio(clock: int) -> float:
        return round(statistics.median(pair[theirs][clock] / pair[ours][clock] for pair in pairs), 3)

    def size(side: Path) -> int:
        return sum(file.stat().st_size for file in side.iterdir())

    return {
        "name": name,
        "ours": round(len(found) / median(ours, row.by_cpu)),
        "peer": round(len(found) / median(theirs, row.by_cpu)),
        "unit": "rows/CPU s" if row.by_cpu else "rows/s",
        "ratio": ratio(row.by_cpu),
        "wall_ratio": ratio(0),
        "cpu_ratio": ratio(1),
        "our_cpu_ns": round(median(ours, 1) * 1e9 / len(found)),
        "peer_cpu_ns": round(median(theirs, 1) * 1e9 / len(found)),
        "size_ratio": round(size(ours) / size(theirs), 3),
        "against": row.against,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(ROWS):
        parser.error(f"no row is called {name!r}. The rows are: {', '.join(ROWS)}")
    with tempfile.TemporaryDirectory() as temporary:
        for name in arguments.names or ROWS:
            print(json.dumps(measure(name, Path(temporary), arguments)), flush=True)


if __name__ == "__main__":
    main()
