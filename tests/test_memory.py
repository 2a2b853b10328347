"""A slow sink slows the source, and builds no backlog."""

import re
import threading
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc for peak memory")

# Standard input comes last, and keeps the process there until its peak has been read.
CONFIG = """
batching: {max_queued_bytes: 16MiB, batch_bytes: 8MiB}
streams:
  - input: {type: file, path: [FILES "-"]}
    pipeline:
      thread_num: 2
      processors: [{type: json_to_arrow}, {type: batch, count: 5000, timeout_ms: 100, max_bytes: 4MiB}]
    output: {type: stdout}
"""
CHUNK = b"".join(b'{"n":%d,"text":"%s"}\n' % (n, b"x" * 180) for n in range(5000))
# Several times what the queue holds.
CHUNKS = 80


def run(millpond, files=0, piped=0, seconds_per_chunk=0.0):
    """Returns the peak memory and the seconds per chunk. `files` and `piped` are multiples of CHUNKS."""
    (millpond.folder / "rows").write_bytes(CHUNK * CHUNKS)
    process = millpond.start("run", millpond.write("pond.yaml", CONFIG.replace("FILES", "rows, " * files)))

    def feed():
        for _ in range(piped * CHUNKS):
            process.stdin.write(CHUNK)
        process.stdin.flush()

    feeder = threading.Thread(target=feed)
    feeder.start()
    chunks, started = (files + piped) * CHUNKS, time.monotonic()
    for chunk in range(1, chunks + 1):
        assert process.stdout.read(len(CHUNK)) == CHUNK
        time.sleep(max(0, started + chunk * seconds_per_chunk - time.monotonic()))
    pace = (time.monotonic() - started) / chunks
    # The peak that `wait4` gives would include this interpreter's, from before the exec.
    peak = int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())[1]) << 10
    feeder.join()
    process.stdin.close()
    assert process.wait() == 0
    return peak, pace


def bound(millpond):
    return int(re.search(r"In all.*: (\d+) bytes", millpond("check", "pond.yaml").stdout)[1])


def test_with_a_sink_ten_times_slower_peak_memory_is_flat_and_under_the_bound(millpond):
    _, pace = run(millpond, files=1)
    once, _ = run(millpond, files=2, seconds_per_chunk=10 * pace)
    tenfold, _ = run(millpond, files=20, seconds_per_chunk=10 * pace)
    print(f"bound {bound(millpond)}, peak {once}, peak at ten times the input {tenfold}")
    assert tenfold < 1.25 * once
    assert tenfold < bound(millpond)


def test_input_from_a_pipe_stays_under_the_bound(millpond):
    """A pipe's reads come in many sizes, so the pool of free buffers and the peak grow slowly."""
    _, pace = run(millpond, piped=1)
    peak, _ = run(millpond, piped=5, seconds_per_chunk=10 * pace)
    print(f"peak {peak}")
    assert peak < bound(millpond) < 5 * CHUNKS * len(CHUNK)
