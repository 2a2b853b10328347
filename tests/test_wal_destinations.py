"""Which egress gets the backlog of an earlier run, when the configuration has changed."""

import shutil

import hosts
import pytest

EU = "{type: jsonl, path: eu/, when: n < 3}"
US = "{type: jsonl, path: us/, when: n >= 3}"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    return hosts.build("numbers_host.c", tmp_path_factory.mktemp("host"))


def config(*egresses):
    return (
        f"{{durability: {{path: wal}}, batching: {{flush_interval: off}}, egress: [{', '.join(egresses)}]}}"
    )


def named(name, egress):
    return egress.replace("{", f"{{name: {name}, ", 1)


def drain(millpond, *egresses, status=0):
    return millpond("wal", "drain", millpond.write("pond.yaml", config(*egresses)), status=status)


def rows(millpond, folder):
    return [
        row for path in sorted(millpond.folder.glob(f"{folder}/*.*json*")) for row in millpond.lines(path)
    ]


def numbers(millpond, *folders):
    return [[row["n"] for row in rows(millpond, folder)] for folder in folders]


@pytest.mark.parametrize(
    "today",
    [
        [US, EU],
        ["{type: jsonl, path: new/}", EU, US],
        [named("west", US), named("east", EU)],
        [named("jsonl", US), EU],
    ],
)
def test_the_backlog_of_an_unnamed_egress_follows_its_destination(millpond, host, today):
    millpond(config(EU, US), 5, "die", program=host)
    drain(millpond, *today)
    assert numbers(millpond, "eu", "us", "new") == [[0, 1, 2], [3, 4], []]


def test_a_destination_that_is_gone_is_refused_until_a_name_says_where_its_backlog_goes(millpond, host):
    millpond(config(EU, US), 5, "die", program=host)
    assert "3 for jsonl (type: jsonl, path: eu/)" in millpond("wal", "inspect", "wal").stdout
    moved = EU.replace("eu/", "moved/")
    said = drain(millpond, moved, US, status=2).stderr
    assert "3 records" in said and "path: eu/" in said and "set `name: jsonl`" in said
    drain(millpond, US, named("jsonl", moved))
    assert numbers(millpond, "moved", "us") == [[0, 1, 2], [3, 4]]


def test_the_backlog_of_a_named_egress_follows_its_name_and_not_an_unnamed_one_that_took_it(millpond, host):
    millpond(config(named("jsonl", EU)), 5, "die", program=host)
    assert "no longer configured" in drain(millpond, US, status=2).stderr
    drain(millpond, EU, named("jsonl", US))
    assert numbers(millpond, "eu", "us") == [[], [0, 1, 2]]


def test_a_log_of_version_1_is_refused_only_where_its_names_were_positions(millpond, root):
    shutil.copytree(root / "tests/wal-v1-unnamed", millpond.folder / "wal")
    said = drain(millpond, US, EU, "{type: stdout}", status=2).stderr
    assert "version 1" in said and "set `name: jsonl`" in said
    printed = drain(millpond, "{type: stdout}", named("jsonl-2", US), named("jsonl", EU)).stdout
    assert (numbers(millpond, "eu", "us"), printed.count("\n")) == ([[0, 1, 2], [3, 4]], 5)
