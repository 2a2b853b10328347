"""Records inside a wrapper, as CloudTrail and many APIs give them."""

import gzip
import json
import shlex

import pyarrow.parquet as pq
import pytest

RECORDS = [{"n": 1, "text": 'a "Records":[ ]}'}, {"n": 2, "Records": [{"n": 0}]}, {"n": 3}]
WRAPPED = {"Records": RECORDS}
BESIDE = {"before": {"Records": [{"n": 0}], "s": '\\"'}, "Records": RECORDS, "after": [[{"n": 0}]]}

FORMS = {
    "one line": ("Records", json.dumps(WRAPPED).encode()),
    "pretty": ("Records", json.dumps(BESIDE, indent=2).encode()),
    "other members": ("Records", json.dumps(BESIDE).encode()),
    "gzip": ("Records", gzip.compress(json.dumps(WRAPPED).encode())),
    "UTF-16 and CRLF": ("Records", json.dumps(BESIDE, indent=4).replace("\n", "\r\n").encode("utf-16")),
    "a wrapper a line": (
        "r",
        "\n".join(json.dumps({"r": r}) for r in [RECORDS[:2], [], None, RECORDS[2:]]).encode(),
    ),
    "joined wrappers": ("r", "".join(json.dumps({"r": [record]}) for record in RECORDS).encode()),
    "an array of wrappers": ("r", json.dumps([{"r": [record]} for record in RECORDS]).encode()),
    "one object each": ("payload", "\n".join(json.dumps({"payload": r, "x": 1}) for r in RECORDS).encode()),
    "nested": ("hits.hits", json.dumps({"took": 1, "hits": {"total": 3, "hits": RECORDS}}).encode()),
    "through arrays": ("a[].b", json.dumps({"a": [{"b": RECORDS[:1]}, {}, {"b": RECORDS[1:]}]}).encode()),
    "an escaped key": ("größe", json.dumps({"größe": RECORDS}).encode()),
}


def rows(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("form", FORMS)
def test_each_record_of_a_wrapper_is_a_row(millpond, form):
    path, content = FORMS[form]
    (millpond.folder / "in").write_bytes(content)
    assert rows(millpond("pipe", "in", "--records", path, "--to", "stdout")) == RECORDS


def test_cloudtrail_gets_a_hint_and_arrives_whole_with_it(millpond):
    events = [
        {"eventName": "ListKeys", "requestParameters": {"maxResults": "50"}},
        {"eventName": "GetObject", "requestParameters": None},
        {"eventName": "ListRoles", "requestParameters": {"maxResults": 50}},
        {"eventName": "PutObject", "requestParameters": None},
    ]
    files = [
        millpond.write(name, json.dumps({"Records": events[at : at + 2]}))
        for name, at in [("a", 0), ("b", 2)]
    ]
    errors = millpond("pipe", *files, "--to", "parquet:wrong/", "--rejects", "bad").stderr
    (hint,) = [line for line in errors.splitlines() if "hint:" in line]
    flags = shlex.split(hint.split(" with: ")[1])
    assert flags == ["--records", "Records"] and "new destination" in hint
    millpond("pipe", *files, "--to", "parquet:lake/", *flags, "--on-conflict", "rescue")
    table = pq.read_table(millpond.folder / "lake")
    assert table["eventName"].to_pylist() == [event["eventName"] for event in events]
    assert table["_rescued"].to_pylist() == [None, None, '{"requestParameters.maxResults":50}', None]


def test_records_that_hold_lists_get_no_hint(millpond):
    orders = "".join(json.dumps({"id": n, "items": [{"sku": "a" * 50}]}) + "\n" for n in range(3))
    assert "hint" not in millpond("pipe", "--to", "drop", stdin=orders).stderr


def test_a_wrapper_past_the_limit_of_a_message_gets_the_hint_and_is_read_with_it(millpond):
    many = [{"n": n} for n in range(50_000)]
    millpond.write("in", json.dumps({"Records": many, "more": "x" * 300_000}))
    command = ["pipe", "in", "--to", "stdout", "--set", "limits.max_line_bytes=2KiB"]
    assert "with: --records Records" in millpond(*command, status=1).stderr
    assert rows(millpond(*command, "--records", "Records")) == many


def test_a_record_leaves_before_its_wrapper_has_ended(millpond):
    process = millpond.start("pipe", "--records", "r", "--to", "stdout", "--timeout-ms", 1)
    process.stdin.write(b'{"r":[{"n":1},')
    process.stdin.flush()
    assert process.stdout.readline() == b'{"n":1}\n'
    assert process.communicate(b'{"n":2}]}')[0] == b'{"n":2}\n' and process.returncode == 0


@pytest.mark.parametrize(
    ("bad", "cause", "is_kept"),
    [
        ('{"records":[{"n":9}]}', "no array or object at the path", True),
        ('[{"r":[]},{"other":[{"n":9}]},{"r":[]}]', "no array or object at the path", False),
        ('[{"r":[]},{"r":"text"}]', "no array or object at the path", False),
        ('{"r":"text"}', "no array or object at the path", True),
        ('{"other":"cut', "cut off", True),
        ('{"other":1,', "cut off", True),
        ('{"r":[{"n":"cut', "cut off", False),
        ('{"r":[]', "cut off", False),
        ('{"r":[7]}', "must be a JSON object", False),
        ("plain text", "invalid JSON", True),
    ],
)
def test_a_bad_document_is_rejected_and_takes_no_neighbour(millpond, bad, cause, is_kept):
    text = f'{{"r":[{{"n":1}}]}}\n{bad}\n{{"r":[{{"n":2}}]}}\n'
    done = millpond("pipe", "--records", "r", "--to", "stdout", "--rejects", "bad", stdin=text)
    assert rows(done) == [{"n": 1}, {"n": 2}]
    rejected = millpond.lines("bad")
    assert cause in rejected[-1]["error"] and {record["line"] for record in rejected} == {2}
    assert not is_kept or rejected[0]["raw"] == bad


@pytest.mark.parametrize("text", ['{"a":{"r":nope}}', '{"a":[{"r":[]},{"r":"text"}]}'])
def test_a_word_or_a_text_in_place_of_the_records_is_an_error(millpond, text):
    assert "the document" in millpond("pipe", "--records", "a.r", "--to", "drop", stdin=text, status=1).stderr


def test_a_file_that_is_cut_off_anywhere_is_an_error(millpond):
    whole = '{"a":1,"r":[{"n":1},{"n":2}],"z":[1]}'
    for length in range(1, len(whole)):
        done = millpond("pipe", "--records", "r", "--to", "stdout", stdin=whole[:length], status=1)
        assert "cut off" in done.stderr and len(rows(done)) == whole[:length].count("}")


def test_a_run_goes_on_from_a_record_inside_a_wrapper(millpond):
    command = ["pipe", millpond.write("in", '{"r":[{"n":1},{"n":2},{"n":"x"},{"n":4}]}'), "--records", "r"]
    first = millpond(*command, "--to", "stdout", status=1)
    flags = shlex.split(first.stderr.split(" with: ")[1].splitlines()[0])
    assert [row["n"] for row in rows(first) + rows(millpond(*command, "--to", "stdout", *flags))] == [
        1,
        2,
        "x",
        4,
    ]
