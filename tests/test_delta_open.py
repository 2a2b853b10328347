"""How much of a Delta table's log a run reads when it starts."""

import ctypes
import os
import struct
from contextlib import contextmanager

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

IN_CLOSE_NOWRITE, IN_OPEN = 0x10, 0x20
EVENT = struct.Struct("iIII")


@contextmanager
def watching_opens(path):
    """Gives a function that returns how often the file has been opened since the last call."""
    libc = ctypes.CDLL(None)
    watcher = libc.inotify_init1(os.O_NONBLOCK)
    # The kernel merges equal events that follow each other, so the closes are watched too.
    assert libc.inotify_add_watch(watcher, bytes(path), IN_OPEN | IN_CLOSE_NOWRITE) >= 0
    try:
        yield lambda: [mask for _, mask, _, _ in EVENT.iter_unpack(os.read(watcher, 65536))].count(IN_OPEN)
    finally:
        os.close(watcher)


def test_pipe_reads_the_log_of_a_delta_table_once(millpond):
    table = millpond.folder / "table"
    for number in range(3):
        write_deltalake(table, pa.table({"id": [number]}), mode="append")
    millpond.write("input.jsonl", '{"id": 3}\n')

    with watching_opens(table / "_delta_log" / f"{0:020}.json") as opens:
        millpond("pipe", "input.jsonl", "--to", "delta:table")
        # One reading of the log passes over it twice: for the table's definition, and for its positions.
        assert opens() in (1, 2)
    assert sorted(DeltaTable(table).to_pyarrow_table()["id"].to_pylist()) == [0, 1, 2, 3]
