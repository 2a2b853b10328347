"""The command as a service: its metrics, its log, and egresses that are not required."""

import json
import os
import re
import socket
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
from service import Service, stream

LAKE = {"type": "parquet", "name": "lake", "path": "lake/"}
SMALL_LOG = {"durability": {"path": "wal", "max_bytes": "256KiB"}}
WITH_AND_WITHOUT_LOG = pytest.mark.parametrize("log", [{}, SMALL_LOG], ids=["no log", "log"])


def archived(millpond):
    return sorted(pq.read_table(millpond.folder / "lake")["n"].to_pylist())


def test_a_healthy_parquet_sink_has_pending_rows_of_a_growing_age_and_none_in_doubt(millpond):
    service = Service(millpond, stream(LAKE))
    assert service.host == "127.0.0.1"
    service.send(1000)
    metrics = service.wait_for(
        lambda m: (
            m("egress_pending_records") == 1000
            and m("egress_queued_batches") == 0
            and m("egress_oldest_unconfirmed_age_seconds") > 0.2
        )
    )
    assert (metrics.state("lake"), metrics("egress_in_doubt_records")) == ("healthy", 0)
    assert service.get("/healthz") == (200, "lake: healthy\n")
    assert service.get("/")[0] == 404
    line = service.finish()["lake"]
    files = list((millpond.folder / "lake").iterdir())
    assert (line["files"], line["bytes"]) == (len(files), sum(file.stat().st_size for file in files))


def test_the_text_keeps_the_naming_rules_and_the_manual_lists_every_metric(millpond, root):
    name = 'a "b"\\\n} 1'
    service = Service(millpond, stream({"type": "jsonl", "path": "out", "name": name}, **SMALL_LOG))
    service.send(10)
    metrics = service.wait_for(lambda m: m("egress_written_bytes_total", egress=name) == 90)
    assert 0 < metrics("log_size_bytes", path="wal") < metrics("log_max_bytes") == 256 << 10
    assert metrics("log_lost_bytes") == 0
    manual = (root / "docs/production.md").read_text()
    for family in metrics.families:
        assert family.type in ("counter", "gauge") and family.documentation and family.samples
        for sample in family.samples:
            assert re.fullmatch("millpond(_[a-z]+)+", sample.name)
            assert sample.name.endswith("_total") == (family.type == "counter")
            assert f"`{sample.name.removeprefix('millpond_')}`" in manual
    known = {sample.name for family in metrics.families for sample in family.samples}
    assert set(re.findall(r"millpond_(?:egress|log|published|expired)_\w+(?=[ {\[)\n])", manual)) <= known


def test_the_keys_of_a_report_are_the_same_whatever_its_figures(millpond):
    def keys(rows, status):
        millpond("pipe", "--to", "jsonl:out", "--report", "report.json", stdin=rows, status=status)
        report = millpond.report()
        return list(report), list(report["egress"][0])

    idle = keys("", 0)
    assert idle == keys('{"n": 1}\nnot JSON\n', 1)
    assert {"pending", "queued_batches", "queued_bytes", "state", "last_error"} <= set(idle[1])


def test_silent_and_broken_clients_keep_out_neither_a_scrape_nor_the_end(millpond):
    service = Service(millpond, stream(LAKE))
    clients = [socket.create_connection((service.host, service.port)) for _ in range(100)]
    for client, text in zip(clients[-3:], [b"GET /metr", b"\0\xff\r\n\r\n", b"x" * 20_000], strict=True):
        client.sendall(text)
    assert service.metrics().state("lake") == "healthy"
    assert clients[0].recv(1) == b"", "the oldest connection makes room"
    service.finish()
    for client in clients:
        client.close()


def test_an_address_that_is_wrong_or_taken_is_refused_before_any_sink_opens(millpond):
    for address in [":9464", "localhost", "::1:9464", "http://localhost:9464", "70000"]:
        done = millpond("pipe", "--to", "parquet:lake/", "--metrics", address, status=2)
        assert "--metrics: expected a port" in done.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        file = millpond.write("s.yaml", json.dumps({"streams": [stream(LAKE)], "metrics": {"listen": port}}))
        assert f"cannot serve the metrics at 127.0.0.1:{port}" in millpond("run", file, status=2).stderr
    assert not (millpond.folder / "lake").exists()


def test_off_a_terminal_run_logs_its_start_its_files_and_its_failure_with_times(millpond):
    file = millpond.write("s.yaml", json.dumps({"streams": [stream(LAKE)]}))
    start = datetime.now(UTC).replace(microsecond=0)
    lines = millpond("run", file, stdin='{"n": 1}\nnot JSON\n', status=1).stderr.splitlines()
    events = [line.split(" millpond: ") for line in lines if not line.startswith("millpond: hint:")]
    assert all(start <= datetime.fromisoformat(time) <= datetime.now(UTC) for time, _ in events)
    assert [text.split()[0] for _, text in events] == ["version", "finished", "error:", "1"]
    assert "starting s.yaml as process" in events[0][1] and "/metrics" not in "".join(lines)
    assert millpond("run", file, "--quiet", stdin='{"n": 1}\n').stderr == ""


