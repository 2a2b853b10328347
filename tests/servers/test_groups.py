"""From a topic to Parquet on S3, while processes come and go."""

import contextlib
import random
import re
import signal
import time
from pathlib import Path

import pytest

KILLS = 5


def test_with_no_kill_each_message_is_stored_once(servers, lake, streams, size):
    topic = servers.topic(6)
    topic.send_numbers(size)
    for _ in range(2):
        streams.run(topic.input(stop_at_end=True), lake.output(max_file_rows=size // 7), count=10_000)
        assert sorted(lake.numbers()) == list(range(size))
        assert topic.committed() == set(range(size))


def test_through_repeated_kills_no_offset_passes_what_is_stored(servers, lake, streams, millpond, size):
    topic, chance = servers.topic(6), random.Random(1)
    # A static member that restarts need not wait for the dead process's session to end.
    member = {"group.instance.id": "only"}
    sink = lake.output(max_file_rows=size // 53, max_file_age=0.5)
    cut_short = 0

    def passed():
        committed = topic.committed()
        assert committed <= set(lake.numbers())
        return len(committed)

    for _ in range(KILLS):
        before = passed()
        topic.send_numbers(size // KILLS // 2)
        process = streams.start(topic.input(member), sink)
        millpond.wait_until(lambda before=before: passed() > before)
        topic.send_numbers(size // KILLS // 2)
        time.sleep(chance.uniform(0, 0.2))
        streams.finish(process, status=-signal.SIGKILL, stop=signal.SIGKILL)
        cut_short += passed() < topic.sent
    assert cut_short

    streams.run(topic.input(member, stop_at_end=True), sink)
    assert set(lake.numbers()) == topic.committed() == set(range(topic.sent))
    print(
        f"{topic.sent} messages, {len(lake.numbers()) - topic.sent} repeated, {cut_short} kills in mid-flow"
    )


def test_three_processes_share_a_topic_while_one_dies_and_one_joins(servers, lake, streams, millpond, size):
    topic = servers.topic(6)

    def join():
        return streams.start(topic.input({"session.timeout.ms": 2000}), lake.output(max_file_age=1))

    members = [join() for _ in range(3)]
    millpond.wait_until(lambda: topic.shares() == [2, 2, 2])
    topic.send_numbers(size // 4)
    millpond.wait_until(lake.numbers)
    topic.send_numbers(size // 4)
    members.pop().kill()
    millpond.wait_until(lambda: topic.shares() == [3, 3])
    assert topic.committed() <= set(lake.numbers())
    topic.send_numbers(size // 4)
    members.append(join())
    millpond.wait_until(lambda: topic.shares() == [2, 2, 2])
    topic.send_numbers(size // 4)
    millpond.wait_until(lambda: len(topic.committed()) == topic.sent)
    for member in members:
        assert re.search(r"[1-9][\d,]* published", streams.drain(member))
    assert set(lake.numbers()) == set(range(topic.sent))


@pytest.mark.parametrize(
    "protocol",
    [
        {},
        {"partition.assignment.strategy": "cooperative-sticky"},
        {"group.protocol": "consumer", "heartbeat.interval.ms": None},
    ],
    ids=["eager", "cooperative", "consumer"],
)
def test_members_that_join_and_leave_in_good_order_repeat_nothing(servers, lake, streams, millpond, protocol):
    topic = servers.topic(4)
    topic.send_numbers(4000)
    # The member's files stay open, so only the rebalance can make it confirm the messages that it has read.
    source, sink = topic.input(protocol), lake.output()
    first = millpond.start("run", streams.file(source, sink), "--flush-log", "flushes")
    millpond.wait_until(lambda: sum(flush["rows"] for flush in millpond.lines("flushes")) == 4000)
    assert not topic.committed()
    second = streams.start(source, sink)
    millpond.wait_until(lambda: topic.shares() == [2, 2])
    topic.send_numbers(4000)
    assert "warning" not in streams.drain(first)
    millpond.wait_until(lambda: topic.shares() == [4])
    assert "warning" not in streams.drain(second)
    streams.run(topic.input(stop_at_end=True), sink)
    assert sorted(lake.numbers()) == list(range(8000))


def test_what_a_failed_sink_did_not_confirm_is_read_again(servers, lake, streams):
    topic = servers.topic(2)
    topic.send_numbers(3000)
    full = {"type": "jsonl", "path": "/dev/full", "drain_stall_seconds": 0.5}
    streams.run(topic.input(stop_at_end=True), full, status=1)
    assert not topic.committed()
    streams.run(topic.input(stop_at_end=True), lake.output())
    assert sorted(lake.numbers()) == list(range(3000))


def test_no_thread_of_a_client_takes_the_hosts_signals(servers, lake, streams, millpond):
    topic = servers.topic()
    process = streams.start(topic.input(), [lake.output(), servers.topic().output()])
    millpond.wait_until(lambda: topic.shares() == [1])
    names = set()
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = dict(line.split(":\t", 1) for line in (task / "status").read_text().splitlines())
            if status["Name"].startswith(("rdk:", "millpond-s3")):
                names.add(status["Name"])
                assert all(int(status["SigBlk"], 16) >> (n - 1) & 1 for n in (signal.SIGINT, signal.SIGPIPE))
    assert {"rdk:main", "millpond-s3"} <= names
