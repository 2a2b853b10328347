"""Signals, threads, asyncio, exit, fork, logging, and callbacks that raise."""

import asyncio
import json
import logging
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import TIMEOUT_SECONDS

import millpond

#: The start of a program whose sink has taken one record, and holds it until `released` is set.
STUCK = """
import contextlib, pathlib, threading, time
entered, released = threading.Event(), threading.Event()
def stuck(flush):
    entered.set()
    released.wait()
builder = millpond.Builder().with_batching(batch_size=1, max_queued_batches=1, drain_stall_seconds=1000)
builder.add_egress(stuck).with_simulation(lag_monitor_interval=None)
pipeline = builder.open()
pipeline.publish("t", {"n": 0})
entered.wait()

# `open` ran on a thread called millpond-wait, and the threads that it started bear that name until they first
# run. The test takes the name as a sign that the program is blocked, so none of those may be left.
while True:
    with contextlib.suppress(OSError):
        if all(name.read_text() != "millpond-wait\\n" for name in pathlib.Path("/proc/self/task").glob("*/comm")):
            break
    time.sleep(0.001)
"""


def wait_until_blocked(process):
    """Returns once the main thread of `process` has handed a waiting call to another thread."""
    while process.poll() is None:
        try:
            if "millpond-wait\n" in [
                name.read_text() for name in Path(f"/proc/{process.pid}/task").glob("*/comm")
            ]:
                return
        except OSError:
            continue
    raise AssertionError(process.communicate())


@pytest.mark.parametrize(
    "call",
    [
        "while True: pipeline.publish('t', {'n': 1}); accepted += 1",
        "pipeline.flush()",
        "pipeline.simulation().advance_to(1000)",
        "pipeline.close()",
    ],
)
def test_ctrl_c_ends_a_wait_and_nothing_that_was_accepted_is_lost(start, call):
    process = start(f"""{STUCK}
accepted = 1
try:
    print("ready")
    {call}
except KeyboardInterrupt:
    released.set()
    print(pipeline.close().egress[0].delivered == accepted)
""")
    assert process.stdout.readline() == "ready\n"
    wait_until_blocked(process)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=TIMEOUT_SECONDS) == ("True\n", "")


def test_ctrl_c_at_exit_gives_up_a_stuck_sink_and_logs_the_loss(start):
    process = start(STUCK + "print('ready')")
    assert process.stdout.readline() == "ready\n"
    wait_until_blocked(process)
    process.send_signal(signal.SIGINT)
    assert '"stuck"' in process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert process.returncode == 0


@pytest.mark.parametrize("end, status", [("", 0), ("raise ValueError", 1), ("del pipeline; os._exit(0)", 0)])
def test_a_pipeline_that_is_left_open_writes_to_parquet_and_to_a_python_sink(run, end, status):
    program = f"""
        import os
        builder = millpond.Builder().add_egress(lambda flush: print(flush.records()), flush_interval="off")
        pipeline = builder.add_egress(millpond.Egress("parquet", path="lake/")).open()
        pipeline.publish("t", {{"n": 1}})
        {end}
    """
    assert run(program, status=status)[0] == "[{'n': 1}]\n"
    assert pq.read_table("lake").to_pylist() == [{"n": 1}]


@pytest.mark.parametrize(
    "stuck", ["threading.Event().wait()", "while True: time.sleep(0.001)", "while True: pass"]
)
def test_a_sink_that_is_stuck_at_exit_is_given_up_and_named_and_the_others_are_written(run, stuck):
    _, errors = run(f"""
        import threading, time
        def archive(flush):
            {stuck}
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)
        ends_slowly = Slow()
        builder = millpond.Builder().add_egress(archive, drain_stall_seconds=0.3)
        pipeline = builder.add_egress(millpond.Egress("parquet", path="lake/")).open()
        pipeline.publish("t", {{"n": 1}})
    """)
    assert '"archive"' in errors and "Traceback" not in errors
    assert pq.read_table("lake").to_pylist() == [{"n": 1}]


def test_a_forked_child_gets_errors_and_leaves_the_files_to_its_parent(run):
    output, _ = run("""
        import os, sys
        pipeline = millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/}]")
        pipeline.publish("t", {"n": 1})
        if os.fork() == 0:
            for call in [lambda: pipeline.publish("t", {"n": 2}), lambda: pipeline.publish("u", {"n": 2}),
                         pipeline.flush, pipeline.close]:
                try:
                    call()
                except millpond.ForkedError:
                    print("refused")
            with millpond.Pipeline.from_yaml("egress: [{type: stdout}]") as own:
                own.publish("t", {"n": 3})
            sys.exit()
        print(os.wait()[1])
    """)
    assert output == "refused\n" * 4 + '{"n":3}\n0\n'
    assert pq.read_table("lake").to_pylist() == [{"n": 1}]


def test_a_stall_is_a_runtime_error_and_a_predicate_is_asked_once_for_each_call(sink):
    sink.released.clear()
    asked = []
    builder = millpond.Builder().with_batching(batch_size=1, max_queued_batches=1, drain_stall_seconds=0.2)
    pipeline = builder.add_egress(sink, when=lambda r: not asked.append(r["n"]), name="slow").open()
    with pytest.raises(RuntimeError) as raised:
        for n in range(100):
            pipeline.publish("t", {"n": n})
    assert (type(raised.value), raised.value.egress) == (millpond.StalledError, "slow")
    assert asked == list(range(n + 1))
    with pytest.raises(millpond.IncompleteError) as raised:
        pipeline.close()
    (line,) = raised.value.report.egress
    assert line.in_doubt + line.lost == n


