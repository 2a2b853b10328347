"""Records: their values, the columns that are learned from them, and the records that are refused."""

import collections
import dataclasses
import enum
import json
import random
import sys
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import millpond

NOON = datetime(2026, 3, 1, 12, 0, 0, 123456, tzinfo=timezone.utc)


class Side(str, enum.Enum):
    BUY = "buy"


class Phase(enum.IntEnum):
    OPEN = 1


Level = collections.namedtuple("Level", "price size")


@dataclasses.dataclass(slots=True)
class Book:
    phase: Phase
    bids: list
    last: Level | None = None


def written(pipeline):
    assert pipeline.close().is_complete
    return pq.read_table("lake")


@pytest.mark.parametrize("log", ["", "durability: {path: log}", "durability: {path: log, sync: per_entry}"])
def test_each_type_of_value_arrives_in_parquet_as_it_was(log):
    record = {
        "flag": True,
        "count": -(2**63),
        "large": 2**64 - 1,
        "price": 0.1,
        "text": "café \0 🐟",
        "bytes": b"\xff\0",
        "zoned": NOON.astimezone(ZoneInfo("Asia/Tokyo")),
        "naive": datetime.max,
        "day": date(1969, 12, 31),
        "length": timedelta(days=-1, microseconds=1),
        "amount": Decimal("-12345678901234567890.123456789012345678"),
        "round": Decimal("1E+3"),
        "id": UUID(int=2**127 + 5),
        "nested": {"items": [{"tags": ["a", None]}, {"tags": []}, None]},
    }
    with millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/}]\n" + log) as pipeline:
        pipeline.publish("t", record | {"nothing": None, "empty": {}})
        pipeline.publish("t", {"flag": False})
    assert written(pipeline).to_pylist() == [record, dict.fromkeys(record) | {"flag": False}]


def test_dataclasses_named_tuples_enums_and_numpy_values_share_the_columns_of_dicts(lake):
    lake.publish("t", Book(Phase.OPEN, (Level(np.float32(1.5), np.int8(2)),)))
    lake.publish(
        "t", collections.OrderedDict(phase=Side.BUY, bids=[], last={"price": 3, "size": np.uint64(4)})
    )
    lake.publish(
        "t", {"phase": np.str_("x"), "bids": np.array([(2.5, 1)], [("price", "f8"), ("size", "i2")])}
    )
    assert written(lake).to_pylist() == [
        {"phase": "OPEN", "bids": [{"price": 1.5, "size": 2}], "last": None},
        {"phase": "buy", "bids": [], "last": {"price": 3.0, "size": 4}},
        {"phase": "x", "bids": [{"price": 2.5, "size": 1}], "last": None},
    ]


def test_the_times_of_pandas_and_numpy_keep_their_nanoseconds(lake):
    lake.publish("t", {"zoned": NOON, "naive": np.datetime64("2026-03-01T00:00:00", "ns"), "flag": np.True_})
    fine = pd.Timestamp("2026-03-01T00:00:00.000000007+09:00")
    lake.publish("t", {"zoned": fine, "naive": np.datetime64(7, "ns"), "flag": pd.NA})
    lake.publish("t", {"zoned": pd.NaT, "naive": np.datetime64("NaT", "s")})
    found = written(lake)
    assert found["zoned"].to_pylist() == [NOON, fine, None]
    assert found["naive"].to_pylist() == [datetime(2026, 3, 1), pd.Timestamp(7), None]
    assert found["flag"].to_pylist() == [True, None, None]


def test_a_column_widens_and_gains_members_and_duckdb_reads_it(lake):
    for record in [{"n": 1, "at": {}}, {"n": 2.5, "at": {"x": []}}, {"at": {"x": [1, 0.5]}, "n": 3}]:
        lake.publish("t", record)
    lake.close()
    assert duckdb.sql("from 'lake/*.parquet'").fetchall() == [
        (1.0, {"x": None}),
        (2.5, {"x": []}),
        (3.0, {"x": [1.0, 0.5]}),
    ]


def cyclic():
    record = {}
    record["again"] = record
    return record


