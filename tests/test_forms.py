"""JSON as other programs write it, from a file and from standard input."""

import gzip
import json
import math

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

RECORDS = [{"id": 1, "name": "Zoë 𝄞"}, {"id": 2, "tags": [{"a.b": 0.5}]}, {"id": 3, "ID": 4, "": {" ": True}}]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
WINDOWS = "\ufeff" + LINES.replace("\n", "\r\n")


def members(compress):
    return compress(LINES.encode()[:20]) + compress(LINES.encode()[20:])


FORMS = {
    "byte-order mark and CRLF": WINDOWS.encode(),
    "UTF-16": WINDOWS.encode("utf-16-le"),
    "blank lines, spaces and no final newline": LINES.replace("\n", " \t\n\n").strip().encode(),
    "pretty": "\n".join(json.dumps(record, indent=2) for record in RECORDS).encode(),
    "array": json.dumps(RECORDS).encode(),
    "pretty array in UTF-16": json.dumps(RECORDS, indent=4).replace("\n", "\r\n").encode("utf-16"),
    "keys in another order": "\n".join(json.dumps(dict(reversed(r.items()))) for r in RECORDS).encode(),
    "gzip members": members(gzip.compress),
    "zstd frames": members(lambda part: pa.compress(part, "zstd", asbytes=True)),
}


def parsed(text):
    return [json.loads(line) for line in text.split(b"\n")[:-1]]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows_from_standard_input_and_from_a_misnamed_file(millpond, form):
    (millpond.folder / "in.csv").write_bytes(FORMS[form])
    for source, piped in [("-", FORMS[form]), ("in.csv", b"")]:
        process = millpond.start("pipe", source, "--to", "stdout")
        written, errors = process.communicate(piped)
        assert (process.returncode, parsed(written)) == (0, RECORDS), errors


def test_the_items_of_an_array_leave_before_it_ends(millpond):
    process = millpond.start("pipe", "--to", "jsonl:out", "--timeout-ms", 1)
    process.stdin.write(b'[{"n":1},{"n":2},{"n"')
    process.stdin.flush()
    millpond.wait_until(lambda: len(millpond.lines("out")) == 2)
    process.communicate(b":3}]")
    assert (process.returncode, millpond.lines("out")) == (0, [{"n": 1}, {"n": 2}, {"n": 3}])


def test_nan_and_infinity_are_floats_in_parquet_and_null_in_json(millpond):
    lines = "".join(json.dumps({"x": x}) + "\n" for x in [1, math.inf, -math.inf, math.nan])
    done = millpond("pipe", "--to", "stdout", "--to", "parquet:out.parquet", stdin=lines)
    assert done.stdout == '{"x": 1}\n' + '{"x":null}\n' * 3
    *others, nan = pq.read_table(millpond.folder / "out.parquet")["x"].to_pylist()
    assert others == [1, math.inf, -math.inf] and math.isnan(nan)


def test_invalid_utf8_in_a_file_rejects_only_its_line(millpond):
    (millpond.folder / "in").write_bytes('{"t":"a"}\n{"t":"café"}\n{"t":"b"}\n'.encode("cp1252"))
    assert millpond("pipe", "in", "--to", "stdout", "--rejects", "bad").stdout == '{"t":"a"}\n{"t":"b"}\n'
    (record,) = millpond.lines("bad")
    assert record["line"] == 2 and "not UTF-8" in record["error"]


def test_a_parquet_file_given_by_mistake_is_named_once(millpond):
    pq.write_table(pa.table({"id": range(100), "name": ["a, b\n"] * 100}), millpond.folder / "in.ndjson")
    done = millpond("pipe", "in.ndjson", "--to", "stdout", "--rejects", "bad", status=1)
    assert done.stderr.count("a Parquet file") == 1
    assert (done.stdout, millpond.lines("bad")) == ("", [])


def test_csv_given_by_mistake_stops_the_run_with_its_cause(millpond):
    pyarrow.csv.write_csv(pa.table({"id": [1], "name": ["a"]}), millpond.folder / "in.ndjson")
    errors = millpond("pipe", "in.ndjson", "--to", "stdout", status=1).stderr
    assert "in.ndjson, line 1: invalid JSON" in errors and "a JSON object, not CSV" in errors


@pytest.mark.parametrize(("half", "encoding"), [("\\ud83d", "utf-8"), ("\ud83d", "utf-16")])
def test_half_an_emoji_is_replaced_and_counted(millpond, half, encoding):
    text = f'{{"text":"fine"}}\n{{"text":"see you soon {half}"}}\n{{"text":"fine"}}\n'
    (millpond.folder / "in").write_bytes(text.encode(encoding, "surrogatepass"))
    millpond("pipe", "in", "--to", "parquet:lake/", "--to", "jsonl:out", "--report", "report.json")
    expected = [{"text": text} for text in ["fine", "see you soon \ufffd", "fine"]]
    assert pq.read_table(millpond.folder / "lake").to_pylist() == millpond.lines("out") == expected
    assert millpond.report()["repaired"] == 1


def test_every_public_text_comes_out_as_python_reads_it(millpond, public_data):
    texts = {path.stem: path.read_bytes() for path in sorted((public_data / "json").glob("*.json"))}
    assert len(texts) >= 95
    messages = [b'{"%s":%s}\n' % (name.encode(), text) for name, text in texts.items()]
    (millpond.folder / "in").write_bytes(b"".join(messages))
    expected = [json.loads(message) for message in messages]

    millpond("pipe", "in", "--to", "jsonl:learned", "--rejects", "bad")
    mixed = "y_array_heterogeneous"
    assert millpond.lines("learned") == [row for row in expected if mixed not in row]
    (record,) = millpond.lines("bad")
    assert f"`{mixed}[]` is Int64, but this value is Utf8" in record["error"]

    pins = ",".join(f'"{name}"=json' for name in texts)
    millpond("pipe", "in", "--to", "jsonl:pinned", "--schema", pins)
    assert millpond.lines("pinned") == expected


def test_a_trace_takes_nan_as_python_writes_it(millpond):
    millpond.write("pond.yaml", "simulation: {factor: 0, lag_monitor_interval: 0}\negress: {type: stdout}")
    millpond.write("trace", json.dumps({"at": 1, "kind": "event", "key": "k", "value": [1, float("nan")]}))
    assert json.loads(millpond("replay", "pond.yaml", "trace").stdout)["value"] == [1, None]
