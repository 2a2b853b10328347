"""However the columns drift, each tool's simplest call on the folder returns the rows, or fails."""

import json
import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from readers import AFTER_DRIFT, PLAIN, outcome

DRIFTS = {
    "whole, then a fraction": (
        [{"id": 1, "price": 10}, {"id": 2, "price": 12}],
        [{"id": 3, "price": 0.4}, {"id": 4, "price": 19.99}],
    ),
    "a late key": (
        [{"level": "info", "msg": "up"}],
        [{"level": "error", "msg": "down", "error": "no route"}],
    ),
    "null, then text": (
        [{"id": 1, "closed_by": None, "tags": []}],
        [{"id": 2, "closed_by": "ann", "tags": ["x"]}],
    ),
    "null in a struct": ([{}, {"p": {"kind": "user"}}], [{}, {"p": {"issue": {"app": None}}}]),
    "a late member": ([{"id": 1, "p": {"kind": "user"}}], [{"id": 2, "p": {"n": 1}}]),
    "only nulls at first": ([{"id": None}], [{"id": 2}]),
}
drifts = pytest.mark.parametrize(("early", "late"), DRIFTS.values(), ids=DRIFTS)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def pipe(millpond, rows, path="lake/", *flags, **options):
    return millpond("pipe", millpond.write("in", lines(rows)), "--to", f"parquet:{path}", *flags, **options)


def files(millpond):
    return sorted((millpond.folder / "lake").rglob("*.parquet"))


def assert_right(millpond, rows, readers=PLAIN, but=()):
    found = {
        name: outcome(read, millpond.folder / "lake", rows)
        for name, read in readers.items()
        if name not in but
    }
    assert found == dict.fromkeys(found, "right")


def assert_right_or_loud(millpond, rows):
    # ClickHouse takes its schema from whichever file the folder lists first.
    for name, read in PLAIN.items():
        assert name == "clickhouse" or outcome(read, millpond.folder / "lake", rows) in ("right", "error"), (
            name
        )
    assert_right(millpond, rows, AFTER_DRIFT)


@drifts
def test_drift_before_a_roll_gives_one_file_that_every_reader_gets_right(millpond, early, late):
    pipe(millpond, early + late, "lake/", "--count", 1)
    assert_right(millpond, early + late)
    (file,) = files(millpond)
    assert "null" not in str(pq.read_schema(file).types) and "__empty__" not in pq.read_schema(file).names


@drifts
def test_after_drift_between_runs_a_plain_read_is_right_or_fails(millpond, early, late):
    pipe(millpond, early)
    (first,) = files(millpond)
    before = first.read_bytes()
    said = pipe(millpond, late).stderr
    assert_right_or_loud(millpond, early + late)
    assert first.read_bytes() == before
    assert said.count("union_by_name") == len(files(millpond)) - 2


def test_a_fraction_after_a_whole_row_group_of_integers_widens_the_file(millpond):
    rows = [{"id": n, "state": "open", "discount": 0.25 if n >= 290_000 else 0} for n in range(300_000)]
    pipe(millpond, rows)
    (file,) = files(millpond)
    assert pq.read_metadata(file).num_row_groups == 2
    assert pq.read_table(file).to_pylist() == rows


def test_a_restart_whose_first_message_is_odd_rejects_that_message_alone(millpond):
    good = [{"id": n, "v": n} for n in range(6)]
    pipe(millpond, good[:2])
    pipe(millpond, [{"id": 9, "v": "n/a"}, *good[2:]], "lake/", "--rejects", "bad")
    assert [bad["line"] for bad in millpond.lines("bad")] == [1]
    assert_right(millpond, good)


def test_a_first_run_with_no_column_at_all_leaves_the_folder_readable(millpond):
    pipe(millpond, [{}], "lake/", "--report", "report.json")
    assert millpond.report()["egress"][0]["dropped"] == 1
    pipe(millpond, [{"id": 2}, {}])
    assert_right(millpond, [{"id": 2}, {}])


@pytest.mark.parametrize(
    ("values", "but"),
    [
        (["eu", "us"], []),
        ([7, -12], []),
        (["eu", ""], ["spark"]),
        (["eu", None, "São Paulo/SP"], ["fastparquet", "clickhouse"]),
        (["eu", "", None, "São Paulo/SP"], ["fastparquet", "clickhouse", "spark"]),
    ],
)
def test_a_partitions_value_reads_back_as_it_was(millpond, values, but):
    rows = [{"region": value, "n": n} for n, value in enumerate(values)]
    for run in [rows, rows[:1]]:
        pipe(millpond, run, "lake/region={region}/")
    assert_right(millpond, rows + rows[:1], but=but)
    assert len(files(millpond)) == len(rows) + 1


