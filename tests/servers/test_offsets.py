"""The group's offsets, when a partition's offsets do not simply rise by one."""

import json
import select
import signal
import time

import confluent_kafka as kafka
import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

REJECTS = {"type": "jsonl", "path": "rejects"}
BACK = {"type": "jsonl", "path": "back"}
# A static member that restarts need not wait for the dead process's session to end.
NAMED = {"group.instance.id": "only"}


def set_offset(topic, offset):
    offsets = kafka.ConsumerGroupTopicPartitions(topic.group, [kafka.TopicPartition(topic.name, 0, offset)])
    topic.admin.alter_consumer_group_offsets([offsets])[topic.group].result()
    assert topic.offsets() == {0: offset}


def expire(topic, below):
    (deleted,) = topic.admin.delete_records([kafka.TopicPartition(topic.name, 0, below)]).values()
    assert deleted.result().low_watermark == below


def numbers(millpond):
    return [row["n"] for row in millpond.lines("back")]


def soon(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("start", "there"), [("earliest", 10), ("latest", 10), ("earliest", 0)])
def test_an_offset_past_the_end_is_lowered_before_a_kill_can_lose_messages(
    servers, streams, millpond, start, there
):
    topic = servers.topic()
    topic.send_numbers(there)
    set_offset(topic, 100)
    # No commit is scheduled, so the kill always comes before one.
    process = streams.start(topic.input(NAMED | {"auto.commit.interval.ms": 60_000}, start=start), BACK)
    soon(lambda: len(numbers(millpond)) == there if there else topic.offsets() == {0: 0})
    errors = streams.finish(process, status=-signal.SIGKILL, stop=signal.SIGKILL)
    topic.send_numbers(140)
    streams.run(topic.input(NAMED, start=start, stop_at_end=True), BACK)
    assert set(numbers(millpond)) == set(range(there + 140))
    assert "the group's offset 100 is past the end" in errors


@pytest.mark.parametrize(("start", "oldest"), [("earliest", 5000), ("latest", 5000), ("latest", 10_000)])
def test_after_retention_has_passed_the_offset_the_rest_is_read_and_the_loss_counted(
    servers, streams, millpond, start, oldest
):
    topic = servers.topic()
    topic.send_numbers(10_000)
    set_offset(topic, 100)
    expire(topic, oldest)
    for expired in (oldest - 100, 0):
        errors = streams.run(topic.input(start=start, stop_at_end=True), BACK).stderr
        assert numbers(millpond) == list(range(oldest, 10_000))
        assert topic.offsets() == {0: 10_000}
        assert millpond.report().get("expired", 0) == expired
        assert (f"{expired} messages, the offsets 100 to {oldest - 1}, expired" in errors) == (expired > 0)


@pytest.mark.parametrize("oldest", [500, 1000])
def test_messages_that_expire_in_mid_run_are_counted(servers, streams, millpond, oldest):
    topic = servers.topic()
    topic.send_numbers(10)
    process = streams.start(topic.input(start="earliest"), BACK)
    soon(lambda: topic.offsets() == {0: 10})
    process.send_signal(signal.SIGSTOP)
    # The broker answers the fetch that was waiting, with nothing.
    time.sleep(0.5)
    topic.send_numbers(990)
    expire(topic, oldest)
    process.send_signal(signal.SIGCONT)
    soon(lambda: topic.offsets() == {0: 1000})
    streams.drain(process)
    assert numbers(millpond) == [*range(10), *range(oldest, 1000)]
    assert millpond.report()["expired"] == oldest - 10


def test_a_partition_that_is_added_under_start_latest_is_read_whole(servers, streams, millpond):
    topic = servers.topic()
    process = streams.start(topic.input({"topic.metadata.refresh.interval.ms": 200}, start="latest"), BACK)
    soon(lambda: topic.offsets() == {0: 0})
    process.send_signal(signal.SIGSTOP)
    topic.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result()
    soon(lambda: len(topic.admin.list_topics(topic.name, timeout=30).topics[topic.name].partitions) == 2)
    topic.send({"value": json.dumps({"n": n}), "partition": 1} for n in range(5))
    process.send_signal(signal.SIGCONT)
    soon(lambda: topic.offsets().get(1) == 5)
    streams.drain(process)
    assert numbers(millpond) == list(range(5))


@pytest.mark.parametrize("bad", ["{broken", '{"n": -1, "kafka_offset": 7}'])
def test_the_offset_stops_exactly_at_a_bad_message_until_there_is_an_error_output(
    servers, streams, millpond, bad
):
    topic = servers.topic()
    topic.send_numbers(1000)
    topic.send([{"value": bad}])
    topic.send_numbers(5)
    source = topic.input(stop_at_end=True, columns="offset")
    for _ in range(2):
        assert "partition 0, line 1000" in streams.run(source, BACK, status=1).stderr
        assert topic.offsets() == {0: 1000}
        assert numbers(millpond) == list(range(1000))
    streams.run(source, BACK, error_output=REJECTS)
    assert numbers(millpond) == list(range(1005))
    assert [(record["line"], record["raw"]) for record in millpond.lines("rejects")] == [(1000, bad)]
    assert topic.offsets() == {0: 1006}


@pytest.mark.parametrize("stop_at_end", [False, True])
def test_offsets_pass_the_markers_and_aborted_records_at_the_end(servers, streams, millpond, stop_at_end):
    topic = servers.topic(2)
    producer = kafka.Producer(servers.client | {"transactional.id": topic.name})
    producer.init_transactions()
    endings = [producer.commit_transaction, producer.abort_transaction, producer.abort_transaction]
    for n, (partition, end) in enumerate(zip([0, 0, 1], endings, strict=True)):
        producer.begin_transaction()
        producer.produce(topic.name, json.dumps({"n": n}), partition=partition)
        producer.flush()
        end()
    # The broker writes a marker a little after it has answered.
    watcher = kafka.Consumer(servers.client | {"group.id": "watcher"})
    soon(lambda: watcher.get_watermark_offsets(kafka.TopicPartition(topic.name, 1)) == (0, 2))
    watcher.close()
    process = streams.start(topic.input(stop_at_end=stop_at_end), BACK)
    soon(lambda: topic.offsets() == {0: 4, 1: 2})
    streams.finish(process, stop=None if stop_at_end else signal.SIGTERM)
    assert numbers(millpond) == [0]
    assert millpond.report().get("expired", 0) == 0


def test_a_commit_that_fails_gets_a_warning_and_is_tried_again(servers, streams):
    topic = servers.topic()
    topic.send_numbers(1)
    process = streams.start(topic.input(), BACK, "--quiet")
    soon(lambda: topic.offsets() == {0: 1})

    def limit_commits(operation, value):
        entry = ConfigEntry("max.message.bytes", value, incremental_operation=operation)
        resource = ConfigResource("topic", "__consumer_offsets", incremental_configs=[entry])
        topic.admin.incremental_alter_configs([resource])[resource].result()

    limit_commits(AlterConfigOpType.SET, "1")
    try:
        soon(lambda: topic.send_numbers(1) or select.select([process.stderr], [], [], 0.5)[0])
        assert b"a commit of the group's offsets failed" in process.stderr.readline()
    finally:
        limit_commits(AlterConfigOpType.DELETE, None)
    soon(lambda: topic.offsets() == {0: topic.sent})
    streams.drain(process)
