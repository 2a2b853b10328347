"""What the Kafka sink writes and what the source reads."""

import json
import subprocess
import uuid

import confluent_kafka as kafka
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from capped import MIB, capped
from readers import PLAIN, outcome

REJECTS = {"type": "jsonl", "path": "rejects"}
BACK = {"type": "jsonl", "path": "back"}


def java_tool(servers, name, *arguments, stdin=""):
    command = [servers.script, "java", f"org.apache.kafka.tools.{name}", "--bootstrap-server", servers.broker]
    return subprocess.run(
        [*command, *arguments], input=stdin, capture_output=True, text=True, check=True
    ).stdout


def test_the_simulation_backfills_to_parquet_and_goes_live_to_kafka(servers, millpond, root, monkeypatch):
    topic = servers.topic()
    monkeypatch.setenv("KAFKA_BROKERS", servers.broker)
    monkeypatch.setenv("KAFKA_TOPIC", topic.name)
    millpond.example("workshop", root / "examples/workshop-kafka.yaml", 3)

    lake = millpond.folder / "workshop"
    history = sum(pq.read_metadata(file).num_rows for file in lake.rglob("*.parquet"))
    live = [json.loads(line) for line in (lake / "audit.ndjson").read_text().splitlines()[history:]]
    assert history > 100_000
    assert live[0]["sim_ts"] == 7 * 86_400
    arguments = [
        "--topic",
        topic.name,
        "--from-beginning",
        "--max-messages",
        str(len(live)),
        "--timeout-ms",
        "60000",
    ]
    read = java_tool(servers, "consumer.ConsoleConsumer", *arguments)
    assert [json.loads(line) for line in read.splitlines()] == live == topic.values()


def test_a_key_goes_to_the_partition_that_javas_producer_gives_it(servers, streams):
    ours, javas = servers.topic(7), servers.topic(7)
    keys = [f"customer-{n}" for n in range(100)]
    streams.run(streams.lines({"who": {"id": key}} for key in keys), ours.output(key="{who.id}"))
    lines = "".join(f"{key}\t1\n" for key in keys)
    java_tool(servers, "ConsoleProducer", "--topic", javas.name, "--property", "parse.key=true", stdin=lines)
    places = [{message.key(): message.partition() for message in topic.read()} for topic in (ours, javas)]
    assert places[0] == places[1]
    assert len(places[0]) == 100


def test_pipe_writes_to_a_topic(servers, millpond):
    topic = servers.topic()
    millpond("pipe", "--to", f"kafka:{servers.broker}/{topic.name}", stdin='{"a": 1}\n{"b": "é"}\n')
    assert topic.values() == [{"a": 1}, {"b": "é"}]


def test_a_row_whose_own_topic_is_missing_is_rejected_alone(servers, streams, millpond):
    stem = uuid.uuid4().hex
    topics = {kind: servers.topic(name=f"{stem}-{kind}") for kind in ("a", "b_x2Fc")}
    rows = [{"kind": kind} for kind in ("a", "b/c", "absent", "a")]
    sink = topics["a"].output(topic=stem + "-{kind}", properties={"topic.metadata.propagation.max.ms": 100})
    streams.run(streams.lines(rows), sink, error_output=REJECTS)
    assert [topic.values() for topic in topics.values()] == [[rows[0], rows[3]], [rows[1]]]
    (rejected,) = millpond.lines("rejects")
    assert json.loads(rejected["raw"]) == rows[2]
    assert f'there is no topic "{stem}-absent"' in rejected["error"]


