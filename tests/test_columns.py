"""`columns` on an egress: what it drops reaches nothing that the egress writes."""

import json

import polars as pl
import pyarrow.parquet as pq
import pytest

SECRET = "zoe@example.org"
RECORDS = [
    {"id": 1, "user": {"name": "Zoë", "email": SECRET}, "items": [{"sku": "a", "note": SECRET}], "n": None},
    {"id": 2, "user": None, "items": [], "region": "eu"},
]
DROP = {"drop": ["user.email", "items[].note"]}
LAKE, LINES = {"type": "parquet", "path": "lake/"}, {"type": "jsonl", "path": "out"}


def run(millpond, records, egress, status=0, decoder=None, **more):
    messages = [record if isinstance(record, str) else json.dumps(record) for record in records]
    pipeline = {"processors": [{"type": "json_to_arrow"} | (decoder or {})]}
    stream = {
        "input": {"type": "memory", "messages": messages},
        "pipeline": pipeline,
        "egress": egress,
    } | more
    return millpond("run", millpond.write("pond.yaml", json.dumps({"streams": [stream]})), status=status)


def both(columns):
    return [LAKE | {"columns": columns}, LINES | {"columns": columns}]


def lake(millpond):
    return pq.read_table(millpond.folder / "lake").to_pylist()


def test_dropped_fields_reach_neither_parquet_nor_json_and_other_egresses_keep_them(millpond):
    done = run(millpond, RECORDS, [*both(DROP), {"type": "jsonl", "path": "whole"}])
    first = {"id": 1, "user": {"name": "Zoë"}, "items": [{"sku": "a"}]}
    assert millpond.lines("out") == [first | {"n": None}, RECORDS[1]]
    assert lake(millpond) == [first | {"region": None}, RECORDS[1]]
    assert millpond.lines("whole") == RECORDS and "warning" not in done.stderr


def test_kept_fields_may_be_nested_and_renamed(millpond):
    run(millpond, RECORDS, both({"keep": ["id", "items.sku"], "rename": {"user.name": "login", "id": "key"}}))
    expected = [
        {"key": 1, "user": {"login": "Zoë"}, "items": [{"sku": "a"}]},
        {"key": 2, "user": None, "items": []},
    ]
    assert millpond.lines("out") == lake(millpond) == expected


def test_a_key_that_holds_dots_is_renamed_whole_or_in_part(millpond):
    columns = {"rename": {"id": "ids", "id.orig_h": "source", "id.a": "b"}}
    run(millpond, [{"id.orig_h": 1, "id.resp_h": 2, "id.a.x": 3}], both(columns))
    assert millpond.lines("out") == lake(millpond) == [{"source": 1, "ids.resp_h": 2, "ids.b.x": 3}]


def test_json_text_keeps_its_digits_and_its_order(millpond):
    run(millpond, ['{"z": 1.10, "email": 1, "a": {"b": 1e2}}'], LINES | {"columns": {"drop": "email"}})
    assert (millpond.folder / "out").read_text() == '{"z":1.10,"a":{"b": 1e2}}\n'


DISGUISES = [
    {"user": {"name": "a", "email": SECRET}},
    {"user": {"name": "b", "email": [SECRET]}},
    {"user": [{"name": "c", "email": SECRET}]},
    {"user.email": SECRET},
    {"_rescued": {"user[0].email": SECRET, "_rescued": {"user": {"email": SECRET}}}},
    '{"user":{"em\\u0061il":"SECRET","email":"SECRET"},"user":{"email":"SECRET"}}'.replace("SECRET", SECRET),
]


@pytest.mark.parametrize("columns", [{"drop": "user.email"}, ["user.name"]])
@pytest.mark.parametrize("pins", [{}, {"user": "json"}])
def test_a_field_is_dropped_in_every_form_and_from_rescued_values(millpond, columns, pins):
    run(millpond, DISGUISES, both(columns), decoder={"on_conflict": "rescue", "schema": pins})
    for written in [lake(millpond), millpond.lines("out")]:
        assert len(written) == len(DISGUISES) and SECRET not in str(written)
        assert '"c"' in str(written[2]).replace("'", '"')


