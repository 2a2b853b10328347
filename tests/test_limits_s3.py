"""The limit on an S3 object, at its edge and far above it, under a cap on memory and time.

The store is a stand-in on loopback, since a real one would have to keep 64 GiB.
$MILLPOND_OBJECT_MIB is the size of the large object. With 65536 it is the limit, and takes minutes.
"""

import http.server
import json
import os
import threading
import zlib
from urllib.parse import parse_qs, urlsplit

import conftest
import pytest
from capped import GIB, MIB, capped


class Store(http.server.BaseHTTPRequestHandler):
    """Keeps the length and checksum of each part of each object. Like S3, it takes 10,000 parts at most."""

    protocol_version = "HTTP/1.1"

    def take(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        (number,) = map(int, parse_qs(url.query).get("partNumber", [1]))
        if self.command == "PUT":
            self.server.objects.setdefault(url.path, {})[number] = len(body), zlib.crc32(body)
        answer = b"<Result><UploadId>1</UploadId><ETag>1</ETag></Result>"
        self.send_response_only(200 if number <= 10_000 else 400)
        self.send_header("ETag", "1")
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    do_PUT = do_POST = do_DELETE = take


@pytest.fixture
def store(no_logins):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Store) as store:
        store.objects = {}
        threading.Thread(target=store.serve_forever, daemon=True).start()
        yield store
        store.shutdown()


def upload(millpond, store, paths, max_file_bytes, **options):
    sink = {
        "type": "jsonl",
        "path": "s3://lake/",
        "endpoint": f"http://127.0.0.1:{store.server_port}",
        "access_key_id": "key",
        "secret_access_key": "secret",
        "max_file_bytes": max_file_bytes,
        "max_file_age": "1h",
        "max_unconfirmed_seconds": 3600,
        "max_queued_bytes": "32MiB",
    }
    stream = {"input": {"type": "file", "path": paths}, "pipeline": {"thread_num": 1}, "output": sink}
    return capped(
        millpond, 384 * MIB, "run", millpond.write("pond.yaml", json.dumps({"streams": [stream]})), **options
    )


def test_an_object_ends_at_max_file_bytes_in_constant_memory(millpond, store, monkeypatch):
    count = int(os.environ.get("MILLPOND_OBJECT_MIB", "512")) // 8
    monkeypatch.setattr(conftest, "TIMEOUT_SECONDS", conftest.TIMEOUT_SECONDS + count // 4)
    part = "".join(f"{n:01023}\n" for n in range(8 * 1024))
    upload(millpond, store, [millpond.write("part", part)] * (count + 1), count * 8 * MIB)
    whole = (8 * MIB, zlib.crc32(part.encode()))
    objects = [parts for _, parts in sorted(store.objects.items())]
    assert objects == [dict.fromkeys(range(1, count + 1), whole), {1: whole}]


def test_max_file_bytes_may_be_64_gib_and_no_more(millpond, store):
    line = millpond.write("line", "text\n")
    upload(millpond, store, line, 64 * GIB)
    for size in [64 * GIB + 1, 1 << 50]:
        assert "no max_file_bytes above 64GiB" in upload(millpond, store, line, size, status=2).stderr
    assert list(store.objects.values()) == [{1: (5, zlib.crc32(b"text\n"))}]
