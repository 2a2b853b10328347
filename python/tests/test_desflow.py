"""Runs one model with one seed on desflow's own engine and on Millpond, and compares the results."""

import random
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from desflow import ConsoleEgress, DynamicRealtimeEnvironment, JsonlStorageEgress, ParquetStorageEgress
from shop_model import START, Collector, shop

import millpond
from millpond.desflow import Environment

ENGINES = {"theirs": DynamicRealtimeEnvironment, "ours": Environment}


def rows(pattern):
    """The rows of some Parquet files, without their nulls and in one order."""
    table = pa.concat_tables(map(pq.read_table, Path().glob(pattern)), promote_options="default")
    return sorted(repr(sorted((k, v) for k, v in row.items() if v is not None)) for row in table.to_pylist())


@pytest.mark.parametrize("settings", [{}, {"warmup": 20, "initial_time": 5}])
def test_each_provider_gets_the_same_records_and_batches_on_both_engines(settings, capfd):
    found = {}
    for name, environment in ENGINES.items():
        everything, late, labels = Collector(), Collector(), Collector()
        app = shop(environment, **settings).with_batching(batch_size=100, flush_interval=1.0)
        app.add_egress(everything).add_egress(labels, when="labels").add_egress(ConsoleEgress("json"))
        app.add_egress(
            late, when=lambda r: r["timestamp"].endswith("+10:00") and r.get("task") == "ship", batch_size=7
        )
        app.add_egress(ParquetStorageEgress(f"{name}/events.parquet"))
        app.add_egress(ParquetStorageEgress(f"{name}/truth.parquet"), when="labels")
        router = lambda r, name=name: f"{name}/routed.parquet" if r.get("key") == "gate" else None
        app.add_egress(ParquetStorageEgress(path_router=router)).add_egress(
            JsonlStorageEgress(f"{name}/all.jsonl")
        )
        app.run(until=120)
        found[name] = {
            "batches": [each.batches for each in (everything, late, labels)],
            "console": capfd.readouterr().out,
            "parquet": [rows(f"{name}/{stem}_*.parquet") for stem in ("events", "truth", "routed")],
            "jsonl": sorted(
                line for file in Path(name).glob("*.jsonl") for line in file.read_text().splitlines()
            ),
        }
    assert {record["stream_type"] for record in everything.records()} == {"event", "telemetry"}
    assert len(everything.records()) > 1000 and late.batches and len(labels.records()) == 2
    for part in found["ours"]:
        assert found["ours"][part] == found["theirs"][part], part
    # Millpond writes one file for the run, where desflow writes one for each batch.
    assert len(list(Path("ours").glob("events_*"))) == 1 < len(list(Path("theirs").glob("events_*")))


def test_stamps_are_those_of_desflow_at_random_times_and_at_ties():
    env, draw = Environment(**START), random.Random(3)
    times = [draw.random() * 10 ** draw.randrange(9) for _ in range(5000)] + [n / 2000 for n in range(5000)]
    for now in times:
        assert env._stamps.at(now) == (round(now, 3), env._get_iso_timestamp(env.start_datetime, now))


def test_after_going_live_a_quiet_models_record_leaves_at_the_next_tick():
    def model():
        env.publish_event("early", 1)
        yield env.timeout(3600.01)
        env.publish_event("live", 2)
        yield env.timeout(0.1)
        env.publish_event("last", 3)

    start, sink = datetime(2026, 1, 1, tzinfo=timezone.utc), Collector()
    env = Environment(factor=0, strict=False, logical_start_time=start, go_live_at=start + timedelta(hours=1))
    env.setup_egress([sink], flush_interval=0.05)
    env.process(model())
    env.run(until=3600.07)
    assert env.pipeline.stats().egress[0].batches + env.pipeline.stats().egress[0].queued_batches >= 1
    env.run(until=3600.12)
    env.teardown()
    keys = [[record.get("key", record.get("path_id")) for record in batch] for batch in sink.batches]
    assert keys == [["early", "system.simulation.lag_seconds", "live"], ["last"]]


def test_a_provider_that_raises_fails_the_run_with_its_exception():
    class Broken:
        async def run(self, egress_queue):
            raise ConnectionError("no database")

    with pytest.raises(millpond.Error) as raised:
        shop(Environment).add_egress(Broken()).run(until=500)
    # SimPy raises a copy of what a process has raised, with the original as its cause.
    assert any(
        isinstance(error.__cause__, ConnectionError) for error in (raised.value, raised.value.__cause__)
    )


def test_the_builder_takes_a_provider_too():
    provider = Collector()
    with millpond.Builder().setup_egress([provider], lag_monitor_interval=None).open() as pipeline:
        pipeline.simulation().publish_telemetry("queue", 4)
    assert [(record["path_id"], record["value"]) for record in provider.records()] == [("queue", 4)]
