"""Kafka messages as producers really write them, and what a copy keeps of them."""

import json
import time

import pyarrow.parquet as pq

LAKE = {"type": "parquet", "path": "lake/"}
REJECTS = {"type": "jsonl", "path": "bad"}
PREFIX = b"\0\0\0\0\x07"
AN_HOUR_AGO = int(time.time() - 3600) * 1000


def topic_of(servers, values):
    topic = servers.topic()
    topic.send({"value": value} for value in values)
    return topic


def lake(millpond):
    return pq.read_table(millpond.folder / "lake").to_pylist()


def parts(topic):
    return [(each.key(), each.value(), each.headers(), each.timestamp()[1]) for each in topic.read()]


def test_json_behind_the_registrys_prefix_is_read_and_other_formats_are_named(servers, streams, millpond):
    avro, protobuf = PREFIX + b"\x02\x0ahello", PREFIX + b"\0\x08\x96\x01"
    topic = topic_of(servers, [PREFIX + b'{"id":1}', avro, protobuf, PREFIX + b'[{"id":2}]', b'{"id":3}'])
    streams.run(topic.input(stop_at_end=True), LAKE, error_output=REJECTS)
    assert lake(millpond) == [{"id": 1}, {"id": 2}, {"id": 3}]
    first, second = millpond.lines("bad")
    assert all(
        "Avro or Protobuf" in each["error"] and "schema id 7" in each["error"] for each in [first, second]
    )
    assert (first["raw"].encode(), bytes.fromhex(second["raw_hex"])) == (avro, protobuf)


def test_a_message_may_hold_an_array_or_several_lines(servers, streams, millpond):
    values = [
        b'{\n "id": 1\n}\n',
        b'[{"id":2},{"id":3}]',
        b'{"id":4}\n{"id":5}\n',
        b"",
        b"null",
        b'{"id":6}',
        b"[]",
    ]
    topic = topic_of(servers, values)
    streams.run(topic.input(stop_at_end=True, columns="offset"), LAKE, error_output=REJECTS)
    assert [(row["id"], row["kafka_offset"]) for row in lake(millpond)] == list(
        enumerate([0, 1, 1, 2, 2, 5], 1)
    )
    assert [record["line"] for record in millpond.lines("bad")] == [3, 4]
    assert topic.offsets() == {0: 7}


def test_a_stop_inside_a_message_repeats_none_of_its_records(servers, streams, millpond):
    topic = topic_of(servers, [b'{"id":1}', b'[{"id":2},7,{"id":3}]', b'{"id":4}'])
    streams.run(topic.input(stop_at_end=True), LAKE, status=1)
    assert (lake(millpond), topic.offsets()) == ([{"id": 1}], {0: 1})
    streams.run(topic.input(stop_at_end=True), LAKE, error_output=REJECTS)
    assert [row["id"] for row in lake(millpond)] == [1, 2, 3, 4]


def test_wrapped_records_of_two_types_in_two_partitions_are_rescued(servers, streams, millpond):
    topic = servers.topic(partitions=2)
    topic.send({"value": json.dumps({"r": [{"v": v}] * 2}), "partition": n} for n, v in enumerate([1, "one"]))
    decoder = {"type": "json_to_arrow", "records": "r", "on_conflict": "rescue"}
    streams.run(topic.input(stop_at_end=True), LAKE, pipeline={"processors": [decoder]})
    found = [row["v"] or json.loads(row["_rescued"])["v"] for row in lake(millpond)]
    assert (sorted(found, key=str), millpond.report()["rescued"]) == ([1, 1, "one", "one"], 2)


HEADERS = [("ce_type", b"order.created"), ("hop", b"a"), ("hop", b"b"), ("raw", b"\xff\0"), ("none", None)]
MESSAGES = [
    {"key": b"order-1", "value": b'{"id":1}', "headers": HEADERS, "timestamp": AN_HOUR_AGO},
    {"key": b"\xff", "value": b'{"id": 2, "note": null}', "timestamp": AN_HOUR_AGO + 1},
    {"value": b'{"id":3}', "timestamp": AN_HOUR_AGO + 2},
    {"key": b"order-1", "value": None, "timestamp": AN_HOUR_AGO + 3},
]


