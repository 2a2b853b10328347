"""Millpond's defaults for librdkafka, beside a user's own properties and a broker that creates topics."""

import uuid

import confluent_kafka as kafka
import pytest

ROWS = [{"kind": "a"}, {"kind": "b"}]


def test_no_topic_is_created_unless_the_property_asks_for_it(servers, streams, millpond):
    stem, topic = uuid.uuid4().hex, servers.topic()
    # The broker has its default settings, so it creates a topic that another client writes to.
    producer = kafka.Producer(servers.client)
    producer.produce(f"{stem}-other", b"")
    assert producer.flush(30) == 0

    quick = {"topic.metadata.propagation.max.ms": 100}
    for name, status in [("typo", 2), ("{table}", 1), ("{kind}", 1)]:
        sink = topic.output(topic=f"{stem}-{name}", connect_timeout=1, properties=quick)
        assert "there is no topic" in streams.run(streams.lines(ROWS), sink, status=status).stderr
    assert {name for name in servers.topics() if stem in name} == {f"{stem}-other"}

    for name in ["fixed", "{kind}"]:
        sink = topic.output(topic=f"{stem}-{name}", properties={"allow.auto.create.topics": True})
        streams.run(streams.lines(ROWS), sink)
    assert {f"{stem}-{name}" for name in ["fixed", "a", "b"]} <= servers.topics()


@pytest.mark.parametrize(
    "properties",
    [
        {"retries": 0},
        {"message.send.max.retries": 0},
        {"max.in.flight": 10},
        {"queue.buffering.backpressure.threshold": 10},
        {"reconnect.backoff.ms": 5000},
    ],
    ids=lambda properties: next(iter(properties)),
)
def test_a_default_gives_way_to_a_valid_property(servers, streams, millpond, properties):
    topic = servers.topic()
    streams.run(streams.lines(ROWS), topic.output(properties=properties))
    streams.run(topic.input(properties, stop_at_end=True), {"type": "jsonl", "path": "back"})
    assert millpond.lines("back") == ROWS


def test_check_refuses_the_properties_that_open_would(servers, streams, millpond):
    topic = servers.topic()
    sink = topic.output(properties={"retries": 0, "enable.idempotence": True})
    assert "`retries` must be" in millpond("check", streams.file({"type": "stdin"}, sink), status=2).stderr
    source = topic.input({"max.poll.interval.ms": 1000})
    errors = millpond("check", streams.file(source, {"type": "drop"}), status=2).stderr
    assert "session.timeout.ms" in errors
