"""A run that stops early says where, and its hints lead to each row exactly once."""

import gzip
import json
import shlex
import signal

import duckdb
import pytest


def rows(numbers):
    return "".join(f'{{"n":{n}}}\n' for n in numbers)


def hints(errors):
    """The flags of each hint, as a shell would split them."""
    lines = [line for line in errors.splitlines() if line.startswith("millpond: hint:") and " with: " in line]
    return [shlex.split(line.split(" with: ", 1)[1]) for line in lines]


def numbers(text):
    return [json.loads(line)["n"] for line in text.splitlines()]


# More bytes than a stream reads ahead of a sink that waits.
MANY = 30_000
LINES = [json.dumps({"n": n, "text": "x" * 600}).encode() + b"\n" for n in range(MANY)]
WHOLE = b"".join(LINES)
INPUTS = {
    "lines": {"in": WHOLE},
    "an array on one line": {"in": b"[" + b",".join(WHOLE.splitlines()) + b"]"},
    "gzip": {"in": gzip.compress(WHOLE, 1)},
    "many files": {f"in/it's {n:05}": b"".join(LINES[n : n + 100]) for n in range(0, MANY, 100)},
}


def interrupted(millpond, *arguments, **streams):
    """Sends SIGTERM while the run waits for its reader. Returns the run's output and its messages."""
    process = millpond.start(*arguments, **streams)
    first = process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    assert b"draining" in process.stderr.readline()
    written = first + process.stdout.read()
    assert process.wait() == 1
    return written.decode(), process.stderr.read().decode()


@pytest.mark.parametrize("form", INPUTS)
def test_a_signal_inside_a_file_is_a_failure_and_the_hint_delivers_the_rest(millpond, form):
    for name, content in INPUTS[form].items():
        (millpond.folder / name).parent.mkdir(exist_ok=True)
        (millpond.folder / name).write_bytes(content)
    command = ["pipe", "in", "--to", "stdout", "--count", 100, "--threads", 1, "--report", "report.json"]
    written, errors = interrupted(millpond, *command)
    report = millpond.report()
    (unread,) = report["unread"]
    assert 0 < report["published"] == len(numbers(written)) < MANY
    assert f"reading stopped at {unread['input']}, line {unread['line']}" in errors
    if form in ["lines", "gzip"]:
        assert (unread["input"], unread["line"]) == ("in", report["published"] + 1)
    assert hints(errors) == [["--from", unread["from"]]]
    assert numbers(written + millpond(*command, *hints(errors)[0]).stdout) == list(range(MANY))
    assert millpond.report()["unread"] == []


def test_a_file_on_standard_input_has_an_end_too(millpond):
    command = ["pipe", "--to", "stdout", "--count", 100, "--threads", 1]
    with open(millpond.folder / millpond.write("in", WHOLE.decode())) as file:
        written, errors = interrupted(millpond, *command, stdin=file)
    rest = millpond(*command, *hints(errors)[0], stdin=WHOLE.decode()).stdout
    assert numbers(written + rest) == list(range(MANY))


@pytest.mark.parametrize("sink", ["lake/", "out.parquet"])
def test_the_hint_after_a_conflict_neither_doubles_nor_garbles_a_row_of_parquet(millpond, sink):
    lines = [{"n": 1, "MESSAGE": "Started"}, {"n": 2, "MESSAGE": [27, 91]}, {"n": 3, "MESSAGE": "Done"}]
    file = millpond.write("in", "\n".join(map(json.dumps, lines)))
    command = ["pipe", file, "--to", f"parquet:{sink}"]
    _, flags = hints(millpond(*command, status=1).stderr)
    millpond(*command, *flags)
    found = duckdb.sql(f"select n, MESSAGE from '{millpond.folder}/**/*.parquet' order by n").fetchall()
    assert found == [(1, "Started"), (3, "Done")]
    assert [record["line"] for record in millpond.lines("rejects.ndjson")] == [2]


DEEP = '{"n":2,"a":' + '{"a":' * 70 + "1" + "}" * 71


