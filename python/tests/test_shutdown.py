"""How calls, pipelines and the interpreter end while something else is still going on."""

import asyncio
import contextlib
import gc
import threading
import weakref

import pytest
from conftest import TIMEOUT_SECONDS

import millpond


@pytest.mark.parametrize(
    "call",
    [
        "pipeline.publish_many('t', (linger() for _ in [1]))",
        "pipeline.publish_many('t', Lingering())",
        "pipeline.publish('t', {'a': Lingering()})",
        "pipeline.publish('t', {'a': datetime.datetime(2026, 1, 1, tzinfo=Zone())})",
        "pipeline.push('t', Lingering())",
    ],
)
def test_a_daemon_thread_in_the_users_code_does_not_abort_the_exit(run, call):
    _, errors = run(f"""
        import collections.abc, datetime, sys, threading, time
        entered = threading.Event()
        def linger(*_):
            entered.set()
            while True:
                time.sleep(0.001)
        class Lingering(collections.abc.Sequence):
            __iter__ = __len__ = __getitem__ = __arrow_c_stream__ = linger
        class Zone(datetime.tzinfo):
            utcoffset = linger
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)
        # The thread wakes while the interpreter is finalising this module.
        sys.modules["slow"] = type(sys)("slow")
        sys.modules["slow"].value = SlowToGo()
        pipeline = millpond.Pipeline.from_yaml("egress: [{{type: drop}}]")
        threading.Thread(target=lambda: {call}, daemon=True).start()
        entered.wait()
    """)
    assert errors == ""


def test_a_flush_keeps_its_timeout_while_another_thread_has_the_publisher(sink):
    entered, released = threading.Event(), threading.Event()

    def wants(record):
        entered.set()
        return released.wait(TIMEOUT_SECONDS)

    with millpond.Builder().add_egress(sink, when=wants).open() as pipeline:
        other = threading.Thread(target=pipeline.publish, args=("t", {"n": 1}))
        other.start()
        assert entered.wait(TIMEOUT_SECONDS)
        with pytest.raises(millpond.TimedOutError, match="another thread"):
            pipeline.flush(0.05)
        released.set()
        other.join()
        pipeline.flush()
        assert sink.records() == [{"n": 1}]


@pytest.mark.parametrize("failure", [OSError("gone"), KeyboardInterrupt(), millpond.InvalidError("bad")])
def test_an_iterable_that_raises_says_how_many_records_got_in(lake, failure):
    def records():
        yield from [{"n": 1}, {"n": 2}]
        raise failure

    with pytest.raises(type(failure)) as raised:
        lake.publish_many("t", records())
    assert raised.value.accepted == 2 == lake.close().published


@pytest.mark.parametrize("end", ["close", "cancel"])
def test_a_pipeline_that_has_ended_lets_go_of_the_owner_of_its_callbacks(end):
    class Owner:
        def __init__(self):
            routed = millpond.Egress("parquet", path="lake/", path_router=self.route)
            self.pipeline = millpond.Builder().add_egress(self, when=self.route).add_egress(routed).open()

        def route(self, record):
            return "all"

        def write(self, flush):
            pass

    owner = Owner()
    owner.pipeline.publish("t", {"n": 1})
    getattr(owner.pipeline, end)()
    with pytest.raises(millpond.ClosedError):
        owner.pipeline.publish("t", {"n": 2})
    gone = threading.Event()
    weakref.finalize(owner, gone.set)
    del owner
    # A cancel does not wait for a sink that is in the middle of a write.
    assert any(gc.collect() >= 0 and gone.wait(0.1) for _ in range(100))


def test_a_builders_predicate_outlasts_the_first_of_its_pipelines():
    builder = millpond.Builder().add_egress(millpond.Egress("drop"), when=lambda record: record["n"])
    builder.open().close()
    with builder.open() as pipeline:
        pipeline.publish_many("t", [{"n": 0}, {"n": 1}])
    assert pipeline.stats().egress[0].delivered == 1


@pytest.mark.parametrize("end", [millpond.Pipeline.cancel, lambda pipeline: pipeline.close(0.05)])
def test_a_provider_that_is_given_up_stops(end):
    class NeverReads:
        async def run(self, queue):
            await asyncio.Event().wait()

    before = set(threading.enumerate())
    pipeline = millpond.Builder().add_egress(NeverReads()).open()
    (thread,) = (
        thread for thread in set(threading.enumerate()) - before if thread.name == "millpond-provider"
    )
    pipeline.publish("t", {"n": 1})
    with contextlib.suppress(millpond.IncompleteError):
        end(pipeline)
    thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()
