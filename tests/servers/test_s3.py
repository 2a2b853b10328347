"""What the file sinks leave in a bucket."""

import http.client
import http.server
import json
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass

import pyarrow.fs
import pyarrow.parquet as pq
import pytest


def noise(rows):
    """Lines of 10 kB."""
    chance = random.Random(1)
    return "".join(json.dumps({"n": n, "noise": chance.randbytes(5000).hex()}) + "\n" for n in range(rows))


@dataclass
class Reply:
    """A reply that replaces the store's. With no `body`, the store's reply follows `spaces` seconds of
    spaces."""

    status: int = 200
    body: bytes | None = None
    takes_effect: bool = False
    spaces: float = 0


def error(code):
    return f"<Error><Code>{code}</Code><Message>Try again.</Message><ETag>0</ETag></Error>".encode()


def step(request):
    """Which step of an upload a request is."""
    if request.command == "POST":
        return "complete" if "uploadId" in request.path else "begin"
    return "part" if "partNumber" in request.path else request.command.lower()


class Relay(http.server.BaseHTTPRequestHandler):
    """Forwards requests to the store. The server's `fault` gets each request and how often it has come. It
    returns a status or bytes to refuse the request with, "lose" to forward it and lose the reply, or a
    Reply."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.tries[self.command, self.path] += 1
        fault = self.server.fault(self, self.server.tries[self.command, self.path])
        if isinstance(fault, int):
            self.send_error(fault)
            return
        if isinstance(fault, bytes):
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n" + fault)
            return
        if isinstance(fault, Reply) and not fault.takes_effect:
            self.answer(fault)
            return
        store = http.client.HTTPConnection(self.server.store)
        store.request(self.command, self.path, body, self.headers)
        answer = store.getresponse()
        content = answer.read()
        if isinstance(fault, Reply):
            self.answer(fault, content)
        elif fault != "lose":
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def answer(self, reply, content=b""):
        self.send_response_only(reply.status)
        self.end_headers()
        for _ in range(int(reply.spaces * 10)):
            self.wfile.write(b" ")
            time.sleep(0.1)
        self.wfile.write(content if reply.body is None else reply.body)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def log_message(self, *_):
        pass


@pytest.fixture
def relay(servers):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        relay.store, relay.tries = servers.s3["http"].removeprefix("http://"), Counter()
        relay.url = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()


def test_pipe_writes_partitions_over_tls_with_the_usual_variables(servers, lake, millpond):
    environment = {
        "AWS_ENDPOINT_URL": servers.s3["https"],
        "AWS_CA_BUNDLE": servers.certificate,
        "AWS_ACCESS_KEY_ID": servers.user,
        "AWS_SECRET_ACCESS_KEY": servers.password,
    }
    rows = [{"n": 0, "city": "Zürich"}, {"n": 1, "city": "../a b"}]
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    millpond("pipe", "--to", f"parquet:{lake.url}city={{city}}/", stdin=lines, env=environment)
    found = {key.split("/")[1]: lake.table(key).to_pylist() for key in lake.objects()}
    assert found == {"city=Zürich": rows[:1], "city=..%2Fa b": rows[1:]}
    assert not lake.unfinished()


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_a_large_file_goes_in_parts_and_a_small_one_whole(lake, streams, millpond, kind):
    source = {"type": "file", "path": millpond.write("noise", noise(2001))}
    more = {"compression": "none"} if kind == "parquet" else {}
    streams.run(source, lake.output(type=kind, max_file_rows=2000, **more))
    objects = sorted(lake.objects().items())
    assert [tag.strip('"').partition("-")[2] for _, tag in objects] == ["3", ""]
    if kind == "jsonl":
        rows = [json.loads(line) for key, _ in objects for line in lake.get(key).splitlines()]
    else:
        rows = [row for key, _ in objects for row in lake.table(key).to_pylist()]
    assert rows == millpond.lines("noise")
    assert not lake.unfinished()


def test_requests_that_fail_or_lose_their_answers_double_nothing(lake, streams, millpond, relay):
    relay.fault = lambda _, tries: {1: 503, 2: "lose"}.get(tries)
    source = {"type": "file", "path": millpond.write("noise", noise(2001))}
    sink = lake.output(type="jsonl", max_file_rows=2000, endpoint=relay.url, connect_timeout="off")
    streams.run(source, sink, count=100)
    rows = [json.loads(line) for key in sorted(lake.objects()) for line in lake.get(key).splitlines()]
    assert rows == millpond.lines("noise")


@pytest.mark.parametrize("status", [403, 503])
def test_an_upload_that_cannot_be_completed_is_aborted(lake, streams, millpond, relay, status):
    relay.fault = lambda request, _: (
        status if request.command == "POST" and "uploadId" in request.path else None
    )
    source = {"type": "file", "path": millpond.write("noise", noise(1000))}
    sink = lake.output(type="jsonl", endpoint=relay.url, drain_stall_seconds=6 if status == 503 else 120)
    assert str(status) in streams.run(source, sink, status=1).stderr
    assert any("partNumber=2" in path for _, path in relay.tries)
    assert millpond.report()["egress"][0]["delivered"] == 0
    assert not lake.objects()
    millpond.wait_until(lambda: not lake.unfinished())


def write_large_and_small(lake, streams, millpond, relay, env=None, **more):
    """Writes one object in parts and one in a single request, and checks that each row is there once."""
    source = {"type": "file", "path": millpond.write("noise", noise(901))}
    sink = lake.output(type="jsonl", max_file_rows=900, endpoint=relay.url, connect_timeout="off", **more)
    errors = streams.run(source, sink, env=env).stderr
    rows = [json.loads(line) for key in sorted(lake.objects()) for line in lake.get(key).splitlines()]
    assert rows == millpond.lines("noise")
    assert not lake.unfinished()
    return errors


@pytest.mark.parametrize("word", ["InternalError", "SlowDown"])
def test_a_key_may_hold_the_name_of_an_error(lake, streams, millpond, relay, word):
    # This login may not read, so the sink has to understand the completion's own reply.
    relay.fault = lambda request, _: 403 if request.command == "HEAD" else None
    assert "warning" not in write_large_and_small(
        lake, streams, millpond, relay, path=f"{lake.url}code={word}/"
    )


PASSING = {
    "error": Reply(body=error("ServiceUnavailable")),
    "spaces": Reply(body=b" \n "),
    "cut off": Reply(body=b'<?xml version="1.0"?><Compl'),
    "throttled": Reply(400, error("ThrottlingException")),
}


@pytest.mark.parametrize("reply", PASSING)
def test_a_200_with_no_result_and_a_400_for_throttling_are_tried_again(lake, streams, millpond, relay, reply):
    failed = set()

    def fail_each_step_once(request, _):
        if request.command in ("PUT", "POST") and step(request) not in failed:
            failed.add(step(request))
            return PASSING[reply]

    relay.fault = fail_each_step_once
    write_large_and_small(lake, streams, millpond, relay)
    assert failed == {"begin", "part", "complete", "put"}


@pytest.mark.parametrize("body", [error("InternalError"), b"  "], ids=["error", "spaces"])
def test_after_an_unclear_reply_an_object_that_exists_is_not_sent_again(lake, streams, millpond, relay, body):
    sent = []

    def garble(request, _):
        if step(request) in ("complete", "put"):
            sent.append(step(request))
            return Reply(body=body, takes_effect=True)

    relay.fault = garble
    write_large_and_small(lake, streams, millpond, relay)
    assert sorted(sent) == ["complete", "put"]


def test_a_completion_that_is_kept_alive_may_outlast_the_timeout_and_the_stall_limit(
    lake, streams, millpond, relay
):
    slow = Reply(takes_effect=True, spaces=4)
    relay.fault = lambda request, _: {"complete": slow, "head": 403}.get(step(request))
    write_large_and_small(lake, streams, millpond, relay, env={"AWS_TIMEOUT": "3s"}, drain_stall_seconds=2)


def test_virtual_hosted_style_does_not_lose_the_buckets_name(servers, lake, streams):
    style = {"AWS_VIRTUAL_HOSTED_STYLE_REQUEST": "true"}
    # Without the bucket's name, the store would take the first folder for it.
    elsewhere = lake.output(path=f"s3://absent/{servers.bucket}/{lake.prefix}")
    assert "s3://absent/" in streams.run(streams.lines([{"n": 1}]), elsewhere, status=2, env=style).stderr
    streams.run(streams.lines([{"n": 2}]), lake.output(), env=style)
    assert lake.numbers() == [2]


@pytest.mark.parametrize(("connect_timeout", "status"), [(5, 2), ("off", 1)])
def test_an_endpoint_that_leads_to_another_bucket_is_refused(servers, lake, streams, connect_timeout, status):
    endpoint = f"{servers.s3['http']}/{servers.bucket}"
    sink = lake.output(path=f"s3://{lake.prefix}", endpoint=endpoint, connect_timeout=connect_timeout)
    errors = streams.run(streams.lines([{"n": 1}]), sink, status=status).stderr
    assert f'takes this address for the bucket "{servers.bucket}"' in errors
    assert not lake.objects()


def test_a_later_run_continues_the_columns_of_its_prefix(servers, lake, streams, millpond):
    sink = lake.output(path=lake.url + "p={p}/")
    streams.run(streams.lines([{"p": "a", "n": 0, "price": 10}, {"p": "b", "n": 1, "price": 12}]), sink)
    odd, drifted = {"p": "b", "n": "n/a"}, {"p": "b", "n": 2, "price": 0.4, "late": "x"}
    streams.run(streams.lines([odd, drifted]), sink, error_output={"type": "jsonl", "path": "rejects"})
    assert [json.loads(record["raw"]) for record in millpond.lines("rejects")] == [odd]

    first = min(lake.objects())
    assert first.startswith(lake.prefix + "p=a/") and lake.table(first).num_rows == 0
    login = {"access_key": servers.user, "secret_key": servers.password, "region": "us-east-1"}
    store = pyarrow.fs.S3FileSystem(endpoint_override=servers.s3["http"], **login)
    rows = pq.read_table(f"{servers.bucket}/{lake.prefix}", filesystem=store).sort_by("n").to_pylist()
    assert rows == [
        {"p": "a", "n": 0, "price": 10, "late": None},
        {"p": "b", "n": 1, "price": 12, "late": None},
        drifted,
    ]


def test_a_prefix_that_may_not_be_listed_gets_one_warning_and_all_its_rows(lake, streams, relay):
    relay.fault = lambda request, _: Reply(403, error("AccessDenied")) if request.command == "GET" else None
    sink = lake.output(path=lake.url + "p={p}/", endpoint=relay.url)
    errors = streams.run(streams.lines({"p": n % 3, "n": n} for n in range(30)), sink).stderr
    assert errors.count("warning") == errors.count("AccessDenied") == 1
    assert sorted(lake.numbers()) == list(range(30))


def test_a_refusal_that_repeats_a_long_token_shows_none_of_it(lake, streams, relay):
    relay.fault = lambda request, _: f"bad token {request.headers['x-amz-security-token']}".encode()
    sink = lake.output(endpoint=relay.url, session_token="hush" * 250)
    errors = streams.run(streams.lines([{"n": 1}]), sink, status=2).stderr
    assert "bad token <secret>" in errors and "hush" not in errors


def test_close_waits_while_a_slow_store_takes_one_file_after_another(lake, streams, relay):
    # The one flush is confirmed only with the last file, well past the stall limit.
    relay.fault = lambda *_: time.sleep(0.2)
    sink = lake.output(path=lake.url + "{n}/", endpoint=relay.url, drain_stall_seconds=3)
    streams.run(streams.lines({"n": n} for n in range(25)), sink)
    assert sorted(lake.numbers()) == list(range(25))


def test_a_process_that_is_killed_leaves_no_object(lake, streams, millpond):
    process = streams.start({"type": "stdin"}, lake.output(type="jsonl"))
    process.stdin.write(noise(1000).encode())
    process.stdin.flush()
    millpond.wait_until(lake.unfinished)
    process.kill()
    assert not lake.objects()
