"""Runs an example of nested structs to its end, then kills it and runs it again. DuckDB reads both lakes.

check_nested_example.py robot|order_book|devices PROGRAM
"""

import glob
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from uuid import UUID

import duckdb

Row = dict[str, object]
START = 1767225600000000
VECTOR = "STRUCT(x DOUBLE, y DOUBLE, z DOUBLE)"
LEVELS = "STRUCT(price DECIMAL(18,4), quantity UINTEGER, orders USMALLINT)[]"


def robot(tick: int) -> Row:
    pose = [[float(i == j) for j in range(4)] for i in range(4)]
    pose[0][3] = tick % 1000 / 8
    fingers = [
        {"surface": "left pad", "force": {"x": 0.0, "y": 4.0, "z": 0.0}},
        {"surface": "right pad", "force": {"x": 0.0, "y": -4.0, "z": 0.5}},
    ]
    return {
        "mode": ["idle", "moving", "gripping"][tick % 3],
        "pose": pose,
        "joints": [{"angle": float(tick % 360 + i), "torque": i / 2} for i in range(6)],
        "velocity": {"x": 0.125, "y": 0.0, "z": 0.0},
        "target": {"x": 1.5, "y": -2.0, "z": 0.25} if tick % 3 == 1 else None,
        "contacts": fingers[: tick % 2 + 1] if tick % 3 == 2 else [],
        "serviced": date(2025, 12, 18),
    }


def order_book(tick: int) -> Row:
    middle, step = Decimal("100.2500") + tick % 100 * Decimal("0.0001"), Decimal("0.0025")
    return {
        "session": UUID("6ba7b810-9dad-41d1-80b4-00c04fd430c8"),
        "symbol": ["BIRCH", "ELM"][tick % 2],
        "phase": ["auction", "open", "halted"][tick % 3],
        "bids": [{"price": middle - n * step, "quantity": 100 * n, "orders": n} for n in range(1, 11)],
        "asks": [{"price": middle + n * step, "quantity": 150 * n, "orders": n} for n in range(1, 11)],
        "last": middle if tick % 3 == 1 else None,
        "spread": 2 * step,
    }


def devices(tick: int) -> Row:
    return {
        "device": UUID(f"d0000000-0000-4000-8000-{tick % 200:012x}"),
        "health": ["good", "degraded", "failed"][tick % 3],
        "samples": [tick / 4, 21.5, math.nan][: tick % 4],
        "axes": [0.0, 0.5, float(tick % 10)],
        "gauges": {"celsius": float(tick % 40), "volts": 3.25},
        "position": None if tick % 2 else {"latitude": 60.39, "longitude": 5.32},
        "alarms": [{"code": "überhitzt", "level": tick % 3}] if tick % 3 else [],
        "kwh": tick * Decimal("0.007"),
        "installed": date(2025, 6, 30),
        "uptime": tick,
    }


# Each example's rows, and the types of its columns after the time.
EXAMPLES: dict[str, tuple[Callable[[int], Row], list[str]]] = {
    "robot": (
        robot,
        [
            "VARCHAR",
            "FLOAT[][]",
            "STRUCT(angle FLOAT, torque FLOAT)[]",
            VECTOR,
            VECTOR,
            f"STRUCT(surface VARCHAR, force {VECTOR})[]",
            "DATE",
        ],
    ),
    "order_book": (
        order_book,
        ["UUID", "VARCHAR", "VARCHAR", LEVELS, LEVELS, "DECIMAL(18,4)", "DECIMAL(18,4)"],
    ),
    "devices": (
        devices,
        [
            "UUID",
            "VARCHAR",
            "DOUBLE[]",
            "FLOAT[]",
            "MAP(VARCHAR, DOUBLE)",
            "STRUCT(latitude DOUBLE, longitude DOUBLE)",
            "STRUCT(code VARCHAR, level UTINYINT)[]",
            "DECIMAL(12,3)",
            "DATE",
            "BIGINT",
        ],
    ),
}


def read_lake(name: str) -> int:
    """Checks that the lake holds the first rows of the example, once each, and says how many."""
    row_at, types = EXAMPLES[name]
    lake = duckdb.read_parquet("lake/*/*.parquet")
    found = [str(kind).replace('"', "") for kind in lake.types]
    assert found == ["TIMESTAMP WITH TIME ZONE", *types], found
    rows = lake.order("time").select("* replace (epoch_us(time) as time)").fetchall()
    for tick, values in enumerate(rows):
        row, expected = (
            dict(zip(lake.columns, values, strict=True)),
            {"time": START + tick * 1000, **row_at(tick)},
        )
        # As text, a NaN equals itself and a decimal shows its scale.
        assert repr(row) == repr(expected), f"row {tick} is\n{row}, not\n{expected}"
    return len(rows)


def check(name: str, program: str) -> None:
    os.mkdir("whole")
    os.chdir("whole")
    subprocess.run([program, "900"], stdout=subprocess.DEVNULL, check=True, timeout=120)
    assert read_lake(name) == 900

    os.chdir("..")
    with subprocess.Popen([program, "1000000000"], stderr=subprocess.PIPE, text=True) as host:
        assert host.stderr
        progress = host.stderr.readline()
        host.kill()
    assert progress == "1000 published\n", progress
    assert not glob.glob("lake/*/*.parquet"), "the rows must come from the log"
    subprocess.run([program, "0"], stdout=subprocess.DEVNULL, check=True, timeout=120)
    assert read_lake(name) >= 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check(*sys.argv[1:])
