"""JSON that goes in comes out of a JSON sink as it was, apart from what a pin converts."""

import json
import random
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

CHANGES = """\
{"op":"u","before":{"id":1,"email":"a@example.com"},"after":{"id":1,"email":null},"v":1}
{"op":"d","before":{"id":1,"email":null},"after":null,"v":1.5,"amount":1234567890.123456789}
{"v": 1E+2, "op": "\\u00e9", "after": {}}
{}
"""


@pytest.mark.parametrize(
    "flags",
    ["", "--count 1", "--set streams.0.egress.1.batch_size=3", "--set streams.0.durability.path=wal"],
)
def test_nulls_missing_keys_and_digits_reach_each_json_sink_and_add_no_column(millpond, flags):
    sinks = [f"--to={sink}" for sink in ["stdout", "jsonl:out", "jsonl:rolled/", "parquet:lake/"]]
    assert millpond("pipe", *sinks, *flags.split(), stdin=CHANGES).stdout == CHANGES
    (rolled,) = (millpond.folder / "rolled").iterdir()
    assert (millpond.folder / "out").read_text() == rolled.read_text() == CHANGES
    files = (millpond.folder / "lake").glob("*.parquet")
    assert {name for file in files for name in pq.read_schema(file).names} == {
        "op",
        "before",
        "after",
        "v",
        "amount",
    }


def test_each_row_keeps_its_own_text_through_rejects_predicates_and_partitions(millpond):
    lines = [f'{{"n":{n},"side":"{"ab"[n % 2]}","x":null,"y":{n}.10}}\n' for n in range(9)]
    flags = [
        "--to",
        "jsonl:{side}",
        "--to",
        "stdout",
        "--set",
        "streams.0.egress.1.when=n > 5",
        "--rejects",
        "bad",
    ]
    done = millpond("pipe", *flags, stdin='{"n":[]]\n'.join(lines))
    assert done.stdout == "".join(lines[6:]) and len(millpond.lines("bad")) == 8
    assert [(millpond.folder / side).read_text() for side in "ab"] == [
        "".join(lines[::2]),
        "".join(lines[1::2]),
    ]


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ('{\r\n  "a": 1.10,\r\n  "b": [null,\n "x y"]\r\n}', '{"a":1.10,"b":[null,"x y"]}'),
        ('{"a": NaN, "b": [-Infinity, 0.10], "c": "NaN"}', '{"a":null,"b":[null,0.10],"c":"NaN"}'),
        ('{"a":"x","b":{"c":1,"c":null},"a":2.50}', '{"b":{"c":null},"a":2.50}'),
        ('{"a":null,"a":1}', '{"a":1}'),
        ('{"a":null,"a":null}', '{"a":null}'),
        (' \t{"a" : 1}\t ', '{"a" : 1}'),
    ],
)
def test_a_message_becomes_one_line_of_standard_json(millpond, message, line):
    assert millpond("pipe", "--to", "stdout", stdin=f"{message}\n" * 2).stdout == f"{line}\n" * 2


def test_only_pinned_values_are_converted(millpond):
    pins = "at=timestamp[ms],items[].price=decimal(6,2),id.port=int16,raw=json,absent=int8"
    messages = [
        '{"\\u0061t": 1000, "items": [{"price": "1.5", "w": 0.10}, null, {"price": null}, {}, {"price": 2}]}',
        '{"raw": {"at": 1.0}, "items": [], "id.port": 8e1, "at": null}',
        '{"items": [{"price": 3e0}], "note": "\\"at\\": 1"}',
    ]
    done = millpond("pipe", "--to", "stdout", "--schema", pins, stdin="\n".join(messages))
    first, *others = done.stdout.splitlines()
    at = json.loads(first)["at"]
    assert at.startswith("1970-01-01T00:00:01.000")
    assert first == messages[0].replace("1000", f'"{at}"').replace('"1.5"', "1.50").replace(": 2}", ": 2.00}")
    assert others == [messages[1].replace("8e1", "80"), messages[2].replace("3e0", "3.00")]


def test_random_messages_read_back_equal_with_and_without_pins(millpond):
    rng = random.Random(7)

    def maybe(make):
        return "null" if rng.random() < 0.2 else make()

    def members(makers):
        keys = rng.sample(list(makers), rng.randint(0, len(makers)))
        return (
            "{"
            + rng.choice([",", " , "]).join(
                f'"{key}"{rng.choice([":", " : "])}{maybe(makers[key])}' for key in keys
            )
            + "}"
        )

    def items(make):
        return "[" + ", ".join(maybe(make) for _ in range(rng.randint(0, 3))) + "]"

    leaves = {
        "long": lambda: f"{rng.randint(-99, 99)}.{rng.getrandbits(90)}",
        "cents": lambda: f"{rng.randint(0, 999)}e-2",
        "text": lambda: json.dumps("".join(rng.choices('{}[]",:\\é\n', k=5))),
    }
    makers = leaves | {
        "one": lambda: members(leaves),
        "grid": lambda: items(lambda: items(lambda: members(leaves))),
    }
    text = "".join(members(makers) + "\n" for _ in range(3000))
    assert millpond("pipe", "--to", "stdout", "--count", 77, stdin=text).stdout == text

    pins = ",".join(f"{path}cents=decimal(5,2)" for path in ["", "one.", "grid[][]."])
    written = millpond("pipe", "--to", "stdout", "--count", 77, "--schema", pins, stdin=text).stdout
    assert "e-2" not in written
    exact = [
        [json.loads(line, parse_float=Decimal) for line in lines.splitlines()] for lines in [text, written]
    ]
    assert exact[0] == exact[1]


def test_the_text_takes_none_of_max_columns(millpond):
    line = '{"a":1,"b":null}\n'
    assert millpond("pipe", "--to", "stdout", "--set", "limits.max_columns=2", stdin=line).stdout == line
