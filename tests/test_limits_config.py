"""Each limit on the configuration, at its edge and far above it, under a cap on memory and time."""

import json
import re

import pyarrow.parquet as pq
import pytest
from capped import GIB, KIB, MIB, capped

ROWS = ['{"n":1}', '{"n":2}']
PRINTED = '{"n":1}\n{"n":2}\n'
RAISED = {"MILLPOND_MAX_YAML_BYTES": "8MiB"}


def stream(*egress, schema=None):
    """YAML for a stream of two rows, to which top-level keys can be added."""
    settings = {
        "input": {"type": "memory", "messages": ROWS},
        "pipeline": {"thread_num": 1, "processors": [{"type": "json_to_arrow", "schema": schema}]},
        "egress": egress or [{"type": "stdout"}],
    }
    return f"streams: {json.dumps([settings])}\n"


def run(millpond, yaml, *flags, memory=256 * MIB, **options):
    return capped(millpond, memory, "run", millpond.write("pond.yaml", yaml), *flags, **options)


def refusal(millpond, yaml, *flags, **options):
    done = run(millpond, yaml, "--quiet", *flags, status=2, **options)
    assert done.stdout == "" and done.stderr.count("\n") == 1 and len(done.stderr) < 400
    return done.stderr


def test_4_mib_of_yaml_are_read_and_more_need_the_variable(millpond):
    def padded(size):
        return (stream() + "#").ljust(size)

    cause = "limit of 4194304 bytes; MILLPOND_MAX_YAML_BYTES raises it"
    assert run(millpond, padded(4 * MIB)).stdout == PRINTED
    assert cause in refusal(millpond, padded(4 * MIB + 1))
    assert run(millpond, padded(8 * MIB), env=RAISED).stdout == PRINTED
    with open(millpond.folder / "pond.yaml", "a") as file:
        file.truncate(4 * GIB)
    assert cause in capped(millpond, 256 * MIB, "run", "pond.yaml", status=2).stderr


def test_4_mib_of_the_smallest_values_are_read(millpond):
    yaml = stream() + "x-many: [" + "1," * (2 * MIB - KIB) + "]"
    assert run(millpond, yaml, memory=768 * MIB).stdout == PRINTED


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ("{a: ", "}"), ("- ", "")])
def test_yaml_nests_32_levels_and_no_more(millpond, opening, closing):
    def nested(levels):
        # The file's top-level mapping is the first level.
        return f"{stream()}x-deep:\n  {opening * (levels - 1)}1{closing * (levels - 1)}"

    assert run(millpond, nested(32)).stdout == PRINTED
    assert "pond.yaml:3: the YAML nests deeper than the limit of 32" in refusal(millpond, nested(33))


@pytest.mark.parametrize(("opening", "closing"), [("- ", ""), ("[", "]"), ("{a: ", "}")])
def test_yaml_that_nests_far_deeper_names_the_limit(millpond, opening, closing):
    yaml = f"{stream()}x-deep:\n  {opening * 500_000}1{closing * 500_000}"
    assert "pond.yaml:3: the YAML nests deeper than the limit of 32" in refusal(millpond, yaml)


def test_aliases_add_64_mib_and_more_need_the_variable(millpond):
    def copies(count):
        # The anchor counts as a copy too.
        return f"{stream()}x-text: &text {'x' * (MIB - KIB)}\nx-copies: [{'*text, ' * (count - 1)}]"

    assert run(millpond, copies(64)).stdout == PRINTED
    for count in [65, 100_000]:
        assert "limit of 67108864 bytes; MILLPOND_MAX_YAML_BYTES raises" in refusal(millpond, copies(count))
    assert run(millpond, copies(65), env=RAISED).stdout == PRINTED


def test_aliases_of_aliases_are_held_to_that_limit(millpond):
    levels = "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(20))
    assert "expand past the limit of 67108864" in refusal(millpond, f"{stream()}x-0: &a0 ha\n{levels}")


def test_variables_are_held_to_that_limit(millpond):
    def copies(count):
        return f"{stream()}x-copies:\n" + "- ${TEXT}\n" * count

    text = {"TEXT": "x" * 64 * KIB}
    assert run(millpond, copies(1024), env=text).stdout == PRINTED
    for count in [1025, 100_000]:
        assert "expand past the limit of 67108864" in refusal(millpond, copies(count), env=text)


def only(when):
    return stream({"type": "stdout", "when": when})