def failing(*_):
    raise KeyError("no such thing")


def test_a_predicate_that_raises_refuses_the_record_for_every_egress(sink):
    with (
        millpond.Builder().add_egress(sink).add_egress(print, when=lambda r: r["n"] and failing()).open() as p
    ):
        for call in [
            lambda: p.publish("t", {"n": 1, "extra": 1}),
            lambda: p.push("t", pa.table({"n": [0, 1]})),
        ]:
            with pytest.raises(millpond.InvalidError, match="a predicate raised KeyError") as raised:
                call()
            assert isinstance(raised.value.__cause__, KeyError)
        p.publish("t", {"n": 0})
    assert sink.records() == [{"n": 0}]


@pytest.mark.parametrize("provider", [failing, millpond.Egress("jsonl", path="out/", path_router=failing)])
def test_an_exception_in_a_sink_or_a_router_is_the_cause_of_each_later_error(provider, caplog):
    pipeline = millpond.Builder().add_egress(provider).open()
    pipeline.publish("t", {"n": 1})
    for call in [pipeline.flush, lambda: pipeline.publish("t", {"n": 2}), pipeline.close]:
        with pytest.raises(millpond.Error, match="no such thing") as raised:
            call()
        assert isinstance(raised.value.__cause__, KeyError)
    assert isinstance(raised.value, millpond.IncompleteError)
    assert any(
        (r.name, r.levelno) == ("millpond", logging.WARNING) and "no such" in r.message
        for r in caplog.records
    )


def test_a_loss_does_not_hide_the_exception_that_ends_a_block():
    with pytest.raises(ZeroDivisionError), millpond.Builder().add_egress(failing).open() as pipeline:
        pipeline.publish("t", {"n": 1})
        raise ZeroDivisionError


def test_a_transient_error_has_the_same_flush_written_again():
    seen = []

    def flaky(flush):
        seen.append(flush.records())
        if len(seen) == 1:
            raise millpond.TransientError("not now")

    with millpond.Builder().add_egress(flaky).open() as pipeline:
        pipeline.publish("t", {"n": 1})
    assert seen == [[{"n": 1}]] * 2
    report = pipeline.stats()
    assert (report.egress[0].retries, report.to_dict()["published"]) == (1, 1)
    assert 'egress="flaky"' in report.prometheus_text()


def test_a_sink_that_would_write_later_is_refused():
    async def later(flush):
        pass

    with pytest.raises(millpond.ConfigError, match="async"):
        millpond.Builder().add_egress(later)
    pipeline = millpond.Builder().add_egress(lambda flush: (row for row in flush.records())).open()
    pipeline.publish("t", {"n": 1})
    with pytest.raises(millpond.IncompleteError, match="must have written"):
        pipeline.close()


def test_a_call_that_would_wait_for_itself_fails(sink):
    pipeline = millpond.Builder().add_egress(sink, when=lambda r: pipeline.publish("t", r)).open()
    with pytest.raises(millpond.Error, match="wait for itself"):
        pipeline.publish("t", {"n": 1})
    closing = millpond.Builder().add_egress(lambda flush: closing.close()).open()
    closing.publish("t", {"n": 1})
    with pytest.raises(millpond.SinkError, match="would wait inside a sink"):
        closing.flush()


def test_threads_share_a_pipeline_whose_queue_is_always_full_and_each_keeps_its_order(sink):
    def publish(thread):
        for n in range(2000):
            pipeline.publish("t", {"thread": thread, "n": n, f"own{thread}": "x"})
        pipeline.flush()
        assert sum(record["thread"] == thread for record in sink.records()) == 2000

    builder = millpond.Builder().add_egress(sink, when=lambda r: True, batch_size=20, max_queued_batches=1)
    with builder.open() as pipeline, ThreadPoolExecutor(3) as pool:
        others = pool.map(publish, [1, 2, 3])
        publish(0)
        list(others)
    for thread in range(4):
        assert [record["n"] for record in sink.records() if record["thread"] == thread] == list(range(2000))


def test_an_event_loop_goes_on_publishing_while_a_flush_is_awaited(sink):
    async def main():
        async with millpond.Builder().add_egress(sink, flush_interval="off").open() as pipeline:
            sink.released.clear()
            pipeline.publish("t", {"n": 1})
            flushed = asyncio.create_task(pipeline.aflush())
            await asyncio.to_thread(sink.entered.wait)
            pipeline.publish("t", {"n": 2})
            with pytest.raises(TimeoutError):
                await pipeline.aflush(timeout=0.01)
            assert not flushed.done()
            sink.released.set()
            await flushed
            assert (await pipeline.aclose()).egress[0].delivered == 2
        with pytest.raises(millpond.ClosedError):
            pipeline.publish("t", {"n": 3})

    asyncio.run(main())


def test_the_timer_delivers_a_record_with_no_further_call():
    arrived = threading.Event()
    with millpond.Builder().add_egress(lambda flush: arrived.set(), flush_interval=0.01).open() as pipeline:
        pipeline.publish("t", {"n": 1})
        assert arrived.wait(TIMEOUT_SECONDS)


def test_a_record_is_in_the_log_when_publish_returns(run):
    yaml = "{durability: {path: log}, egress: [{type: jsonl, path: out.ndjson, flush_interval: off}]}"
    program = (
        "import os, sys; p = millpond.Pipeline.from_yaml(sys.argv[1]); p.publish('t', {'n': 1}); os._exit(3)"
    )
    run(program, yaml, status=3)
    assert millpond.Pipeline.from_yaml(yaml).close().egress[0].replayed == 1
    assert json.loads(Path("out.ndjson").read_text()) == {"n": 1}
