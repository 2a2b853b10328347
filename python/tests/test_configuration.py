"""The builder, YAML with `!python`, and routers."""

import json
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

import millpond

RULES = """
from pathlib import Path

def is_large(record):
    return record["n"] > 1

def by_parity(record):
    return Path("odd") if record["n"] % 2 else None

class Collector:
    seen = []

    def write(self, flush):
        self.seen += flush.records()
"""


@pytest.fixture
def rules(monkeypatch, tmp_path):
    (tmp_path / "plant").mkdir()
    (tmp_path / "plant/rules.py").write_text(RULES)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("plant.rules", None)
    sys.modules.pop("plant", None)


def test_the_python_tag_imports_a_predicate_a_router_and_a_sink(rules):
    Path("pond.yaml").write_text("""
        egress:
          - {type: !python plant.rules.Collector, when: !python plant.rules.is_large}
          - {type: jsonl, path: out/, path_router: !python plant.rules.by_parity}
    """)
    with millpond.Pipeline.from_file(Path("pond.yaml")) as pipeline:
        pipeline.publish_many("t", ({"n": n} for n in range(4)))
    assert sys.modules["plant.rules"].Collector.seen == [{"n": 2}, {"n": 3}]
    (file,) = Path("out").rglob("*.*")
    assert (file.parent.name, file.read_text()) == ("odd", '{"n":1}\n{"n":3}\n')
    assert pipeline.stats().egress[1].dropped == 2


@pytest.mark.parametrize(
    "when", ["!host plant.rules.is_large", '"!python plant.rules.is_large"', '"${WHEN}"']
)
def test_nothing_but_the_tag_imports_code(rules, monkeypatch, when):
    monkeypatch.setenv("WHEN", "!python plant.rules.is_large")
    with pytest.raises(millpond.ConfigError):
        millpond.Pipeline.from_yaml(f"egress: [{{type: drop, when: {when}}}]")
    assert "plant" not in sys.modules


@pytest.mark.parametrize("name", ["plant.rules.absent", "absent.rule", "plant", "plant.rules.Collector.seen"])
def test_a_name_that_is_no_function_is_a_mistake(rules, name):
    with pytest.raises(millpond.ConfigError, match="cannot import|must be a function"):
        millpond.Pipeline.from_yaml(f"egress: [{{type: drop, when: !python {name}}}]")


def test_a_mistake_has_its_key_and_its_line():
    with pytest.raises(ValueError) as raised:
        millpond.Pipeline.from_yaml("egress:\n  - type: drop\n    batch_size: many")
    assert (raised.value.key, raised.value.line) == ("egress.0.batch_size", 3)
    with pytest.raises(millpond.ConfigError, match="did you mean `compression`"):
        millpond.Builder().add_egress(millpond.Egress("parquet", path="lake/", compresion="none")).open()
    with pytest.raises(millpond.ConfigError, match="batch_sizes needs one entry per provider"):
        millpond.Builder().setup_egress([print], batch_sizes=[1, 2])


def test_calls_add_to_yaml_and_a_routers_bad_folder_goes_to_the_error_output(sink):
    builder = millpond.Builder.from_yaml("egress: {type: drop}").with_error_output(sink)
    files = millpond.Egress("jsonl", path="out/", path_router=lambda r: r["folder"] or str(r["time"].year))
    with builder.add_egress(files, flush_interval=timedelta(minutes=1), required=True).open() as pipeline:
        pipeline.publish_many("t", [{"folder": each, "time": datetime(2026, 1, 1)} for each in ("", "../x")])
    assert [line.name for line in pipeline.stats().egress] == ["drop", "jsonl", "error_output"]
    assert [file.parent.name for file in Path("out").rglob("*.*")] == ["2026"]
    assert [json.loads(record["raw"])["folder"] for record in sink.records()] == ["../x"]