def test_a_sink_takes_10000_topics_and_rejects_the_rows_of_any_other(servers, millpond):
    # A topic counts even if it is missing, so the broker need not have them all.
    stem = uuid.uuid4().hex
    topics = [servers.topic(name=f"{stem}-{n}") for n in (0, 9999, 10_000)]
    millpond.write("in", "".join(f'{{"n":{n}}}\n' for n in [*range(100_000), 9999]))
    sink = ["--to", f"kafka:{servers.broker}/{stem}-{{n}}", "--rejects", "rejects"]
    capped(millpond, 512 * MIB, "pipe", "in", "--threads", 2, *sink)
    assert [topic.values() for topic in topics] == [[{"n": 0}], [{"n": 9999}] * 2, []]
    errors = {json.loads(record["raw"])["n"]: record["error"] for record in millpond.lines("rejects")}
    assert errors.keys() == set(range(100_000)) - {0, 9999}
    assert all(("limit of 10000" if n >= 10_000 else "no topic") in error for n, error in errors.items())


@pytest.mark.parametrize(
    ("limit", "size"), [(2_000_000, 1_500_000), (20_000, 30_000)], ids=["client", "topic"]
)
def test_a_message_that_is_too_large_is_rejected_alone(servers, streams, millpond, limit, size):
    topic = servers.topic(max_message_bytes=limit)
    rows = [{"n": n, "text": "x" * (size if n == 500 else 100)} for n in range(1000)]
    streams.run(streams.lines(rows), topic.output(), error_output=REJECTS)
    (rejected,) = millpond.lines("rejects")
    assert json.loads(rejected["raw"]) == rows[500]
    assert "too large" in rejected["error"]
    assert sorted(value["n"] for value in topic.values()) == [n for n in range(1000) if n != 500]
    assert "too large" in streams.run(streams.lines(rows), topic.output(), status=1).stderr


def test_a_row_with_no_key_for_a_compacted_topic_is_rejected_alone(servers, streams, millpond):
    topic = servers.topic(cleanup_policy="compact")
    rows = [{"other": n} if n in (7, 7000) else {"id": n % 10, "n": n} for n in range(30_000)]
    streams.run(streams.lines(rows), topic.output(key="{id}"), error_output=REJECTS)
    # The messages must be in order, or compaction would keep an older value of a key.
    assert topic.values() == [row for row in rows if "id" in row]
    assert [json.loads(rejected["raw"]) for rejected in millpond.lines("rejects")] == [rows[7], rows[7000]]

    plain = servers.topic()
    streams.run(streams.lines(rows), plain.output(key="{id}"))
    assert plain.values() == rows


def test_arrow_messages_hold_whole_batches_that_fit(servers, streams, millpond):
    topic = servers.topic()
    rows = [{"n": n, "text": "x" * (30_000 if n == 2500 else n % 50)} for n in range(3000)]
    sink = topic.output(format="arrow", key="{table}", properties={"message.max.bytes": 20_000})
    streams.run(streams.lines(rows), sink, error_output=REJECTS)
    messages = topic.read()
    read = [row for message in messages for row in pa.ipc.open_stream(message.value()).read_all().to_pylist()]
    assert read == rows[:2500] + rows[2501:]
    assert len(messages) < 30
    assert {message.key() for message in messages} == {b"events"}
    assert len(millpond.lines("rejects")) == 1


def test_opaque_messages_keep_their_bytes_keys_and_tombstones(servers, streams):
    source, target = servers.topic(), servers.topic()
    sent = [(b"\xff\x00", b"\x00not json\n"), (b"gone", None), (None, b"")]
    source.send({"key": key, "value": value} for key, value in sent)
    sink = target.output(key="{kafka_key_bytes}")
    streams.run(source.input(stop_at_end=True, columns="key_bytes"), sink, decode=False)
    assert [(message.key(), message.value()) for message in target.read()] == sent


def test_json_messages_keep_their_nulls_and_digits(servers, streams):
    source, target = servers.topic(), servers.topic()
    sent = [b'{"a": null, "x": 0.12345678901234567890}', b'{"x": 1.50}']
    source.send({"value": value} for value in sent)
    streams.run(source.input(stop_at_end=True), target.output())
    assert [message.value() for message in target.read()] == sent