def test_null_and_empty_text_in_a_folder_with_no_key_are_not_passed_over(millpond):
    rows = [{"r": "eu", "v": 10}, {"v": 12}, {"r": "", "v": 14}]
    pipe(millpond, rows, "lake/{r}/")
    assert_right(millpond, rows)
    pipe(millpond, [{"r": "eu", "v": 0.4}], "lake/{r}/")
    assert_right_or_loud(millpond, [*rows, {"r": "eu", "v": 0.4}])
    assert "start it with a letter" in pipe(millpond, rows, "lake/_r={r}/", status=2).stderr


@pytest.mark.parametrize(("path", "flags"), [("lake/{t:%D}/", []), ("lake/", ["--on-conflict", "split"])])
def test_drift_is_covered_under_a_dates_own_folders_and_under_split(millpond, path, flags):
    rows = [{"t": "2026-03-01T00:00:00Z", "v": v} for v in [1, 0.4]]
    for row, table in zip(rows, "ab", strict=True):
        pipe(millpond, [row], path, "--table", table, *flags)
    assert_right(millpond, rows, {name: PLAIN[name] for name in ["pyarrow", "duckdb"]})


@pytest.mark.parametrize("attempt", range(5))
def test_writers_that_end_their_files_at_once_leave_one_schema(millpond, attempt):
    rows = [{"v": 1}, {"v": 0.4, "n": attempt}]
    rest = {
        "pipeline": {"processors": [{"type": "json_to_arrow"}]},
        "output": {"type": "parquet", "path": "lake/"},
    }
    streams = [{"input": {"type": "memory", "messages": [json.dumps(row)]}} | rest for row in rows]
    millpond("run", millpond.write("pond.yaml", json.dumps({"streams": streams})))
    assert_right_or_loud(millpond, rows)


def test_a_writer_does_not_hide_the_columns_of_another_behind_a_new_first_partition(millpond):
    rows = [{"r": "m", "v": 1}, {"r": "m", "v": 0.4, "n": 1}, {"r": "a", "v": 2}, {"r": "z", "v": 3}]
    slow = millpond.start(
        "pipe", "--to", "parquet:lake/r={r}/", "--set", "streams.0.egress.0.max_file_age=0.05"
    )
    slow.stdin.write(lines(rows[:1]).encode())
    slow.stdin.flush()
    millpond.wait_until(lambda: files(millpond))
    pipe(millpond, rows[1:2], "lake/r={r}/")
    slow.communicate(lines(rows[2:]).encode())
    assert_right_or_loud(millpond, rows)


def test_a_folder_key_that_hides_another_column_is_refused(millpond):
    done = pipe(millpond, [{"day": "Monday", "t": "2026-03-02T00:00:00Z"}], "lake/day={t:%F}/", status=1)
    assert 'the column "day"; give the folder another key' in done.stderr and not files(millpond)


def test_times_are_microseconds_in_utc_unless_they_have_finer_digits(millpond):
    rows = [{"time": "2026-03-01T10:15:00Z", "n": 1}]
    pipe(millpond, rows, "lake/", "--schema", "time=timestamp")
    assert_right(millpond, rows)
    finer = [{"time": "2026-03-01T10:15:00.000000001Z"}]
    pipe(millpond, finer, "kept/", "--schema", "time=timestamp")
    pipe(millpond, finer, "cut/", "--schema", "time=timestamp", "--set", "streams.0.egress.0.timestamps=us")
    types = [pq.read_table(millpond.folder / name)["time"].type for name in ["lake", "kept", "cut"]]
    assert types == [pa.timestamp(unit, "UTC") for unit in ["us", "ns", "us"]]


def test_every_reader_gets_the_default_encodings_right(millpond):
    """Each column is of a kind that some reader misreads in some encoding."""
    noise = random.Random(1)
    rows = [
        {
            "wide": [1, 5_000_000_000, 7, 9_000_000_000][n % 4] + n,
            "widest_safe": n + noise.getrandbits(26),
            "too_wide": n + noise.getrandbits(28),
            "wide_at_last": n if n < 11_990 else n << 32,
            "repeats_at_first": "a" if n < 2000 else f"{noise.getrandbits(512):x}",
            "unique": f"u{n}",
            "texts": [f"t{n}"] * (n % 3),
        }
        for n in range(12_000)
    ]
    pipe(millpond, rows[:4])
    pipe(millpond, rows[4:])
    assert_right(millpond, rows)
    assert "DELTA_BINARY_PACKED" in pq.read_metadata(files(millpond)[1]).row_group(0).column(1).encodings


def test_keys_that_differ_only_in_case_get_one_warning_that_names_the_readers(millpond):
    rows = [{"userId": "a", "req": {"Host": "x"}}, {"userID": "b", "req": {"host": "y"}}]
    (warning,) = [line for line in pipe(millpond, rows).stderr.splitlines() if "warning" in line]
    assert all(word in warning for word in ["differ only in case", "DuckDB", "Spark"])
    assert_right(millpond, rows, but=["duckdb", "spark"])


