"""The built C library: its ABI, and round trips with Arrow C++ through pyarrow.

The library is the one beside the command, or the one in $MILLPOND_LIBRARY_DIR.
"""

import ctypes
import gc
import os
import re
import struct
import subprocess
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_uint32, c_void_p
from decimal import Decimal

import pyarrow as pa
import pytest
from conftest import ROOT
from hosts import LIBRARY

COPY = 1
ROWS = 41


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def header():
    return re.sub(r"/\*.*?\*/", "", (ROOT / "include/millpond.h").read_text(), flags=re.DOTALL)


def prototypes():
    found = re.findall(r"^\w[\w *]*\bmillpond_\w+\([^;]*\);", header(), flags=re.MULTILINE)
    return {re.search(r"(\w+)\(", line)[1]: without_names(line) for line in found}


def without_names(declaration):
    return (
        re.sub(r"(?<=[ *])\w+(?=[,)])(?!\)\()", "", " ".join(declaration.split()))
        .replace(" ,", ",")
        .replace(" )", ")")
    )


def test_the_library_has_a_soname_and_exports_the_functions_of_the_header_alone():
    exported = output("nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY).split()
    assert sorted(exported) == sorted(prototypes())
    version = ctypes.CDLL(LIBRARY).millpond_abi_version()
    assert f"[libmillpond.so.{version}]" in output("readelf", "-d", LIBRARY)


def test_functions_structs_and_numbers_are_those_of_the_committed_list(tmp_path):
    constants = re.findall(r"^#define (MILLPOND_\w+) \S", header(), flags=re.MULTILINE)
    prints = [f'printf("{name} = %lld\\n", (long long)({name}));' for name in constants]
    for body, type_name in re.findall(r"typedef struct \w* ?\{(.*?)\} (\w+);", header(), flags=re.DOTALL):
        prints.append(f'printf("{type_name}: %zu bytes\\n", sizeof({type_name}));')
        for member in body.split(";")[:-1]:
            name = re.search(r"(\w+)(\)\(|$)", member)[1]
            prints.append(
                f'printf("{type_name} at %zu: {without_names(member)}\\n", offsetof({type_name}, {name}));'
            )
    (tmp_path / "abi.c").write_text(
        "#include <millpond.h>\n#include <stdio.h>\nint main(void) {" + "\n".join(prints) + "}"
    )
    output("cc", "-I", ROOT / "include", tmp_path / "abi.c", "-o", tmp_path / "abi")
    aliases = re.findall(r"^typedef \w+ \w+;", header(), flags=re.MULTILINE)
    lines = [*output(tmp_path / "abi").splitlines(), *aliases, *prototypes().values()]

    committed = ROOT / "ffi/abi.txt"
    if "UPDATE_ABI" in os.environ:
        committed.write_text("".join(f"{line}\n" for line in lines))
    promised = set(committed.read_text().splitlines())
    assert not promised - set(lines), "these changed or went; only a struct with struct_size may, by growing"
    assert not set(lines) - promised, "these are new; add them by running this test with UPDATE_ABI=1"


Release = ctypes.CFUNCTYPE(None, c_void_p)


class Array(ctypes.Structure):
    _fields_ = (
        ("counts_and_lists", c_int64 * 8),
        ("release", Release),
        ("private_data", c_void_p),
    )


class Schema(ctypes.Structure):
    _fields_ = (
        ("description", c_int64 * 7),
        ("release", Release),
        ("private_data", c_void_p),
    )


@pytest.fixture(scope="module")
def merge():
    """Merges batches through the C ABI, and checks that each is released once, and not too soon."""
    library = ctypes.CDLL(LIBRARY)
    library.millpond_merge.argtypes = [
        c_void_p,
        c_void_p,
        c_size_t,
        c_uint32,
        c_void_p,
        c_void_p,
        POINTER(c_void_p),
    ]
    library.millpond_error_message.restype = c_char_p

    def merged(batches, flags=0):
        arrays, schemas, releases = (
            (Array * len(batches))(),
            (Schema * len(batches))(),
            [],
        )

        def counting(index):
            release = Release(ctypes.cast(arrays[index].release, c_void_p).value)
            return Release(lambda array: (releases.append(index), release(array))[1])

        for batch, array, schema in zip(batches, arrays, schemas, strict=True):
            batch._export_to_c(ctypes.addressof(array), ctypes.addressof(schema))
        counters = [counting(index) for index in range(len(batches))]
        for array, counter in zip(arrays, counters, strict=True):
            array.release = counter
        array, schema, error = Array(), Schema(), c_void_p()
        status = library.millpond_merge(
            arrays, schemas, len(batches), flags, byref(array), byref(schema), error
        )
        assert [bool(array.release) for array in arrays] == [bool(status or flags)] * len(batches)
        for left in [*arrays, *schemas]:
            if left.release:
                left.release(byref(left))
        if status:
            message = library.millpond_error_message(error).decode()
            library.millpond_error_free(error)
            raise ValueError(message)

        result = pa.RecordBatch._import_from_c(ctypes.addressof(array), ctypes.addressof(schema))
        result.validate(full=True)
        copy = pa.ipc.open_stream(serialised(result)).read_next_batch()
        del result
        assert sorted(releases) == list(range(len(batches)))
        return copy

    return merged


def serialised(batch):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def column(value, kind=None, rows=ROWS):
    """An array that starts at an odd offset of its buffers, and has nulls."""
    return pa.array([None if i % 5 == 2 else value(i) for i in range(rows + 3)], kind).slice(3)


def numbers(rows=ROWS):
    return column(int, pa.int32(), rows)


def words(kind=None):
    return column(lambda i: "é" * (i % 11), kind)


def lists(kind):
    offsets = [i * 3 // 2 for i in range(ROWS + 4)]
    mask = pa.array([i % 7 == 1 for i in range(ROWS + 3)])
    items = pa.StructArray.from_arrays([numbers(80)], ["n"]).slice(1)
    if kind in (pa.ListViewArray, pa.LargeListViewArray):
        return kind.from_arrays(offsets[:0:-1], [i % 3 for i in range(ROWS + 3)], items, mask=mask).slice(3)
    return kind.from_arrays(offsets, items, mask=mask).slice(3)


def type_ids():
    return pa.array([5 if i % 3 else 9 for i in range(ROWS)], pa.int8())


WHOLE = [
    pa.int8(),
    pa.uint16(),
    pa.int32(),
    pa.uint64(),
    pa.float32(),
    pa.float64(),
    pa.date32(),
    pa.time32("s"),
]
TIMES = [pa.time64("us"), pa.timestamp("ms", "+02:00"), pa.duration("us")]
DECIMALS = [
    pa.decimal32(5, 1),
    pa.decimal64(12, 1),
    pa.decimal128(20, 1),
    pa.decimal256(50, 1),
]
TEXTS = [
    pa.utf8(),
    pa.large_utf8(),
    pa.string_view(),
    pa.binary(),
    pa.large_binary(),
    pa.binary_view(),
]
COLUMNS = [
    pa.nulls(ROWS),
    column(lambda i: i % 3 == 0),
    *(column(int, kind) for kind in WHOLE + TIMES),
    *(column(lambda i: Decimal(i) / 10, kind) for kind in DECIMALS),
    *(words(kind) for kind in TEXTS),
    *(
        lists(kind)
        for kind in [
            pa.ListArray,
            pa.LargeListArray,
            pa.ListViewArray,
            pa.LargeListViewArray,
        ]
    ),
    column(lambda i: (i, i, i), pa.month_day_nano_interval()),
    column(lambda i: bytes([i] * 3), pa.binary(3)),
    column(lambda i: [i, None], pa.list_(pa.int16(), 2)),
    column(lambda i: [(str(i), [i])], pa.map_(pa.utf8(), pa.list_(pa.int64()))),
    column(lambda i: {"inner": {"flag": i % 2 == 0, "text": str(i)} if i % 4 else None}),
    words().dictionary_encode(),
    pa.UnionArray.from_sparse(type_ids(), [numbers(), words()], ["n", "w"], [5, 9]),
    pa.UnionArray.from_dense(
        type_ids(),
        pa.array(range(ROWS), pa.int32()),
        [numbers(), words()],
        ["n", "w"],
        [5, 9],
    ),
    pa.RunEndEncodedArray.from_arrays(pa.array([4, 9, 30, 50], pa.int32()), numbers(4)).slice(3, ROWS),
    column(lambda i: f"[{i}]", pa.json_()),
]


@pytest.mark.parametrize("flags", [0, COPY])
@pytest.mark.parametrize("values", COLUMNS, ids=lambda values: str(values.type)[:30])
def test_slices_of_each_type_merge_and_come_back_equal(merge, values, flags):
    # The struct's own offset is added to the offset of its child.
    nested = pa.StructArray.from_arrays(
        [values], ["values"], mask=pa.array([i % 9 == 4 for i in range(ROWS)])
    )
    whole = pa.record_batch({"plain": values, "nested": nested})
    slices = [
        whole,
        whole.slice(1, 6),
        whole.slice(13, 0),
        whole.slice(11, 19),
        whole.slice(ROWS - 1),
    ]
    for inputs in [slices, *([one] for one in slices)]:
        result = merge(inputs, flags)
        assert result.schema == whole.schema
        assert result.to_pylist() == [row for batch in inputs for row in batch.to_pylist()]

    other = pa.record_batch({"other": [1]})
    result = merge([other, slices[3]], flags)
    assert result["plain"].to_pylist() == [None, *slices[3]["plain"].to_pylist()]


def with_leftovers(kind, validity):
    """Three texts, of which the second has bytes that are not UTF-8."""
    if kind == pa.string_view():
        views = b"".join(struct.pack("<i12s", len(text), text) for text in [b"a", b"\xff\xc3", "é".encode()])
        return pa.Array.from_buffers(kind, 3, [pa.py_buffer(validity), pa.py_buffer(views)])
    offsets = struct.pack("<4i" if kind == pa.utf8() else "<4q", 0, 1, 3, 5)
    return pa.Array.from_buffers(kind, 3, list(map(pa.py_buffer, [validity, offsets, b"a\xff\xc3\xc3\xa9"])))


@pytest.mark.parametrize("kind", [pa.utf8(), pa.large_utf8(), pa.string_view()], ids=str)
def test_bytes_that_are_not_utf8_pass_under_a_null_and_nowhere_else(merge, kind):
    texts = with_leftovers(kind, b"\x05")
    texts.validate(full=True)
    batch = pa.record_batch({"plain": texts, "nested": pa.StructArray.from_arrays([texts], ["t"])})
    assert merge([batch, batch.slice(1)]).to_pylist() == batch.to_pylist() + batch.to_pylist()[1:]
    with pytest.raises(ValueError, match=r"(?i)utf-?8"):
        merge([pa.record_batch({"plain": with_leftovers(kind, b"\x03")})])


def test_a_batch_with_rows_and_no_columns_keeps_its_rows(merge):
    empty = pa.record_batch({"a": [1, 2, 3]}).select([])
    assert merge([empty, empty]).num_rows == 6


def test_nothing_of_the_inputs_is_held_after_a_merge_or_a_refusal(merge):
    gc.collect()
    before = pa.total_allocated_bytes()
    merge([pa.record_batch({"a": words(pa.string_view())})] * 2)
    with pytest.raises(ValueError, match="column `a` is Dictionary"):
        merge(
            [
                pa.record_batch({"a": words().dictionary_encode()}),
                pa.record_batch({"a": numbers()}),
            ]
        )
    gc.collect()
    assert pa.total_allocated_bytes() == before


def test_every_public_arrow_stream_comes_back_equal_or_has_a_doubled_name(merge, public_data):
    streams = sorted((public_data / "arrow").glob("*.stream"))
    assert streams
    for path in streams:
        for batch in pa.ipc.open_stream(path):
            inputs = [batch, batch.slice(min(3, batch.num_rows))]
            if "duplicate" in path.name:
                with pytest.raises(ValueError, match="twice"):
                    merge(inputs)
                continue
            result = merge(inputs)
            for part, start in zip(inputs, [0, batch.num_rows], strict=True):
                for actual, expected in zip(result.slice(start, part.num_rows), part, strict=True):
                    assert actual.equals(expected) or actual.to_pylist() == expected.to_pylist(), path.name