def test_a_rescued_value_gets_the_new_name_of_its_field(millpond):
    records = [{"a": [{"b": 1}], "c": 1}, {"a": [{"b": 2}, {"b": "x"}]}, {"c": "x"}]
    run(millpond, records, both({"rename": {"a.b": "z"}, "drop": "c"}), decoder={"on_conflict": "rescue"})
    assert [row["_rescued"] for row in lake(millpond)] == [None, '{"a[1].z":"x"}', None]


def test_a_dead_letter_lacks_the_dropped_fields(millpond):
    run(millpond, [{"id": "text"}], LAKE)
    errors = {"type": "jsonl", "path": "bad"}
    done = run(millpond, RECORDS, both(DROP), decoder={"schema": {"id": "int64"}}, error_output=errors)
    assert [json.loads(record["raw"])["id"] for record in millpond.lines("bad")] == [1, 2]
    assert SECRET not in (millpond.folder / "bad").read_text() + done.stderr


def test_when_and_templates_see_dropped_fields_and_both_names_of_a_renamed_one(millpond):
    records = [{"id": n, "time": "2026-01-02T03:04:05Z", "region": "eu", "email": SECRET} for n in range(2)]
    columns = {"drop": ["email", "time"], "rename": {"region": "area"}}
    path, when = "lake/day={time:%F}/area={area}/{region}/", "email is not null and id == 1"
    assert (
        "warning"
        not in run(millpond, records, LAKE | {"path": path, "when": when, "columns": columns}).stderr
    )
    (file,) = (millpond.folder / "lake/day=2026-01-02/area=eu/eu").iterdir()
    assert pq.ParquetFile(file).read().to_pylist() == [{"id": 1, "area": "eu"}]


def test_a_later_run_continues_the_type_of_a_renamed_column(millpond):
    egress = LAKE | {"columns": {"rename": {"ts": "time"}}}
    run(millpond, [{"ts": "2026-01-02T00:00:00Z"}], egress, decoder={"schema": {"ts": "timestamp"}})
    run(millpond, [{"ts": "2026-01-03T00:00:00Z"}], egress)
    assert [row["time"].day for row in lake(millpond)] == [2, 3]


@pytest.mark.parametrize(
    ("columns", "near"),
    [
        ({"drop": "user.emial"}, "user.email"),
        (["id", "items[].skus"], "items.sku"),
        ({"rename": {"ID": "x"}}, "id"),
    ],
)
def test_a_misspelt_name_fails_the_run(millpond, columns, near):
    errors = run(millpond, RECORDS, LINES | {"columns": columns}, status=1).stderr
    assert 'the `columns` of egress "jsonl"' in errors and f"did you mean `{near}`?" in errors


@pytest.mark.parametrize("name", ["phone", "`user`.`emial`"])
def test_a_name_that_is_rare_or_quoted_only_gets_a_warning(millpond, name):
    assert "which no record has had" in run(millpond, RECORDS, LINES | {"columns": {"drop": name}}).stderr


def test_records_with_the_old_name_and_with_the_new_one_share_a_column(millpond):
    run(millpond, [{"a": 1}, {"b": 2}], both({"rename": {"a": "b"}}))
    assert millpond.lines("out") == lake(millpond) == [{"b": 1}, {"b": 2}]


def test_a_template_never_gets_the_field_whose_name_another_has_taken(millpond):
    columns = {"drop": ["email", "u.email"], "rename": {"masked": "email", "u.masked": "email"}}
    records = [{"email": SECRET, "masked": masked} for masked in ["z", None]]
    records = [record | {"u": record} for record in records]
    run(millpond, records, LINES | {"path": "out/{email}/{u.email}/", "columns": columns})
    folders = {
        file.parent.relative_to(millpond.folder).as_posix() for file in millpond.folder.rglob("*.jsonl")
    }
    assert folders == {"out/z/z", "out/__HIVE_DEFAULT_PARTITION__/__HIVE_DEFAULT_PARTITION__"}


def test_a_key_that_starts_with_a_backtick_is_dropped_from_rescued_values(millpond):
    records = [{"n": 1, "`a`": 1}, {"n": 2, "`a`": SECRET}]
    run(millpond, records, both({"drop": '"`a`"'}), decoder={"on_conflict": "rescue"})
    assert lake(millpond) == [{"n": n, "_rescued": None} for n in [1, 2]]


