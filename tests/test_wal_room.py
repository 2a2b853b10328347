"""A log that is full, and one that shares a small disk with the lake."""

import os
import subprocess

import hosts
import pyarrow.parquet as pq
import pytest

LAKE = "{name: lake, type: parquet, path: lake/}"
# The bytes that a row of the host takes in the log.
ROW_BYTES = 210


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return hosts.build("numbers_host.c", tmp_path_factory.mktemp("host"))


def read_lake(millpond):
    """The numbers of the busy publisher's rows, and how many files there are."""
    found = pq.read_table(millpond.folder / "lake")["n"].to_pylist()
    return sorted(n for n in found if n >= 0), len(list(millpond.folder.glob("lake/*.parquet")))


def test_a_full_log_costs_one_file_each_time_that_it_fills(millpond, host):
    rows, limit = 100_000, 2 << 20
    millpond(
        f"{{durability: {{path: wal, max_bytes: {limit}}}, egress: [{LAKE}]}}", rows, "trickle", program=host
    )
    found, files = read_lake(millpond)
    assert found == list(range(rows))
    # The reserve and the segments that are open take up to a third of the limit.
    assert files <= 1.5 * rows * ROW_BYTES / limit + 1


def test_a_full_log_does_not_keep_asking_an_egress_that_has_confirmed(millpond, host):
    silent = "{name: silent, type: stdout, drain_stall_seconds: 2}"
    config = f"{{durability: {{path: wal, max_bytes: 16MiB}}, egress: [{LAKE}, {silent}]}}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([host, config, "1000000", "trickle"], cwd=millpond.folder, **pipes) as process:
        assert process.wait(120) == 1 and b'egress "silent" has kept the log' in process.stderr.read()
    assert len(list(millpond.folder.glob("lake/*.parquet"))) <= 1


@pytest.fixture
def on_a_small_disk(millpond, host):
    """Runs a script in an empty file system of 24 MiB, and keeps the lake that it leaves."""
    if subprocess.run(["unshare", "-Urm", "true"], check=False).returncode != 0:
        pytest.skip("this system does not let a test mount a small disk")
    millpond.write("pond.yaml", f"{{durability: {{path: wal}}, egress: [{LAKE}]}}")
    (millpond.folder / "disk").mkdir()

    def run(script):
        whole = f"mount -t tmpfs -o size=24m tmpfs disk; cd disk; {script}; cp -R lake .."
        env = {"HOST": os.fspath(host), "POND": os.fspath(hosts.COMMAND)}
        return millpond("-Urm", "sh", "-ec", whole, program="unshare", env=env)

    return run


# Leaves a backlog for the egress `lake`, which writes to a pipe that nobody reads.
BACKLOG = """mkfifo ../unread; exec 3<>../unread
"$HOST" "{durability: {path: %s}, egress: [{name: lake, type: stdout}]}" %d die >&3"""
# Opening a log frees the unused room of its segments. This does only that, since its sink cannot be opened.
TRIM = '! "$POND" wal drain ../pond.yaml --set durability.path=%s --set egress.0.path=/dev/null/'
FILL = "! cat /dev/zero > ballast"
DRAIN = '"$POND" wal drain ../pond.yaml --set batching.drain_stall_seconds=5'


def test_the_log_leaves_room_for_a_lake_on_its_disk(millpond, on_a_small_disk):
    done = on_a_small_disk('"$HOST" "$(cat ../pond.yaml)" 250000 close')
    found, files = read_lake(millpond)
    assert found == list(range(250_000)) and files <= 15
    assert done.stderr.count("below max_bytes") == 1


def test_a_log_is_drained_after_something_else_has_filled_its_disk(millpond, on_a_small_disk):
    on_a_small_disk(f"{BACKLOG % ('wal', 20_000)}; {TRIM % 'wal'}; {FILL}; {DRAIN}")
    assert read_lake(millpond)[0] == list(range(20_000))


def test_a_log_that_fills_its_disk_and_has_no_reserve_is_drained_in_steps(millpond, on_a_small_disk):
    move = f"rm -f ../wal/reserve; cp -R ../wal .; head -c 40000 /dev/zero > little; {FILL}; rm little"
    on_a_small_disk(f"{BACKLOG % ('../wal', 100_000)}; {TRIM % '../wal'}; {move}; {DRAIN}")
    found, files = read_lake(millpond)
    assert found == list(range(100_000)) and files <= 15
