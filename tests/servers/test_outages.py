"""A server is stopped in mid-run."""

import json
import os
import re
import signal
import threading
import time
from pathlib import Path

GONE = "(Connection refused|Disconnected)"
PADDING = "x" * 4000
SMALL_QUEUE = {"max_queued_bytes": "4MiB"}


def peak_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) << 10


class Feeder(threading.Thread):
    """Writes numbered lines of 4 kB to a process for as long as it takes them."""

    def __init__(self, process):
        super().__init__(daemon=True)
        self.process, self.lines, self.is_wanted = process, 0, True
        self.start()

    def run(self):
        try:
            while self.is_wanted:
                self.process.stdin.write(f'{{"n":{self.lines},"padding":"{PADDING}"}}\n'.encode())
                self.lines += 1
        except BrokenPipeError:
            pass

    def is_held_back(self):
        before = self.lines
        time.sleep(1)
        return self.lines == before


def test_while_the_broker_is_away_nothing_is_acknowledged_and_then_all_goes_on(
    outage, lake, streams, millpond
):
    target, abandoned, read = outage.topic(), outage.topic(), outage.topic(3)
    patient = {"drain_stall_seconds": 120, "properties": {"queue.buffering.max.kbytes": 4096}}
    writer = streams.start({"type": "stdin"}, target.output(**patient, **SMALL_QUEUE))
    file = streams.file({"type": "stdin"}, abandoned.output(drain_stall_seconds=2))
    hasty = millpond.start("run", file, "--report", "hasty.json")
    reader = streams.start(read.input(), lake.output(max_file_age=0.2))
    # A stopping broker may fall silent before it closes its connections. The limit must outlast that.
    quitter = streams.start(read.input(group=read.group + "-2", max_outage=8), {"type": "drop"})
    for process in (writer, hasty):
        process.stdin.write(b'{"n":-1}\n')
        process.stdin.flush()
    read.send_numbers(3000)
    millpond.wait_until(lambda: target.read() and abandoned.read() and len(read.committed()) == 3000)

    outage("stop", "kafka")
    feeder = Feeder(writer)
    hasty.stdin.write(b'{"n":0}\n' * 500)
    errors = streams.finish(hasty, status=1)
    assert re.search(f'error: egress "hot" .*{outage.broker}.*{GONE}', errors), errors
    (report,) = json.loads((millpond.folder / "hasty.json").read_text())["egress"]
    assert (report["accepted"], report["delivered"]) == (501, 1)
    errors = streams.finish(quitter, status=1)
    assert re.search(f"error: Kafka at {outage.broker}.*max_outage.*{GONE}", errors), errors
    millpond.wait_until(feeder.is_held_back)
    assert peak_bytes(writer) < 200 << 20
    feeder.is_wanted = False

    outage("start", "kafka")
    feeder.join()
    streams.finish(writer)
    assert [value["n"] for value in target.values()] == list(range(-1, feeder.lines))
    read.send_numbers(3000)
    millpond.wait_until(lambda: len(set(lake.numbers())) == 6000)
    read.reconnect()
    millpond.wait_until(lambda: len(read.committed()) == 6000)
    assert "waits for the brokers" in streams.drain(reader)


def test_max_outage_ends_a_source_whose_broker_is_paused(servers, streams, millpond):
    topic = servers.topic()
    process = streams.start(topic.input(max_outage=1), {"type": "drop"})
    millpond.wait_until(lambda: topic.shares() == [1])
    broker = json.loads(servers("status"))["pids"]["kafka"]
    os.kill(broker, signal.SIGSTOP)
    try:
        process.wait(timeout=20)
    finally:
        os.kill(broker, signal.SIGCONT)
    assert "no broker has answered for 1s (max_outage)" in streams.finish(process, status=1)


def test_neither_a_long_fetch_nor_a_pause_of_the_source_is_an_outage(servers, streams, millpond):
    topic = servers.topic()
    source = topic.input({"fetch.wait.max.ms": 3000}, max_outage=1)
    process = streams.start(source, {"type": "jsonl", "path": "back"})
    millpond.wait_until(lambda: topic.shares() == [1])
    time.sleep(3)
    process.send_signal(signal.SIGSTOP)
    time.sleep(4.5)
    process.send_signal(signal.SIGCONT)
    topic.send_numbers(1)
    millpond.wait_until(lambda: millpond.lines("back") or process.poll() is not None)
    assert "warning" not in streams.drain(process)


def test_while_the_store_is_away_no_offset_moves_and_then_all_goes_on(outage, lake, streams, millpond, size):
    topic = outage.topic(3)
    # The outage is longer than the time after which a member that does not poll is evicted.
    short_poll_limit = {
        "max.poll.interval.ms": 3000,
        "group.protocol": "consumer",
        "heartbeat.interval.ms": None,
    }
    source = topic.input(short_poll_limit | {"queued.max.messages.kbytes": 4096})
    sink = lake.output(max_file_age=0.2, drain_stall_seconds=120, **SMALL_QUEUE)
    process = streams.start(source, sink)
    hasty = streams.start({"type": "stdin"}, lake.output(max_file_age=0.1, drain_stall_seconds=2))
    hasty.stdin.write(b'{"n":-1}\n')
    hasty.stdin.flush()
    topic.send_numbers(3000)
    millpond.wait_until(lambda: len(topic.committed()) == 3000 and -1 in lake.numbers())

    outage("stop", "s3")
    topic.send_numbers(size)
    # More bytes than the process may hold.
    wide = range(topic.sent, topic.sent + 75_000)
    topic.sent = wide.stop
    topic.send({"value": f'{{"n":{n},"note":"{PADDING}"}}', "partition": n % 3} for n in wide)
    hasty.stdin.write(b'{"n":-2}\n')
    errors = streams.finish(hasty, status=1)
    assert all(words in errors for words in ['egress "cold"', lake.url, "Connection refused"]), errors
    assert millpond.report()["egress"][0]["delivered"] == 1
    for _ in range(8):
        time.sleep(0.5)
        assert (len(topic.committed()), topic.shares()) == (3000, [3])
    assert peak_bytes(process) < 200 << 20

    outage("start", "s3")
    millpond.wait_until(lambda: len(topic.committed()) == topic.sent)
    streams.drain(process)
    assert sorted(lake.numbers()) == list(range(-1, topic.sent))