@pytest.mark.parametrize(
    ("bad", "results"),
    [
        ('{"n":"2"}', [[0, 1, "2", 3], [0, 1, 3], [0, 1, "2", 3]]),
        (DEEP, [[0, 1, 3], [0, 1, 2, 3]]),
        ('{"n":2,}', [[0, 1, 3]]),
    ],
    ids=["conflict", "limit", "syntax"],
)
@pytest.mark.parametrize("form", ['{"n":0}\r\n\n{"n":1}\n%s\n{"n":3}', '[{"n":0},{"n":1},%s,{"n":3}]'])
def test_each_hint_after_a_bad_line_goes_on_from_that_line(millpond, form, bad, results):
    command = ["pipe", millpond.write("in", form % bad), "--to", "stdout", "--on-conflict", "fail"]
    first = millpond(*command, status=1)
    assert [
        numbers(first.stdout + millpond(*command, *flags).stdout) for flags in hints(first.stderr)
    ] == results


def test_hints_can_be_followed_one_after_another_through_a_file_that_is_listed_twice(millpond):
    millpond.write("in", rows([0]) + '{"n":"x"}\n' + rows([1]) + "oops\n")
    command = ["pipe", "in", "in", "--to", "jsonl:out"]
    done = millpond(*command, status=1)
    command += hints(done.stderr)[2]
    assert hints(millpond(*command, status=1).stderr) == [["--from", "in:4", "--rejects", "rejects.ndjson"]]
    done = millpond(*command, "--from", "in:5", status=1)
    assert hints(done.stderr)[0][:2] == ["--from", "in (2):4"]
    millpond(*command, *hints(done.stderr)[0])
    assert [row["n"] for row in millpond.lines("out")] == [0, "x", 1] * 2


def test_the_rejects_of_a_hint_stay_out_of_an_input_folder(millpond):
    millpond.write("in.ndjson", rows([0]) + "oops\n" + rows([1]))
    for source in [".", "*.ndjson"]:
        first = millpond("pipe", source, "--to", "stdout", status=1)
        assert millpond("pipe", source, "--to", "stdout", *hints(first.stderr)[0]).stdout == rows([1])


def test_the_hint_of_run_leaves_out_a_stream_that_has_finished(millpond):
    def stream(name, source):
        decode = {"processors": [{"type": "json_to_arrow"}]}
        return {"input": source, "pipeline": decode, "output": {"type": "jsonl", "path": name}}

    good = stream("good", {"type": "file", "path": millpond.write("in", rows([0, 1]))})
    file = millpond.write("s.yaml", json.dumps({"streams": [good, stream("bad", {"type": "stdin"})]}))
    process = millpond.start("run", file)
    millpond.wait_until(lambda: len(millpond.lines("good")) == 2)
    text = rows([2]) + "oops\n" + rows([3])
    (flags,) = hints(process.communicate(text.encode())[1].decode())
    millpond("run", file, *flags, stdin=text)
    assert millpond.lines("good") + millpond.lines("bad") == [{"n": n} for n in range(4)]


def test_a_cut_off_archive_is_taken_up_where_it_ended(millpond):
    whole = gzip.compress(rows(range(20_000)).encode())
    (millpond.folder / "in").write_bytes(whole[: len(whole) // 2])
    first = millpond("pipe", "in", "--to", "stdout", status=1)
    (millpond.folder / "in").write_bytes(whole)
    rest = millpond("pipe", "in", "--to", "stdout", *hints(first.stderr)[0])
    assert first.stdout + rest.stdout == rows(range(20_000))


def test_no_hint_passes_over_rows_that_a_sink_has_lost(millpond):
    millpond.write("in", rows([0]) + "oops\n")
    process = millpond.start("pipe", "in", "--to", "stdout", "--report", "report.json")
    process.stdout.close()
    assert process.wait() == 1 and b"hint" not in process.stderr.read()
    assert millpond.report()["unread"] == [{"stream": 0, "input": "in", "line": 2, "from": None}]


@pytest.mark.parametrize(
    ("start", "status", "cause"),
    [
        ("other:1", 2, "none of the inputs"),
        ("in", 2, "FILE:LINE"),
        ("in:9", 1, "ends before"),
        ("in:1+2", 1, "ends"),
    ],
)
def test_a_start_that_the_input_does_not_have_is_an_error(millpond, start, status, cause):
    done = millpond("pipe", millpond.write("in", rows([0])), "--to", "stdout", "--from", start, status=status)
    assert cause in done.stderr and done.stdout == ""


def test_a_start_in_an_empty_file_takes_all_the_files_after_it(millpond):
    files = [millpond.write(name, text) for name, text in [("a", rows([0])), ("b", ""), ("c", rows([1]))]]
    assert millpond("pipe", *files, "--to", "stdout", "--from", "b:1").stdout == rows([1])