CLASHING = [{"a": 1, "b": None}, {"a": 2, "b": 3, "email": SECRET}, {"b": 4}]
RENAME = {"rename": {"a": "b"}, "drop": "email"}


def test_a_record_with_the_old_and_the_new_name_is_dropped_and_fails_the_run(millpond):
    errors = run(millpond, CLASHING, both(RENAME), status=1).stderr
    assert "gives two fields the name `b`" in errors and "2 delivered, 1 dropped" in errors
    assert millpond.lines("out") == lake(millpond) == [{"b": 1}, {"b": 4}]


@pytest.mark.parametrize("sink", [LAKE, LINES])
def test_a_record_with_both_names_goes_to_error_output_without_its_dropped_fields(millpond, sink):
    run(millpond, CLASHING, sink | {"columns": RENAME}, error_output={"type": "jsonl", "path": "bad"})
    assert (lake(millpond) if sink is LAKE else millpond.lines("out")) == [{"b": 1}, {"b": 4}]
    (rejected,) = millpond.lines("bad")
    assert json.loads(rejected["raw"]) == {"a": 2, "b": 3}
    assert "gives two fields the name `b`" in rejected["error"]


@pytest.mark.parametrize("log", [{}, {"durability": {"path": "wal"}}], ids=["no log", "log"])
def test_a_record_with_both_names_is_kept_out_of_a_delta_table_and_is_not_replayed(millpond, log):
    egress = {"type": "delta", "path": "table", "columns": RENAME}
    for records in (CLASHING, [{"a": 5}]):
        run(millpond, records, egress, error_output={"type": "jsonl", "path": "bad"}, **log)
    assert sorted(pl.read_delta(str(millpond.folder / "table"))["b"]) == [1, 4, 5]
    assert [json.loads(rejected["raw"]) for rejected in millpond.lines("bad")] == [{"a": 2, "b": 3}]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([], "is empty"),
        ({"drop": "items[0].note"}, "is not a path"),
        ({"keep": "user.name", "drop": "user"}, "is dropped"),
        ({"rename": {"user.name": "person.name"}}, "stays in its object"),
        ({"dorp": "a"}, "did you mean `drop`"),
    ],
)
def test_settings_that_cannot_work_are_refused(millpond, columns, cause):
    assert cause in run(millpond, RECORDS, LINES | {"columns": columns}, status=2).stderr


def test_messages_that_are_not_decoded_cannot_have_fields_dropped(millpond):
    assert "needs json_to_arrow" in run(millpond, RECORDS, both(DROP), status=2, pipeline={}).stderr


def test_the_value_of_a_simulation_has_fields_dropped_and_can_be_renamed(millpond):
    egress = both({"drop": "value.email", "rename": {"value": "payload"}})
    simulation = {"factor": 0, "lag_monitor_interval": 0}
    millpond.write("pond.yaml", json.dumps({"simulation": simulation, "egress": egress}))
    millpond.write(
        "trace", json.dumps({"at": 1, "kind": "event", "key": "k", "value": {"n": 1, "email": SECRET}})
    )
    millpond("replay", "pond.yaml", "trace")
    assert millpond.lines("out")[0]["payload"] == {"n": 1} and SECRET not in str(lake(millpond))


def test_the_flags_of_pipe_reach_it_and_check_prints_it(millpond):
    key = "streams.0.egress.0.columns"
    flags = ["--set", f"{key}.drop=user.email", "--set", f"{key}.rename.user.name=login"]
    done = millpond("pipe", "--to", "stdout", *flags, stdin=json.dumps({"user": RECORDS[0]["user"]}))
    assert json.loads(done.stdout) == {"user": {"login": "Zoë"}}
    run(millpond, RECORDS, LINES | {"columns": DROP | {"rename": {"user.name": "login"}}})
    millpond("run", millpond.write("printed.yaml", millpond("check", "pond.yaml").stdout))
    assert millpond.lines("out")[2:] == millpond.lines("out")[:2]
