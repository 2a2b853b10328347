"""A service with Kafka on either side. $MILLPOND_OUTAGE_SECONDS is how long the broker stays stopped."""

import json
import os
import re
import time
import uuid

import pyarrow.parquet as pq
from service import Service, stream


def archive(name, **more):
    return {"type": "parquet", "name": "lake", "path": f"{name}/"} | more


def archived(millpond, name):
    return sorted(pq.read_table(millpond.folder / name)["n"].to_pylist())


def numbers(topic):
    return [value["n"] for value in topic.values()]


def test_an_archive_gets_every_row_while_a_best_effort_kafka_is_away_and_kafka_resumes(outage, millpond):
    seconds = float(os.environ.get("MILLPOND_OUTAGE_SECONDS", "0"))
    # The long form has the default limits. The short one scales them down to its length.
    hasty = {} if seconds else {"drain_stall_seconds": 2}
    roll = {} if seconds else {"max_file_age": 1}
    topics = {name: outage.topic() for name in ("plain", "logged", "fresh", "strict")}
    runs = {
        "plain": stream(archive("plain", **roll), topics["plain"].output(required=False, **hasty)),
        "logged": stream(
            archive("logged", **roll),
            topics["logged"].output(required=False, **hasty),
            durability={"path": "wal", "max_bytes": "4MiB"},
        ),
        "fresh": stream(archive("fresh", **roll), topics["fresh"].output(required=False, max_age=1)),
        "strict": stream(topics["strict"].output(drain_stall_seconds=3600)),
    }
    services = {name: Service(millpond, run, name) for name, run in runs.items()}
    strict = services.pop("strict")

    def keep_sending(until):
        def holds():
            for service in services.values():
                service.send(50, padding="x" * 200)
            time.sleep(0.5 if seconds else 0.05)
            return all(until(name, service.metrics()) for name, service in services.items())

        millpond.wait_until(holds)

    def count(metrics, fate):
        return metrics(f"egress_{fate}_records_total", egress="hot")

    keep_sending(lambda _, metrics: count(metrics, "delivered") > 0)
    strict.wait_for(lambda metrics: count(metrics, "delivered") > 0, rows=1)
    assert strict.get("/healthz")[0] == 200

    outage("stop", "kafka")
    stopped, first_in_outage = time.monotonic(), services["fresh"].sent
    down = strict.wait_for(lambda metrics: metrics.state("hot") == "retrying", rows=1)
    assert strict.get("/healthz") == (503, "hot: retrying\n") and outage.broker not in down.text
    keep_sending(lambda _, metrics: metrics.state("hot") == "retrying" and count(metrics, "dropped") > 0)
    while time.monotonic() < stopped + max(seconds, 4):
        keep_sending(lambda _, metrics: metrics.state("hot") == "retrying")
    last_in_outage = services["fresh"].sent
    before = {name: service.metrics() for name, service in services.items()}
    for name, metrics in before.items():
        assert metrics.state("lake") == "healthy" and services[name].get("/healthz")[0] == 200
        assert metrics("egress_delivered_records_total", egress="lake") > first_in_outage
        assert metrics("egress_retries_total", egress="hot") > 0
    assert strict.metrics()("egress_oldest_unconfirmed_age_seconds") > max(seconds - 2, 2)

    outage("start")
    keep_sending(lambda _, metrics: metrics.state("hot") == "healthy")
    resumed = {name: service.sent for name, service in services.items()}
    keep_sending(lambda name, metrics: count(metrics, "delivered") > count(before[name], "delivered") + 500)
    for name, service in services.items():
        lines, arrived = service.finish(), numbers(topics[name])
        print(name, service.sent, json.dumps(lines))
        assert archived(millpond, name) == list(range(service.sent))
        assert arrived == sorted(set(arrived)) and set(arrived) >= set(range(resumed[name], service.sent))
        assert lines["hot"]["delivered"] + lines["hot"]["dropped"] == service.sent
        assert re.search(r'Z millpond: egress "hot" will try again(.|\n)*"hot" works again', service.log())
        if name == "fresh":
            assert not set(arrived) & set(range(first_in_outage, last_in_outage))
        else:
            assert lines["hot"]["delivered"] == len(arrived)
    line = strict.finish()["hot"]
    assert (line["state"], line["error"]) == ("healthy", None) and outage.broker in line["last_error"]
    assert numbers(topics["strict"]) == list(range(strict.sent))


def test_a_missing_topic_stops_no_archive_and_no_commit_and_is_found_once_it_exists(servers, millpond):
    source, name = servers.topic(2), f"late-{uuid.uuid4().hex[:8]}"
    hot = source.output(topic=name, required=False, connect_timeout=0.5)
    service = Service(millpond, stream(archive("lake", max_file_age=0.2), hot, source=source.input()))
    source.send_numbers(1000)
    millpond.wait_until(lambda: len(source.committed()) == 1000)
    service.wait_for(lambda metrics: metrics("egress_dropped_records_total", egress="hot") == 1000)
    assert f'is down: Kafka at {servers.broker}: there is no topic "{name}"' in service.log()

    target = servers.topic(name=name)
    service.wait_for(lambda metrics: metrics.state("hot") == "healthy")
    source.send_numbers(10)
    metrics = service.wait_for(lambda metrics: metrics("egress_delivered_records_total", egress="hot") == 10)
    messages = target.read()
    assert metrics("egress_written_bytes_total", egress="hot") == sum(len(each.value()) for each in messages)
    service.finish(stop=True)
    assert archived(millpond, "lake") == list(range(1010))
    assert sorted(numbers(target)) == list(range(1000, 1010))


def test_the_lag_grows_while_the_sink_is_stuck_and_the_log_names_the_partitions(servers, millpond):
    source = servers.topic(2)
    os.mkfifo(millpond.folder / "fifo")
    stuck = {"type": "jsonl", "path": "fifo", "drain_stall_seconds": 120}
    service = Service(millpond, stream(stuck, source=source.input(), window=10))

    def lags(metrics):
        samples = metrics.all("kafka_lag_messages", topic=source.name, stream="0")
        return {sample.labels["partition"]: sample.value for sample in samples}

    # The stream has stopped fetching long before the last of these.
    for _ in range(6):
        source.send_numbers(20)
        service.wait_for(lambda metrics: lags(metrics) == {"0": source.sent / 2, "1": source.sent / 2})
    assert f'this member reads the topic "{source.name}", partitions 0, 1' in service.log()
    with open(millpond.folder / "fifo") as fifo:
        service.wait_for(lambda metrics: lags(metrics) == {"0": 0, "1": 0})
        service.finish(stop=True)
        assert len(fifo.readlines()) == source.sent


def test_a_topic_with_a_small_limit_on_its_batches_gets_its_messages_in_order(servers, streams):
    topic = servers.topic(max_message_bytes=20_000)
    # Batches of short messages fit, and would overtake those of long ones.
    rows = [{"n": n, "padding": "x" * (2000 if n // 100 % 2 else 1)} for n in range(4000)]
    done = streams.run(streams.lines(rows), topic.output(), count=100)
    assert numbers(topic) == list(range(4000)) and "refused" not in done.stderr
