"""What happens to a host's rows when its process is paused or exits, or when its threads flush together."""

import select
import signal
import subprocess
import time

import hosts
import pyarrow.parquet as pq
import pytest

LAKE = "egress: [{type: parquet, path: lake/}]"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return hosts.build("numbers_host.c", tmp_path_factory.mktemp("host"))


def numbers(millpond):
    return sorted(pq.read_table(millpond.folder / "lake")["n"].to_pylist())


def test_a_pause_of_the_process_counts_toward_no_limit(millpond, host):
    # Nobody reads standard output until after the pause, so each host is in a wait when it comes.
    stdout = "egress: [{type: stdout, drain_stall_seconds: 2, %s}]"
    waits = {
        "close": (stdout % "", "close"),
        "the deadline of close": ("egress: [{type: stdout}]", "deadline"),
        "a full queue": (stdout % "max_queued_batches: 1", "close"),
        "a full log": (stdout % "" + "\ndurability: {path: wal, max_bytes: 256KiB}", "close"),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": millpond.folder}
    running = [subprocess.Popen([host, config, "5000", how], **pipes) for config, how in waits.values()]
    millpond.started += running
    for process in running:
        assert select.select([process.stdout], [], [], 60)[0]
    time.sleep(0.2)
    for process in running:
        process.send_signal(signal.SIGSTOP)
    time.sleep(2.5)
    for wait, process in zip(waits, running):
        process.send_signal(signal.SIGCONT)
        time.sleep(0.1)
        printed, errors = process.communicate()
        assert (process.returncode, printed.count(b"\n")) == (0, 5000), (wait, errors)


@pytest.mark.parametrize("log", ["", "durability: {path: wal}"])
@pytest.mark.parametrize(("how", "rows"), [("return", 1234), ("fork", 1234), ("late", 1235)])
def test_a_normal_exit_writes_what_the_built_in_sinks_hold(millpond, host, how, rows, log):
    done = millpond(f"{LAKE}\n{log}", 1234, how, program=host)
    assert (numbers(millpond), done.stderr) == (list(range(rows)), "")


def test_a_static_destructor_may_still_publish_and_its_row_is_written(millpond):
    millpond(program=hosts.build("exiting_host.cpp", millpond.folder))
    assert numbers(millpond) == [0, 1]


def test_exit_calls_no_callback_and_prints_what_that_loses(millpond, host):
    config = """
    batching: {flush_interval: off}
    egress:
      - {type: parquet, path: lake/}
      - {name: sink, type: !host own}
      - {name: routed, type: jsonl, path: routed/, path_router: !host own}
    """
    done = millpond(config, 7, "return", program=host)
    assert (numbers(millpond), done.stdout) == (list(range(7)), "")
    lines = sorted(done.stderr.splitlines())
    assert len(lines) == 2 and '"routed"' in lines[0] and '"sink"' in lines[1]
    assert all(line.startswith("millpond: warning") and "exiting" in line and " 7 " in line for line in lines)


def test_exit_from_a_signal_handler_in_the_middle_of_a_publish_ends(millpond, host):
    done = millpond(LAKE, 10, "signal", program=host, status=signal.SIGALRM)
    # The handler may have interrupted its thread while that held a lock.
    if "could not be closed at exit" not in done.stderr:
        found = numbers(millpond)
        assert len(found) >= 10 and found == list(range(len(found)))


@pytest.mark.parametrize("log", ["", "durability: {path: wal}"])
def test_barriers_of_many_threads_share_one_file(millpond, host, log):
    millpond(f"{LAKE}\n{log}", 100, "barriers", program=host)
    assert numbers(millpond) == list(range(1600))
    assert len(list(millpond.folder.glob("lake/*.parquet"))) == 1
