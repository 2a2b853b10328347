"""From a topic to a Delta table on S3: each message once, while processes die, sleep and join."""

import http.client
import http.server
import itertools
import json
import random
import re
import signal
import threading
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake


class Table:
    def __init__(self, servers, lake):
        self.servers, self.lake = servers, lake

    def output(self, **more):
        return self.lake.output(type="delta", **more)

    def version(self):
        return sum(key.endswith(".json") for key in self.lake.objects()) - 1

    def options(self):
        return {
            "endpoint": self.servers.s3["http"],
            "access_key_id": self.servers.user,
            "secret_access_key": self.servers.password,
            "region": "us-east-1",
            "allow_http": "true",
        }

    def numbers(self):
        if self.version() < 0:
            return []
        rows = DeltaTable(self.lake.url, storage_options=self.options()).to_pyarrow_table(columns=["n"])
        return sorted(rows["n"].to_pylist())


@pytest.fixture
def table(servers, lake):
    return Table(servers, lake)


@pytest.fixture
def proxy(servers):
    """A proxy in front of the store. Its `meddle` gets a request's method and path, and a function to forward
    it.

    `meddle` returns the reply's status, or None to hang up."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def serve(self):
            body, reply = self.rfile.read(int(self.headers.get("Content-Length", 0))), {}

            def pass_on():
                store = http.client.HTTPConnection(servers.s3["http"].removeprefix("http://"))
                store.request(self.command, self.path, body, dict(self.headers))
                got = store.getresponse()
                reply.update(status=got.status, headers=got.getheaders(), body=got.read())
                store.close()
                return got.status

            if status := server.meddle(self.command, self.path, pass_on):
                if status != reply.get("status"):
                    reply.update(headers=[("ETag", '"1"'), ("Content-Length", "0")], body=b"")
                self.send_response_only(status)
                for name, value in reply["headers"]:
                    if name.lower() not in ("connection", "transfer-encoding"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply["body"])

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.url, server.meddle = f"http://127.0.0.1:{server.server_port}", lambda _, __, pass_on: pass_on()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def is_commit(method, path):
    return method == "PUT" and path.endswith(".json")


def test_three_members_with_kills_a_pause_and_a_newcomer_store_each_message_once(
    servers, table, streams, millpond, size
):
    topic, chance = servers.topic(6), random.Random(5)

    def join(commit_interval=0.3):
        # The group's offsets lag behind the table, so a kill leaves messages that are read again.
        source = topic.input({"session.timeout.ms": 2000, "auto.commit.interval.ms": 1000})
        return streams.start(source, table.output(commit_interval=commit_interval))

    def send_and_wait_for_a_commit():
        version = table.version()
        topic.send_numbers(size // 10)
        millpond.wait_until(lambda: table.version() > version)
        topic.send_numbers(size // 10)
        time.sleep(chance.uniform(0, 0.2))

    # The last member is paused later. It seldom commits, so that it holds rows at that time.
    members = [join(), join(), join(commit_interval=4)]
    millpond.wait_until(lambda: topic.shares() == [2, 2, 2])
    for victim in range(2):
        send_and_wait_for_a_commit()
        streams.finish(members[victim], status=-signal.SIGKILL, stop=signal.SIGKILL)
        members[victim] = join()
    millpond.wait_until(lambda: topic.shares() == [2, 2, 2])
    send_and_wait_for_a_commit()
    members[2].send_signal(signal.SIGSTOP)
    millpond.wait_until(lambda: topic.shares() == [3, 3])
    send_and_wait_for_a_commit()
    members[2].send_signal(signal.SIGCONT)
    members.append(join())
    send_and_wait_for_a_commit()
    millpond.wait_until(lambda: sum(topic.offsets().values()) == topic.sent and len(topic.shares()) == 4)
    skipped = 0
    for member in members:
        skipped += sum(map(int, re.findall(r"(\d+) skipped", streams.drain(member))[-1:]))
    assert table.numbers() == list(range(topic.sent))
    print(f"{topic.sent} messages, {table.version() + 1} commits, {skipped} skipped by those that ended well")


@pytest.mark.parametrize("first", ["old", "new"])
def test_a_member_that_commits_after_it_has_lost_its_partition_doubles_nothing(
    servers, table, streams, millpond, first
):
    topic = servers.topic()

    def join(name):
        egresses = [table.output(commit_interval=1000), {"type": "jsonl", "path": name}]
        return streams.start(topic.input({"session.timeout.ms": 2000}, handover_timeout="off"), egresses)

    members = {"old": join("old")}
    topic.send_numbers(100)
    millpond.wait_until(lambda: len(millpond.lines("old")) == 100)
    members["old"].send_signal(signal.SIGSTOP)
    members["new"] = join("new")
    topic.send_numbers(200)
    millpond.wait_until(lambda: len(millpond.lines("new")) == 300)
    for name in sorted(members, key=lambda name: name != first):
        members[name].send_signal(signal.SIGTERM)
        streams.finish(members[name], stop=signal.SIGCONT)
    assert table.numbers() == list(range(300))


def test_a_crash_at_each_request_of_a_commit_doubles_and_loses_nothing(servers, table, streams, proxy):
    topic, crashes = servers.topic(2), []
    source = topic.input({"group.instance.id": "only"}, stop_at_end=True)
    for step in itertools.count():
        steps, started = itertools.count(), threading.Event()

        def meddle(method, path, pass_on, step=step, steps=steps, started=started):
            def crashes_at(moment):
                # A commit starts with its first file.
                if method == "PUT" and path.endswith(".parquet"):
                    started.set()
                if started.is_set() and next(steps) == step:
                    crashes.append((moment, is_commit(method, path)))
                    process.kill()  # noqa: B023
                    return True
                return False

            status = None if crashes_at("before") else pass_on()
            return None if status is None or crashes_at("after") else status

        proxy.meddle = meddle
        topic.send_numbers(20)
        process = streams.start(source, table.output(endpoint=proxy.url))
        _, said = process.communicate(timeout=120)
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL, said
    assert {("before", True), ("after", True)} <= set(crashes)
    assert table.numbers() == list(range(topic.sent))
    print(f"{len(crashes)} steps")


@pytest.mark.parametrize("fate", ["made", "not made", "made late"])
def test_a_commit_with_no_reply_is_settled_by_the_log(table, streams, proxy, fate):
    lost = []

    def meddle(method, path, pass_on):
        if not is_commit(method, path):
            return pass_on()
        if lost:
            if fate == "made late":
                lost[0]()
            return pass_on()
        lost.append(pass_on)
        if fate == "made":
            pass_on()
        return None

    proxy.meddle = meddle
    # These rows have no position, so only the commit's own id shows whether it was made.
    source = {"type": "memory", "messages": [json.dumps({"n": n}) for n in range(3)]}
    streams.run(source, table.output(endpoint=proxy.url))
    assert lost and (table.numbers(), table.version()) == ([0, 1, 2], 0)


def test_a_store_that_ignores_the_condition_of_a_put_is_refused(table, streams, proxy):
    def meddle(_, __, pass_on):
        status = pass_on()
        return 200 if status == 412 else status

    proxy.meddle = meddle
    said = streams.run(streams.lines([{"n": 1}]), table.output(endpoint=proxy.url), status=2).stderr
    assert "conditional puts" in said and not table.lake.objects()


def test_an_internal_error_at_any_request_of_the_start_is_tried_again(table, streams, proxy):
    source = streams.lines([{"n": 1}])
    streams.run(source, table.output())

    def run_with_an_error_at(failing):
        """Returns how many requests the run made. The table has the file already, so the run only starts."""
        requests = itertools.count()
        proxy.meddle = lambda _, __, pass_on: 500 if next(requests) == failing else pass_on()
        streams.run(source, table.output(endpoint=proxy.url))
        return next(requests)

    for failing in range(run_with_an_error_at(None)):
        assert run_with_an_error_at(failing) > failing
    assert (table.numbers(), table.version()) == ([1], 0)


def test_a_store_that_keeps_failing_is_reported_after_the_connect_timeout(table, streams, proxy):
    proxy.meddle = lambda method, _, pass_on: 500 if method == "PUT" else pass_on()
    sink = table.output(endpoint=proxy.url, connect_timeout=1)
    said = streams.run(streams.lines([{"n": 1}]), sink, status=2).stderr
    assert re.search("error: .*cannot write.*500 Internal Server Error", said) and not table.lake.objects()


def test_a_topic_that_is_made_again_is_a_new_source(servers, table, streams, millpond):
    topic = servers.topic()
    topic.send_numbers(50)
    streams.run(topic.input(stop_at_end=True), table.output())
    topic.admin.delete_topics([topic.name])[topic.name].result()
    millpond.wait_until(lambda: topic.name not in servers.topics())
    again = servers.topic(name=topic.name)
    again.group, again.sent = topic.group, 50
    again.send_numbers(20)
    streams.run(again.input(stop_at_end=True), table.output())
    assert table.numbers() == list(range(70))


def test_a_message_whose_rows_are_split_over_commits_gives_each_row_once(
    servers, table, streams, millpond, proxy
):
    topic = servers.topic()
    topic.send([{"value": json.dumps([{"n": 10 * message + n} for n in range(10)])} for message in range(2)])
    source = topic.input({"group.instance.id": "only"}, stop_at_end=True)

    def meddle(method, path, pass_on):
        status = pass_on()
        if is_commit(method, path):
            process.kill()
            return None
        return status

    proxy.meddle = meddle
    process = streams.start(source, table.output(endpoint=proxy.url, commit_interval="1us"), count=3)
    streams.finish(process, status=-signal.SIGKILL)
    assert table.numbers() == [0, 1, 2]
    streams.run(source, table.output())
    assert table.numbers() == list(range(20)) and millpond.report()["egress"][0]["skipped"] == 3


def test_a_table_that_deltalake_made_on_s3_is_widened_and_gets_its_checkpoint(table, streams):
    first, settings = pa.table({"n": [0], "v": [0]}), {"delta.checkpointInterval": "2"}
    write_deltalake(table.lake.url, first, configuration=settings, storage_options=table.options())
    source = streams.lines([{"n": 1, "v": 0.5}])
    for _ in range(2):
        streams.run(source, table.output())
    assert any(key.endswith(".checkpoint.parquet") for key in table.lake.objects())
    assert (table.numbers(), table.version()) == ([0, 1], 2)
