"""Exit statuses, reports, signals, and the commands that move no data."""

import json
import os
import pty
import re
import signal

import duckdb
import jsonschema
import pytest
import yaml

TWO_MESSAGES = """\
streams:
  - input:
      type: "memory"
      messages:
        - '{ "value": 1 }'
        - '{ "value": 2 }'
    pipeline:
      thread_num: 4
      processors:
        - type: "batch"
          count: 100
          timeout_ms: 500
    output:
      type: "stdout"
"""
ROWS = [f'{{"n":{n}}}\n' for n in range(10)]


def test_a_memory_stream_prints_its_messages_as_they_came(millpond):
    done = millpond("run", millpond.write("s.yaml", TWO_MESSAGES), "--quiet")
    assert (done.stdout, done.stderr) == ('{ "value": 1 }\n{ "value": 2 }\n', "")


def test_streams_run_side_by_side_and_share_a_report(millpond):
    second = TWO_MESSAGES.removeprefix("streams:\n")
    done = millpond("run", millpond.write("s.yaml", TWO_MESSAGES + second), "--report", "report.json")
    assert len(done.stdout.splitlines()) == millpond.report()["published"] == 4
    assert [egress["name"] for egress in millpond.report()["egress"]] == ["stdout", "stdout-2"]


def test_the_example_stream_partitions_and_routes(millpond, root):
    readings = root / "examples/data/readings.ndjson"
    done = millpond("run", root / "examples/streams.yaml", env={"READINGS": str(readings)})
    floods = [line for line in readings.read_text().splitlines() if json.loads(line)["level_m"] > 2.1]
    assert len(done.stdout.splitlines()) == len(floods) > 0
    days = duckdb.sql(f"select count(*) from '{millpond.folder}/lake/readings/*/*.parquet' group by day")
    assert days.fetchall() == [(72,)] * 3


def test_the_flush_log_and_the_report_tell_what_happened(millpond):
    stream = {
        "input": {"type": "memory", "messages": [row.strip() for row in ROWS]},
        "pipeline": {"processors": [{"type": "batch", "count": 4, "timeout_ms": 60_000}]},
        "egress": [{"type": "drop", "name": "as_cut"}, {"type": "drop", "name": "own", "batch_size": 3}],
    }
    file = millpond.write("s.yaml", json.dumps({"streams": [stream]}))
    millpond("run", file, "--flush-log", "flushes", "--report", "report.json")
    flushes = millpond.lines("flushes")
    assert [(f["rows"], f["reason"]) for f in flushes if f["egress"] == "as_cut"] == [
        (4, "size"),
        (4, "size"),
        (2, "close"),
    ]
    assert [f["rows"] for f in flushes if f["egress"] == "own"] == [3, 3, 3, 1]
    assert millpond.report()["egress"][1] == {
        "name": "own",
        "best_effort": False,
        "state": "healthy",
        "accepted": 10,
        "delivered": 10,
        "dead_lettered": 0,
        "dropped": 0,
        "skipped": 0,
        "in_doubt": 0,
        "lost": 0,
        "replayed": 0,
        "retained": 0,
        "pending": 0,
        "batches": 4,
        "bytes": 0,
        "files": 0,
        "retries": 0,
        "oldest_unconfirmed_seconds": 0,
        "timer_warnings": 0,
        "queued_batches": 0,
        "queued_bytes": 0,
        "last_error": None,
        "error": None,
    }