def test_the_source_adds_columns_and_sets_bad_messages_aside(servers, streams, millpond):
    topic = servers.topic(2)
    sent = [("a", '{"n": 1}'), ("b", "{broken"), ("c", None), (None, '{"n": 2}')]
    topic.send({"key": key, "value": value, "partition": 1, "timestamp": 1500} for key, value in sent)
    columns = ["topic", "partition", "offset", "key", "timestamp"]
    streams.run(topic.input(stop_at_end=True, columns=columns), BACK, error_output=REJECTS)
    rows = millpond.lines("back")
    assert all(row.pop("kafka_timestamp").startswith("1970-01-01T00:00:01.500") for row in rows)
    place = {"kafka_topic": topic.name, "kafka_partition": 1}
    assert rows == [
        place | {"n": 1, "kafka_offset": 0, "kafka_key": "a"},
        place | {"kafka_offset": 2, "kafka_key": "c"},
        place | {"n": 2, "kafka_offset": 3},
    ]
    (rejected,) = millpond.lines("rejects")
    assert (rejected["source"], rejected["line"]) == (f"topic {topic.name}, partition 1", 1)
    assert len(topic.committed()) == 4


def test_a_bounded_job_ends_with_several_topics_codecs_and_transactions(servers, streams, millpond):
    plain, empty, transacted = servers.topic(2), servers.topic(2), servers.topic(2)
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        message = {"value": json.dumps({"n": n, "text": "x" * 1000}), "partition": n % 2}
        plain.send([message], **{"compression.type": codec})
    producer = kafka.Producer(servers.client | {"transactional.id": transacted.name})
    producer.init_transactions()
    for n, end in [(4, producer.commit_transaction), (5, producer.abort_transaction)]:
        producer.begin_transaction()
        producer.produce(transacted.name, json.dumps({"n": n}), partition=0)
        producer.flush()
        end()
    for _ in range(2):
        streams.run(plain.input(stop_at_end=True, topics=[empty.name, transacted.name, plain.name]), BACK)
        assert sorted(row["n"] for row in millpond.lines("back")) == list(range(5))


def test_a_bounded_job_that_is_held_back_ends_at_the_offsets_that_it_began_with(servers, streams, millpond):
    topic = servers.topic(2)
    topic.send_numbers(200_000)
    sink = {"type": "stdout", "max_queued_batches": 1}
    process = streams.start(topic.input(stop_at_end=True), sink)
    millpond.wait_until(lambda: topic.shares() == [2])
    topic.send_numbers(1000)
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    assert sorted(json.loads(line)["n"] for line in output.splitlines()) == list(range(200_000))
    assert topic.committed() == set(range(200_000))


def test_a_group_that_starts_at_the_latest_leaves_out_what_was_there(servers, streams, millpond):
    topic = servers.topic()
    topic.send_numbers(10)
    process = streams.start(topic.input(start="latest"), BACK)
    millpond.wait_until(lambda: topic.send_numbers(1) or millpond.lines("back"))
    streams.drain(process)
    assert millpond.lines("back")[0]["n"] >= 10


def test_a_quiet_partition_starts_at_the_latest_only_once(servers, streams, millpond):
    topic = servers.topic(2)
    topic.send_numbers(10)
    process = streams.start(topic.input(start="latest"), BACK)
    millpond.wait_until(lambda: topic.shares() == [2] and len(topic.committed()) == 10)
    streams.drain(process)
    topic.send_numbers(4)
    streams.run(topic.input(start="latest", stop_at_end=True), BACK)
    assert sorted(row["n"] for row in millpond.lines("back")) == [10, 11, 12, 13]


def test_a_topic_whose_first_message_is_a_tombstone_leaves_a_lake_that_reads(servers, streams, millpond):
    topic = servers.topic()
    for value in [None, b'{"id":2}']:
        topic.send([{"key": b"1", "value": value}])
        streams.run(topic.input(stop_at_end=True), {"type": "parquet", "path": "lake/"})
    found = {name: outcome(read, millpond.folder / "lake", [{"id": 2}]) for name, read in PLAIN.items()}
    assert found == dict.fromkeys(PLAIN, "right")
    assert topic.offsets() == {0: 2}