def test_a_file_with_a_given_name_gets_a_late_column_and_the_rows_of_every_roll(millpond):
    rows = [{"n": n} for n in range(5000)] + [{"n": 0.5, "late": "x"}]
    process = millpond.start(
        "pipe", "--to", "parquet:lake/out.parquet", "--set", "streams.0.egress.0.max_file_age=0.05"
    )
    process.stdin.write(lines(rows[:-1]).encode())
    process.stdin.flush()
    millpond.wait_until(lambda: files(millpond))
    process.communicate(lines(rows[-1:]).encode())
    assert (process.returncode, [file.name for file in (millpond.folder / "lake").iterdir()]) == (
        0,
        ["out.parquet"],
    )
    assert_right(millpond, rows)


def test_an_unfinished_file_disturbs_no_reader_and_goes_with_its_process(millpond):
    pipe(millpond, [{"n": 1}])
    process = millpond.start("pipe", "--to", "parquet:lake/", "--to", "jsonl:lake/", "--to", "stdout")
    process.stdin.write(b'{"n": 2}\n')
    process.stdin.flush()
    assert process.stdout.readline()
    assert_right(millpond, [{"n": 1}])
    process.kill()
    process.wait()
    assert len(list((millpond.folder / "lake").iterdir())) == 1


def test_a_folder_that_release_0_1_wrote_is_continued(millpond, root):
    """The released files differ in their columns, and have the type Null, nanoseconds and the zone +00:00."""
    shutil.copytree(root / "tests/released-lake", millpond.folder / "lake")
    rows = [
        {"id": 1, "region": "eu", "price": 10, "tags": [], "time": "2026-03-01T10:15:00Z"},
        {
            "id": 2,
            "region": "us",
            "price": 12,
            "closed_by": "ann",
            "tags": ["x"],
            "time": "2026-03-01T10:16:00Z",
        },
        {"id": 3, "region": "us", "price": 0.5, "time": "2026-03-01T10:17:00Z"},
    ]
    flags = ["--schema", "time=timestamp", "--rejects", "bad"]
    pipe(millpond, [{"id": 4, "region": "eu", "closed_by": 7}, rows[2]], "lake/region={region}/", *flags)
    assert [bad["line"] for bad in millpond.lines("bad")] == [1]
    assert_right_or_loud(millpond, rows)


def random_row(noise, number, keys):
    """A row with some of the first `keys` kinds of value. Later rows have more kinds, and fractions."""
    number_or_null = lambda: noise.choice(
        [None, noise.randrange(-9, 9), noise.getrandbits(40)] + [0.25] * (keys > 5)
    )
    kinds = {
        "amount": number_or_null,
        "note": lambda: noise.choice([None, "", "é", f"n{number}"]),
        "tags": lambda: [f"t{n}" for n in range(noise.randrange(3) if keys > 3 else 0)],
        "user": lambda: {f"m{n}": number_or_null() for n in range(keys - 3) if noise.random() < 0.6},
        "flag": lambda: noise.choice([None, True, False]),
        "sizes": lambda: [noise.randrange(99), noise.choice([1, 0.5] if keys > 6 else [1])],
        "deep": lambda: {"er": {f"d{noise.randrange(keys - 6)}": "x"}},
    }
    chosen = {key: make() for key, make in list(kinds.items())[:keys] if noise.random() < 0.6}
    return {"id": number, "p": noise.choice("abc"[: 1 + keys // 3])} | chosen


@pytest.mark.parametrize("seed", range(40))
def test_random_drift_over_rolls_partitions_and_restarts_is_never_read_wrong_in_silence(millpond, seed):
    noise = random.Random(seed)
    path = noise.choice(["lake/", "lake/{p}/", "lake/p={p}/"])
    ends_early = seed % 2
    rows, keys = [], noise.randrange(4)
    for _ in range(noise.randint(1, 4) if ends_early else 1):
        run = []
        for _ in range(noise.randint(1, 60)):
            keys = min(keys + (noise.random() < 0.1), 9)
            run.append(random_row(noise, len(rows) + len(run), keys))
        # Under a limit on a file's rows, a row group is encoded as soon as it is complete.
        settings = {"row_group_rows": noise.randint(1, 30), "max_file_rows": 1000, "batch_size": 1}
        if ends_early:
            settings |= noise.choice([{}, {"max_file_rows": noise.randint(3, 30)}, {"max_file_age": 0.001}])
        flags = [
            flag for key, value in settings.items() for flag in ["--set", f"streams.0.egress.0.{key}={value}"]
        ]
        pipe(millpond, run, path, "--count", noise.randint(1, 9), *flags)
        rows += run
    if ends_early:
        assert_right_or_loud(millpond, rows)
    else:
        assert_right(millpond, rows)