@WITH_AND_WITHOUT_LOG
def test_a_best_effort_sink_that_cannot_open_drops_and_then_rejoins(millpond, log):
    obstacle = millpond.folder / "hunter2"
    obstacle.touch()
    live = {"type": "jsonl", "name": "live", "path": "hunter2/rows", "required": False}
    service = Service(millpond, stream(LAKE, live, **log))
    # This is several times what the log holds.
    service.send(2000, padding="x" * 500)
    metrics = service.wait_for(lambda m: m("egress_dropped_records_total", egress="live") == 2000)
    assert metrics.state("live") == "failed"
    assert service.get("/healthz") == (200, "lake: healthy\nlive: failed (not required)\n")
    assert "hunter2" in service.log() and "hunter2" not in metrics.text

    obstacle.unlink()
    service.wait_for(lambda m: m.state("live") == "healthy")
    service.send(5)
    lines = service.finish()
    assert archived(millpond) == list(range(2005))
    assert [row["n"] for row in millpond.lines("hunter2/rows")] == list(range(2000, 2005))
    assert (lines["live"]["delivered"], lines["live"]["dropped"]) == (5, 2000)
    assert not list((millpond.folder / "wal").glob("*.wal"))


@WITH_AND_WITHOUT_LOG
def test_a_best_effort_sink_that_hangs_costs_the_archive_and_the_exit_status_nothing(millpond, log):
    # Opening a FIFO waits for a reader, and this one never gets any.
    os.mkfifo(millpond.folder / "fifo")
    live = {"type": "jsonl", "name": "live", "path": "fifo", "required": False}
    service = Service(
        millpond, stream(LAKE, live | {"drain_stall_seconds": 1, "max_queued_batches": 2}, **log)
    )
    service.send(4000, padding="x" * 500)
    service.wait_for(lambda m: m.state("live") == "retrying")
    line = service.finish()["live"]
    assert archived(millpond) == list(range(4000))
    assert (line["dropped"] + line["in_doubt"], line["retained"], line["error"]) == (4000, 0, None)


def test_a_best_effort_parquet_file_with_a_given_name_goes_on_beside_its_earlier_rows(millpond):
    live = {
        "type": "parquet",
        "name": "live",
        "path": "out/x.parquet",
        "required": False,
        "max_file_age": 0.1,
    }
    service = Service(millpond, stream(live))
    service.send(1)
    service.wait_for(lambda m: m("egress_delivered_records_total") == 1)
    folder = millpond.folder / "out"
    folder.rename(millpond.folder / "away")
    folder.touch()
    service.send(1)
    service.wait_for(lambda m: m.state("live") == "failed")
    folder.unlink()
    (millpond.folder / "away").rename(folder)
    service.wait_for(lambda m: m.state("live") == "healthy")
    service.send(1)
    assert service.finish()["live"]["delivered"] == 2
    assert sorted(pq.read_table(folder)["n"].to_pylist()) == [0, 2]


def test_a_record_that_columns_cannot_take_costs_a_best_effort_egress_only_its_batch(millpond):
    live = {"type": "jsonl", "name": "live", "path": "out", "required": False}
    one_stream = stream(live | {"columns": {"rename": {"u.ts": "time"}}})
    one_stream["pipeline"]["processors"][0]["schema"] = {"u": "json"}
    service = Service(millpond, one_stream)
    service.send(1, u={"ts": 1, "time": 2})
    service.wait_for(lambda m: m("egress_dropped_records_total") == 1)
    service.send(1, u={"ts": 3})
    line = service.finish()["live"]
    assert millpond.lines("out") == [{"n": 1, "u": {"time": 3}}]
    assert line["state"] == "healthy" and "time" in line["last_error"]


def test_max_age_counts_the_time_that_rows_have_spent_in_the_log(millpond):
    os.mkfifo(millpond.folder / "fifo")
    live = {
        "type": "jsonl",
        "name": "live",
        "path": "fifo",
        "max_age": 1,
        "max_queued_batches": 1,
        "batch_size": 1,
    }
    service = Service(millpond, stream(live, durability={"path": "wal"}))
    service.send(1)
    service.wait_for(lambda m: m("egress_batches_total") == 1)
    for _ in range(20):
        service.send(10)
        service.wait_for(lambda m: m("published_records_total") == service.sent)
    start = service.metrics()("egress_oldest_unconfirmed_age_seconds")
    service.wait_for(lambda m: m("egress_oldest_unconfirmed_age_seconds") > start + 2.5)
    with open(millpond.folder / "fifo") as fifo:
        service.wait_for(lambda m: m("egress_pending_records") == 0)
        service.send(1)
        line = service.finish()["live"]
        assert [json.loads(row)["n"] for row in fifo] == [0, 201]
    assert line["dropped"] == 200


def test_the_command_line_of_the_manuals_systemd_unit_runs(millpond, root):
    (unit,) = re.findall(r"```ini\n(.*?)```", (root / "docs/production.md").read_text(), re.DOTALL)
    command = re.search("ExecStart=(.*)", unit)[1].split()
    file = millpond.write("pond.yaml", json.dumps({"streams": [stream(LAKE)]}))
    arguments = [{"/etc/millpond/pond.yaml": file, "9464": "0"}.get(word, word) for word in command[1:]]
    assert "/metrics" in millpond(*arguments).stderr
