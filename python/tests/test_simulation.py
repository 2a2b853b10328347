"""The simulation: the recorded vectors, its records, and SimPy."""

import json
import operator
import time
from datetime import datetime, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pytest
import simpy
from conftest import Recorder

import millpond
import millpond.simpy

ROOT = Path(__file__).resolve().parents[2]
VECTORS = sorted((ROOT / "millpond/tests/vectors").glob("*.json"))
assert len(VECTORS) == 22


def predicate(when, go_live_at):
    if when is None:
        return None
    if isinstance(when, str):
        go_live_at = datetime.fromisoformat(go_live_at)
        return lambda r: (datetime.fromisoformat(r["timestamp"]) >= go_live_at) == (when == "live")

    def field(record):
        for step in when["field"].split("."):
            record = record.get(step) if isinstance(record, dict) else None
        return record

    return lambda r: field(r) is not None and getattr(operator, when["op"])(field(r), when["value"])


@pytest.mark.parametrize("by_lists", [False, True])
@pytest.mark.parametrize("path", VECTORS, ids=lambda path: path.stem)
def test_a_vector_passes_with_lambdas_as_predicates(path, by_lists, caplog):
    vector = json.loads(path.read_text())
    settings, expect = vector["settings"], vector["expect"]
    egresses, live_at, lag = settings["egress"], settings.get("go_live_at"), settings["lag_monitor_interval"]
    sinks = [Recorder() for _ in egresses]
    predicates = [predicate(egress["when"], live_at) for egress in egresses]
    sizes, intervals = ([egress.get(key) for egress in egresses] for key in ("batch_size", "flush_interval"))
    shared = {key: settings[key] for key in ("batch_size", "flush_interval")}
    app = millpond.Builder().with_simulation(
        settings["factor"], settings["logical_start_time"], live_at, pace=False
    )
    if by_lists:
        lists = {"predicates": predicates, "batch_sizes": sizes, "flush_intervals": intervals}
        app.setup_egress(sinks, **shared, **lists, lag_monitor_interval=lag)
    else:
        app.with_batching(**shared).set("simulation.lag_monitor_interval", lag or "off")
        for sink, when, size, interval in zip(sinks, predicates, sizes, intervals):
            app.add_egress(sink, when=when, batch_size=size, flush_interval=interval)

    with app.open() as pipeline:
        simulation = pipeline.simulation()
        for line in vector["publishes"]:
            simulation.advance_to(line["at"])
            getattr(simulation, f"publish_{line['kind']}")(line["key"], line["value"])
        simulation.advance_to(vector["until"])

    for egress, sink, line in zip(egresses, sinks, pipeline.stats().egress):
        batches = expect["batches"][egress["name"]]
        found = [
            (
                "close" if flush.reason == "close" else flush.at,
                [r.get("key", r.get("path_id")) for r in flush.records()],
            )
            for flush in sink.flushes
        ]
        assert found == [(batch["flushed_at"], batch["keys"]) for batch in batches]
        assert all(
            flush.records() == batch["records"]
            for flush, batch in zip(sink.flushes, batches)
            if "records" in batch
        )
        assert line.timer_warnings == expect["timer_warnings"][egress["name"]]
    assert sum(r.levelname == "WARNING" for r in caplog.records) == sum(expect["timer_warnings"].values())


def backfill(**settings):
    start = datetime(2026, 1, 1, tzinfo=timezone.utc)
    return millpond.Builder().with_simulation(0, start, **{"lag_monitor_interval": None, **settings})


@pytest.mark.parametrize("log", [None, "log"])
def test_tasks_reach_parquet_and_labels_only_their_own_egress(sink, log):
    app = (
        backfill()
        .add_egress(millpond.Egress("parquet", path="lake/{table}/"))
        .add_egress(sink, when="labels")
    )
    with app.set("durability.path", log).open() as pipeline:
        simulation = pipeline.simulation()
        simulation.publish_event("a", {"status": "done"}, task="weld", instance=np.int32(7))
        simulation.publish_event("b", {"status": "lost"})
        simulation.publish_event("c", {"status": "done"}, "cut", "x-1")
        simulation.publish_label({"fault": "slow"}, path="weld.rate", old=2, new=0.5)
    assert [folder.name for folder in Path("lake").iterdir()] == ["events"]
    assert duckdb.sql(
        "select key, task, instance, instance_text, value.status from 'lake/events/*.parquet'"
    ).fetchall() == [
        ("a", "weld", 7, None, "done"),
        ("b", None, None, None, "lost"),
        ("c", "cut", None, "x-1", "done"),
    ]
    stamp = {"stream_type": "label", "sim_ts": 0.0, "timestamp": "2026-01-01T00:00:00.000+00:00"}
    assert sink.records() == [stamp | {"path": "weld.rate", "old": 2, "new": 0.5, "label": {"fault": "slow"}}]


def test_a_predicate_and_a_sink_see_a_value_as_json_shows_it(sink):
    seen = []
    with backfill().add_egress(sink, when=lambda r: not seen.append(r)).open() as pipeline:
        simulation = pipeline.simulation()
        value = {"at": datetime(2026, 1, 2, 3), "cost": Decimal("1.5"), 7: (float("nan"), 2**70, b"\x01")}
        simulation.publish_event("a", value, task="weld", instance=1)
        with pytest.raises(millpond.InvalidError, match='the value of "b"'):
            simulation.publish_event("b", {"x": object()})
        with pytest.raises(millpond.InvalidError, match="instance"):
            simulation.publish_event("b", 1, instance=0.5)
    assert seen == sink.records()
    assert seen[0]["value"] == {"at": "2026-01-02T03:00:00", "cost": 1.5, "7": [None, 2**70, "01"]}


def test_simpy_moves_the_clock_and_is_paced_once_the_run_is_live(sink):
    def machine(env):
        for time_taken in (3599.5, 0.5, 0.1):
            yield env.timeout(time_taken)
            simulation.publish_event("part", env.now)

    app = backfill(go_live_at="2026-01-01T01:00:00Z").add_egress(sink, when="live", flush_interval=0.125)
    with app.open() as pipeline:
        env = simpy.Environment()
        simulation = millpond.simpy.bind(env, pipeline)
        env.process(machine(env))
        began = time.monotonic()
        env.run(until=3600.2)
        assert time.monotonic() - began >= 0.2
    assert [(record["sim_ts"], record["value"]) for record in sink.records()] == [
        (3600, 3600),
        (3600.1, 3600.1),
    ]
    assert [(flush.reason, flush.at) for flush in sink.flushes] == [("timer", 3600.125)]
    assert simulation.now == 3600.2


@pytest.mark.parametrize("given", [{}, {"task": "weld"}, {"task": "weld", "instance": 1}])
def test_a_predicate_a_sink_and_json_agree_on_the_keys_of_an_event(sink, given):
    seen = []
    with backfill().add_egress(sink, when=lambda r: not seen.append(r)).open() as pipeline:
        pipeline.simulation().publish_event("a", None, **given)
    assert seen == sink.records() == [json.loads(sink.flushes[0].json_lines())]