def test_a_report_on_standard_output_follows_the_rows(millpond):
    millpond.write("in.ndjson", ROWS[0])
    with open(millpond.folder / "out", "w") as out:
        process = millpond.start("pipe", "in.ndjson", "--to", "stdout", "--report", "/dev/stdout", stdout=out)
    assert process.wait() == 0
    row, report = millpond.lines("out")
    assert (row, report["published"]) == ({"n": 0}, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("pipe", "--to"),
        ("pipe --to stdout --rejects {bad", "--rejects: at column 1 of the template"),
        ("pipe --to jsonl:out --rejects out", "--rejects: another egress already appends to `out`"),
        ("pipe --to parqet:lake/", "--to parqet:lake/: unknown sink type `parqet`; did you mean `parquet`?"),
        ("pipe --to lake/", "starts with a type"),
        ("pipe --to parquet", "`path` is missing"),
        ("pipe --to drop --count 0", "--count"),
        ("pipe --to drop --schema a=integral", "--schema"),
        ("pipe absent.ndjson --to parquet:lake/", "absent.ndjson"),
        ("pipe in.ndjson --to jsonl:./in.ndjson", "both an input and an output"),
        ("pipe in.ndjson --to drop --report in.ndjson", "both an input and an output"),
        ("pipe in.ndjson --to parquet:in.ndjson/lake/", "in.ndjson"),
        ("pipe in.ndjson --to parquet:lake/ --report no/report.json", "no/report.json"),
        ("run absent.yaml", "absent.yaml"),
        ("run host.yaml", "host.yaml:1: egress.0.when: unknown host predicate `hot`"),
        ("check in.ndjson", "in.ndjson:1"),
    ],
)
def test_a_wrong_call_exits_with_2_and_leaves_nothing_behind(millpond, arguments, cause):
    millpond.write("in.ndjson", ROWS[0])
    millpond.write("host.yaml", "egress: [{type: drop, when: !python hot}]")
    done = millpond(*arguments.split(), status=2)
    assert cause in done.stderr and done.stdout == ""
    assert sorted(os.listdir(millpond.folder)) == ["host.yaml", "in.ndjson"]
    assert millpond.lines("in.ndjson") == [{"n": 0}]


def test_an_output_inside_an_input_folder_is_refused(millpond):
    millpond.write("in.ndjson", ROWS[0])
    assert "both an input and an output" in millpond("pipe", ".", "--to", "jsonl:out", status=2).stderr


def test_a_bad_line_exits_with_1_after_the_lines_before_it(millpond):
    text = ROWS[0] + "{oops\n" + ROWS[1]
    done = millpond("pipe", "--to", "stdout", stdin=text, status=1)
    assert done.stdout == ROWS[0] and "--rejects" in done.stderr
    assert millpond("pipe", "--to", "stdout", "--rejects", "bad", stdin=text).stdout == ROWS[0] + ROWS[1]


@pytest.mark.parametrize("arguments", ["pipe in.ndjson --to stdout", "schema", "completions bash"])
def test_a_closed_standard_output_is_a_plain_error(millpond, arguments):
    millpond.write("in.ndjson", "".join(ROWS))
    reader, writer = os.pipe()
    os.close(reader)
    process = millpond.start(*arguments.split(), stdout=writer)
    os.close(writer)
    errors = process.communicate()[1].decode()
    assert process.returncode == 1
    assert errors.count("millpond: error:") == 1 and "standard output" in errors and "panicked" not in errors


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_drains(millpond, number):
    sinks = ["--to", "stdout", "--to", "parquet:lake/"]
    process = millpond.start(
        "pipe", *sinks, "--count", 8, "--timeout-ms", 3_600_000, "--report", "report.json"
    )
    process.stdin.write("".join(ROWS).encode())
    process.stdin.flush()
    assert [process.stdout.readline().decode() for _ in range(8)] == ROWS[:8]
    process.send_signal(number)
    assert process.wait() == 0
    assert process.stdout.read().decode() == "".join(ROWS[8:])
    assert duckdb.sql(f"select sum(n) from '{millpond.folder}/lake/*.parquet'").fetchall() == [(45,)]
    assert [egress["delivered"] for egress in millpond.report()["egress"]] == [10, 10]


def test_the_second_signal_cancels_and_the_report_tells_the_loss(millpond):
    millpond.write("in.ndjson", ROWS[0] * 200_000)
    patient = ["--set", "batching.drain_stall_seconds=1h"]
    process = millpond.start("pipe", "in.ndjson", "--to", "stdout", "--report", "report.json", *patient)
    # Nobody reads any further, so the sink is stuck in its first write.
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    assert b"draining" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 1
    assert b"cancelled" in process.stderr.read()
    (egress,) = millpond.report()["egress"]
    assert egress["in_doubt"] > 0 and egress["delivered"] == 0