@pytest.mark.parametrize(
    ("start", "step", "end"),
    [("", "n == 0 or ", "n == 2"), ("", "n > 0 and ", "n > 1"), ("n in (", "0,", "2)")],
)
def test_an_expression_has_64_kib_and_no_more(millpond, start, step, end):
    def expression(size):
        return (start + step * ((size - len(start + end)) // len(step))).ljust(size - len(end)) + end

    assert run(millpond, only(expression(64 * KIB))).stdout == '{"n":2}\n'
    for size in [64 * KIB + 1, 3 * MIB]:
        assert f"has {size} bytes, past the limit of 65536" in refusal(millpond, only(expression(size)))


@pytest.mark.parametrize(("opening", "closing"), [("(", ")"), ("not ", "")])
def test_an_expression_nests_64_levels_and_no_more(millpond, opening, closing):
    def nested(levels):
        return only(opening * levels + "n == 2" + closing * levels)

    assert run(millpond, nested(64)).stdout == '{"n":2}\n'
    for levels in [65, 16_000]:
        assert "nests past the limit of 64 levels" in refusal(millpond, nested(levels))


def test_a_template_has_4_kib_and_no_more(millpond):
    def template(size):
        return stream({"type": "jsonl", "path": "lake/{" + "k" * (size - 11) + "}/{n}"})

    run(millpond, template(4 * KIB))
    assert [millpond.lines(f"lake/__HIVE_DEFAULT_PARTITION__/{n}") for n in [1, 2]] == [
        [{"n": 1}],
        [{"n": 2}],
    ]
    for size in [4 * KIB + 1, 3 * MIB]:
        assert f"has {size} bytes, past the limit of 4096" in refusal(millpond, template(size))


def test_a_pipeline_has_62_egresses_and_no_more(millpond):
    def egresses(count):
        return stream(*[{"type": "drop"}] * count)

    flags = ["--set", "streams.0.error_output.type=drop", "--report", "report.json"]
    run(millpond, egresses(62), *flags, memory=GIB)
    assert [egress["delivered"] for egress in millpond.report()["egress"]] == [2] * 62 + [0]
    for count in [63, 100_000]:
        assert "62 egresses" in refusal(millpond, egresses(count), memory=512 * MIB)


def test_a_schema_has_16384_pins_and_no_more(millpond):
    def pins(count):
        schema = {f"k{n}": "bool" for n in range(count - 1)} | {"n": "int8"}
        return stream({"type": "parquet", "path": "out.parquet"}, schema=schema)

    run(millpond, pins(16_384), memory=512 * MIB)
    file = pq.ParquetFile(millpond.folder / "out.parquet")
    assert (file.metadata.num_columns, file.schema_arrow.field("n").type) == (16_384, "int8")
    assert file.read(["n"])["n"].to_pylist() == [1, 2]
    for count in [16_385, 200_000]:
        assert "the limit is 16384 pinned types" in refusal(millpond, pins(count), memory=512 * MIB)


@pytest.mark.parametrize(
    ("key", "most"),
    [
        ("limits.max_line_bytes", GIB),
        ("limits.max_row_bytes", GIB - 1),
        ("limits.max_depth", 256),
        ("limits.max_columns", 1_000_000),
        ("limits.max_layouts", GIB - 1),
        ("batching.batch_bytes", GIB),
        ("streams.0.pipeline.thread_num", 256),
    ],
)
def test_a_setting_can_be_raised_to_its_most_and_no_further(millpond, key, most):
    memory = 4 * GIB if key.endswith("thread_num") else 256 * MIB
    assert run(millpond, stream(), "--set", f"{key}={most}", memory=memory).stdout == PRINTED
    for value in [most + 1, 1000 * most]:
        error = refusal(millpond, stream(), "--set", f"{key}={value}")
        assert key.split(".")[-1] in error and re.search(rf"(at most {most}|below {most + 1})\b", error)


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("```yaml\negress: {type: drop}\n```\n", "1: this is not valid YAML: unexpected character: ``"),
        ("// the lake\negress:\n  type: drop\n", "1: this is not valid YAML: a comment starts with `#`"),
    ],
)
def test_yaml_pasted_from_elsewhere_is_refused_with_its_cause(millpond, yaml, cause):
    assert cause in refusal(millpond, yaml)


def test_a_pins_path_has_4096_bytes_and_no_more(millpond):
    def pinned(length, count):
        return stream(schema={"k" * (length - 5): {f"{n:04}": "int64" for n in range(count)}})

    run(millpond, pinned(4096, 1))
    for yaml in [pinned(4097, 1), pinned(1_000_000, 9999)]:
        assert "the limit for a pin's path is 4096 bytes" in refusal(millpond, yaml)


def test_many_unknown_keys_beside_type_and_under_config_are_refused(millpond):
    beside, under = ({f"{letter}{n}": 1 for n in range(100_000)} for letter in "ab")
    yaml = stream({"type": "drop", **beside, "config": under})
    assert "unknown key `a0`" in refusal(millpond, yaml, memory=768 * MIB)