def test_headers_are_a_column_that_a_when_can_read(servers, streams, millpond):
    topic = servers.topic()
    topic.send(MESSAGES)
    created = LAKE | {"when": 'kafka_headers.ce_type == "order.created"'}
    streams.run(topic.input(stop_at_end=True, columns="headers"), created)
    (row,) = lake(millpond)
    expected = {"ce_type": "order.created", "hop": ["a", "b"], "raw": {"hex": "ff00"}, "none": None}
    assert (row["id"], json.loads(row["kafka_headers"])) == (1, expected)


def test_a_copy_keeps_key_headers_and_time_by_default(servers, streams, millpond):
    topic = servers.topic()
    topic.send(MESSAGES)
    for number, more in enumerate([{"decode": False}, {}, {"durability": {"path": "wal"}}]):
        copy, source = servers.topic(), topic.input(stop_at_end=True, group=f"{topic.group}-{number}")
        streams.run(source, [copy.output(), LAKE | {"path": f"lake-{number}/"}], **more)
        assert parts(copy) == parts(topic)
        assert len(pq.read_schema(next((millpond.folder / f"lake-{number}").iterdir()))) == 1


def test_a_copy_leaves_out_what_columns_drops_and_takes_what_the_sink_sets(servers, streams):
    topic, copy = servers.topic(), servers.topic()
    topic.send(MESSAGES[:1])
    sink = copy.output(columns={"drop": ["kafka_key", "kafka_headers.raw"]}, headers={"hop": "c{id}"})
    assert "warning" not in streams.run(topic.input(stop_at_end=True), sink).stderr
    headers = [("ce_type", b"order.created"), ("none", None), ("hop", b"c1")]
    assert parts(copy) == [(None, b'{"id":1}', headers, AN_HOUR_AGO)]


def test_either_name_of_the_key_drops_it_from_a_copy(servers, streams):
    topic, copy = servers.topic(), servers.topic()
    topic.send(MESSAGES[:1])
    for name in ["kafka_key", "kafka_key_bytes"]:
        source = topic.input(stop_at_end=True, columns="key_bytes", group=topic.group + name)
        streams.run(source, copy.output(columns={"drop": name}), decode=False)
    assert [message.key() for message in copy.read()] == [None, None]


def test_the_sink_takes_headers_and_a_timestamp_from_templates(servers, streams, millpond):
    topic = servers.topic(message_timestamp_after_max_ms=3_600_000)
    text = time.strftime("%Y-%m-%dT%H:%M:%S.25+02:00", time.gmtime(AN_HOUR_AGO // 1000 + 7200))
    times = [text, AN_HOUR_AGO, "soon", AN_HOUR_AGO * 2, None]
    records = [{"id": n, "at": at} | ({"email": "a@b"} if n == 0 else {}) for n, at in enumerate(times)]
    source = {"type": "memory", "messages": [json.dumps(record) for record in records]}
    headers = {"ce.source": "shop/{table}", "who": "{email}"}
    sink = topic.output(headers=headers, timestamp="{at}", key="{id}", columns=["id"])
    pipeline = {"processors": [{"type": "json_to_arrow", "schema": {"at": "json"}}]}
    streams.run(source, sink, pipeline=pipeline, error_output=REJECTS)

    first, second, last = sorted(parts(topic))
    assert first == (b"0", b'{"id":0}', [("ce.source", b"shop/events"), ("who", b"a@b")], AN_HOUR_AGO + 250)
    assert second == (b"1", b'{"id":1}', [("ce.source", b"shop/events")], AN_HOUR_AGO)
    assert last[1] == b'{"id":4}' and last[3] >= AN_HOUR_AGO + 3_600_000
    # The broker refuses a time that is far ahead.
    assert [record["raw"] for record in millpond.lines("bad")] == ['{"id":2}', '{"id":3}']