def test_a_stuck_sink_is_named_and_exits_with_1(millpond):
    millpond.write("in.ndjson", ROWS[0] * 200_000)
    process = millpond.start(
        "pipe", "in.ndjson", "--to", "stdout", "--set", "batching.drain_stall_seconds=0.2"
    )
    assert process.wait() == 1
    assert re.search("error: .*stdout", process.stderr.read().decode())


def test_a_terminal_shows_progress(millpond):
    screen, terminal = pty.openpty()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TERM", "xterm")
        process = millpond.start("pipe", "--to", "drop", "--timeout-ms", 1, stderr=terminal)
    os.close(terminal)
    process.stdin.write("".join(ROWS).encode())
    process.stdin.flush()
    shown = bytearray()
    millpond.wait_until(lambda: shown.extend(os.read(screen, 4096)) or b"10 published" in shown)
    process.stdin.close()
    assert process.wait() == 0
    os.close(screen)


@pytest.mark.parametrize("name", ["streams.yaml", "workshop.yaml"])
def test_check_prints_settings_that_read_back_and_touches_no_sink(millpond, root, name):
    printed = millpond("check", root / "examples" / name).stdout
    assert os.listdir(millpond.folder) == []
    assert yaml.safe_load(printed)["batching"]["max_queued_batches"] == 2000
    assert len(re.findall(r"#   \w+: \d+ bytes", printed)) == 3
    assert millpond("check", millpond.write("again.yaml", printed)).stdout == printed


def test_check_refuses_what_only_the_engine_would(millpond):
    def egresses(count):
        return millpond.write("many.yaml", json.dumps({"egress": [{"type": "drop"}] * count}))

    millpond("check", egresses(62))
    assert "62 egresses" in millpond("check", egresses(63), status=2).stderr


def test_a_variable_raises_the_size_limit_of_yaml(millpond):
    file = millpond.write("big.yaml", TWO_MESSAGES + "#" * (5 << 20))
    assert "MILLPOND_MAX_YAML_BYTES" in millpond("check", file, status=2).stderr
    millpond("check", file, env={"MILLPOND_MAX_YAML_BYTES": "6MiB"})


def test_the_json_schema_accepts_the_examples_and_refuses_mistakes(millpond, root):
    schema = json.loads(millpond("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    for file in (root / "examples").glob("*.yaml"):
        validator.validate(yaml.safe_load(file.read_text()))
        validator.validate(yaml.safe_load(millpond("check", file).stdout))
    validator.validate(yaml.safe_load(TWO_MESSAGES))
    for right, wrong in [("count", "cuont"), ("100", "0"), ('"memory"', "memroy"), ('"stdout"', "parquet")]:
        assert not validator.is_valid(yaml.safe_load(TWO_MESSAGES.replace(right, wrong))), wrong


def test_the_yaml_in_the_manual_is_valid(millpond, root):
    pages = [(root / "docs" / name).read_text() for name in ["configuration.md", "simulation.md"]]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    assert len(blocks) >= 3
    for block in blocks:
        millpond("check", millpond.write("block.yaml", block))


def test_the_manual_names_every_key(millpond, root):
    manual = "".join(page.read_text() for page in (root / "docs").glob("*.md"))

    def keys(schema):
        if isinstance(schema, dict):
            named = schema.pop("properties", {})
            yield from named
            yield from keys([*named.values(), *schema.values()])
        if isinstance(schema, list):
            for part in schema:
                yield from keys(part)

    assert [key for key in set(keys(json.loads(millpond("schema").stdout))) if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("command", ["pipe", "run", "replay", "check", "schema", "completions"])
def test_each_command_has_help_with_an_example_and_completions(millpond, command):
    assert re.search(rf"Examples?:\n.*millpond {command}", millpond(command, "--help").stdout)
    assert command in millpond("completions", "zsh").stdout