@pytest.mark.parametrize(
    "fields, error, words",
    [
        ({"book": {"bids": [{"price": 1}, {"price": "x"}]}}, millpond.ConflictError, '"book.bids[1].price"'),
        ({"book": [1]}, millpond.ConflictError, "has been a dict, and here it is a list"),
        ({"n": 0.5}, millpond.ConflictError, "no type holds the values of both exactly"),
        ({"n": 2**63}, millpond.ConflictError, "no type holds the values of both exactly"),
        ({"n": True}, millpond.ConflictError, "has been an int, and here it is a bool"),
        ({"time": datetime(2026, 1, 1)}, millpond.ConflictError, "a datetime with no zone"),
        ({"n": 2**64}, millpond.InvalidError, "does not fit 64 bits"),
        ({"new": Decimal(1) / 3}, millpond.InvalidError, "quantize"),
        ({"new": {"a": object()}}, millpond.InvalidError, '"new.a" of table "t" cannot be read'),
        ({"new": "\ud800"}, millpond.InvalidError, "surrogates"),
        ({"new": {1: 2}}, millpond.InvalidError, "not a str"),
        ({"new": millpond.Json("{")}, millpond.InvalidError, "not JSON"),
        ({"new": cyclic()}, millpond.LimitError, "16 levels"),
        ({"new": "x" * (65 << 20)}, millpond.LimitError, "max_row_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_record_that_is_refused_names_its_field_and_leaves_nothing_behind(lake, fields, error, words):
    first = {"n": -(2**60), "time": NOON, "book": {"bids": [{"price": 1}]}}
    lake.publish("t", first)
    with pytest.raises(error) as raised:
        lake.publish("t", {"early": "text", **first, **fields})
    assert words in str(raised.value)
    lake.publish("t", first | {"early": 1, "new": 2})
    assert written(lake).to_pylist() == [first | {"early": None, "new": None}, first | {"early": 1, "new": 2}]


def test_what_is_not_a_record_is_refused(lake):
    for wrong in ([1], "text", None, object(), {}):
        with pytest.raises(millpond.InvalidError, match='table "t"'):
            lake.publish("t", wrong)
    assert lake.close().published == 0


def test_keys_that_are_data_meet_a_limit_and_json_takes_them():
    lake = millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/, when: table == 't'}]")
    with pytest.raises(millpond.LimitError, match="millpond.Json"):
        for n in range(5000):
            lake.publish("counts", {"by_user": {f"user-{n}": None}})
    lake.publish("t", {"by_user": millpond.Json('{"ann": 1}')})
    assert written(lake)["by_user"].to_pylist() == ['{"ann": 1}']


def random_value(draw, name, depth):
    """The first letter of a field's name says its type."""
    if draw.random() < 0.15:
        return None
    if name[0] == "d":
        names = draw.sample(["i1", "i2", "f1", "s1", "b1", "li", "ls", *["d1", "ld", "lli"] * (depth < 3)], 4)
        return {name: random_value(draw, name, depth + 1) for name in names[: draw.randrange(5)]}
    if name[0] == "l":
        return [random_value(draw, name[1:], depth + 1) for _ in range(draw.randrange(4))]
    choices = {"i": [0, -1, 2**62], "f": [7, 0.25, -1e300], "s": ["", "é", "x" * 100], "b": [True, False]}
    return draw.choice(choices[name[0]])


def filled(name, depth):
    """A value with a member in each struct that `random_value` can make."""
    if name[0] == "l":
        return [filled(name[1:], depth + 1)]
    return {"i1": 0} | {inner: filled(inner, depth + 1) for inner in ["d1", "ld"] * (depth < 3)}


def without_null_members(value):
    if isinstance(value, dict):
        return {key: without_null_members(item) for key, item in value.items() if item is not None}
    return [without_null_members(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("log", ["", "durability: {path: log}"])
@pytest.mark.parametrize("seed", range(5))
def test_random_records_arrive_as_they_were_in_json_and_in_parquet(seed, log):
    draw = random.Random(seed)
    records = [{"n": n, **(random_value(draw, "d", 0) or {})} for n in range(300)]
    egresses = "egress: [{type: parquet, path: lake/}, {type: jsonl, path: out.ndjson, batch_size: 7}]\n"
    with millpond.Pipeline.from_yaml(egresses + log) as pipeline:
        assert pipeline.publish_many("t", iter(records)) == 300
        # Parquet leaves out a struct that has never had a member.
        records.append({"n": 300, **filled("d", 0)})
        pipeline.publish("t", records[-1])
    expected = without_null_members(records)
    assert list(map(json.loads, Path("out.ndjson").read_text().splitlines())) == expected
    assert without_null_members(written(pipeline).to_pylist()) == expected


def test_publish_many_takes_a_structured_array_and_says_where_it_stopped(lake):
    kinds = [("n", ">i4"), ("time", "M8[ns]"), ("name", "U4"), ("pair", "f4", 2), ("at", [("x", "u1")])]
    array = np.zeros(5000, kinds)
    array["n"], array["time"], array["name"], array["pair"] = range(5000), 1000, "elm", [1, 2]
    assert lake.publish_many("t", array[::-1]) == 5000
    with pytest.raises(millpond.ConflictError) as raised:
        lake.publish_many("t", [{"n": -1}, {"n": -2}, {"n": "x"}, {"n": -3}])
    assert raised.value.accepted == 2
    found = written(lake)
    assert found["n"].to_pylist() == list(range(4999, -3, -1))
    time = datetime(1970, 1, 1, microsecond=1)
    assert found.to_pylist()[0] == {"n": 4999, "time": time, "name": "elm", "pair": [1, 2], "at": {"x": 0}}


def test_no_reference_to_a_record_is_kept(lake):
    text = str(random.Random(1).random())
    before = sys.getrefcount(text)
    lake.publish_many("t", [{"a": text, "b": [text]}] * 3)
    with pytest.raises(millpond.ConflictError):
        lake.publish("t", {"a": text, "b": text})
    assert sys.getrefcount(text) == before


def test_ten_million_dicts_leave_memory_flat(run):
    output, _ = run("""
        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6

        with millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/}]") as pipeline:
            for n in range(10_000_000):
                pipeline.publish("t", {"n": n, "symbol": f"S{n % 500}", "price": n % 1000 / 4})
                if n % 1_000_000 == 999_999:
                    print(megabytes())
    """)
    sizes = list(map(float, output.split()))
    # A leak of eight bytes for each record would add 56 MB.
    assert max(sizes[3:]) < max(sizes[:3]) + 40, sizes
    assert duckdb.sql("select count(*), sum(n) from 'lake/*.parquet'").fetchall() == [(10**7, 49999995000000)]


def test_a_python_sink_gets_arrow_whose_columns_are_all_nullable(sink):
    with millpond.Builder().add_egress(sink).open() as pipeline:
        pipeline.publish("t", {"n": 1, "nothing": None})
    assert pa.record_batch(sink.flushes[0].tables["t"]).schema == pa.schema(
        {"n": pa.int64(), "nothing": pa.null()}
    )
