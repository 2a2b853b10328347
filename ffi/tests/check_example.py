"""Runs an example in a folder of its own, and has DuckDB read what it wrote.

check_example.py trades ROWS COMMAND...
check_example.py readings COMMAND...
"""

import json
import os
import subprocess
import sys
import tempfile

import duckdb


def run(command: list[str]) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


def expect(query: str, expected: list[tuple[object, ...]]) -> None:
    actual = duckdb.sql(query).fetchall()
    assert actual == expected, f"{query}\ngave {actual}, not {expected}"


def trades(rows: str, *command: str) -> None:
    """ROWS must be a multiple of 4,000."""
    total = int(rows)
    report = json.loads(run([*command, rows]))
    assert (report["published"], report["unrouted"]) == (total, 0), report
    for egress, count in zip(report["egress"], [total, total // 100], strict=True):
        assert egress["accepted"] == egress["delivered"] == count, report

    # Each thread's nth row in the files must equal its nth trade.
    expect(
        """select thread, count(*), bool_and(
               sequence = n and quantity = n % 1000 and price = 100 + n % 64 / 4
               and symbol = ['ALDER', 'BIRCH', 'CEDAR', 'ELM', 'HAZEL'][n % 5 + 1]
               and fee is not distinct from if(n % 3 = 0, 0.25, null))
           from (select *, row_number() over (partition by thread order by filename, file_row_number) - 1 as n
                 from read_parquet('lake/trades/*.parquet', filename = true, file_row_number = true))
           group by thread order by thread""",
        [(thread, total // 4, True) for thread in range(4)],
    )
    large: list[list[int]] = [[], [], [], []]
    with open("large.ndjson") as lines:
        for trade in map(json.loads, lines):
            large[trade["thread"]].append(trade["sequence"])
    assert large == [[n for n in range(total // 4) if n % 1000 >= 990]] * 4


def readings(*command: str) -> None:
    alarms = [json.loads(line)["celsius"] for line in run(list(command)).splitlines()]
    assert len(alarms) == 400 and min(alarms) > 39.9, alarms
    expect(
        """select sensor, count(distinct time), count(battery), count_if(celsius > 39.9)::int
           from 'lake/*/*.parquet' group by sensor order by sensor""",
        [("kiln", 43200, 0, 200), ("wheel", 43200, 1440, 200)],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        (trades if sys.argv[1] == "trades" else readings)(*sys.argv[2:])
