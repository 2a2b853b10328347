"""A host that tries one limit through the C library, and prints its status, message and delivered rows.

limits_host.py LIBRARY YAML FUNCTION NUMBER
"""

import ctypes
import json
import mmap
import os
import sys
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint32, c_void_p

I32, TEXT_SLICE, FOREVER = 4, 18, -1
library = ctypes.CDLL(sys.argv[1])
library.millpond_error_message.restype = c_char_p


class Field(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("kind", c_uint32),
        ("nulls", c_uint32),
        ("offset", c_size_t),
        ("size", c_size_t),
        ("flag_offset", c_size_t),
    )


class Slice(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


class Report(ctypes.Structure):
    _fields_ = (("counts", c_int64 * 8), ("json", c_char_p))


class Refused(Exception):
    pass


def call(name, *arguments):
    error = c_void_p()
    if status := getattr(library, f"millpond_{name}")(*arguments, byref(error)):
        raise Refused(status, library.millpond_error_message(error).decode())


def new(name, *arguments):
    handle = c_void_p()
    call(name, *arguments, byref(handle))
    return handle


def layout(table, names, kind, width, size=None):
    fields = (Field * len(names))()
    for n, name in enumerate(names):
        fields[n] = Field(ctypes.sizeof(Field), name.encode(), kind, offset=n * width)
    size = size or len(names) * width
    return new("layout_new", pipeline, table.encode(), fields, c_size_t(len(names)), c_size_t(size))


def publish_numbers(layout, numbers):
    call("publish", publisher, layout, (ctypes.c_int32 * len(numbers))(*numbers))


def text_bytes(count):
    texts = layout("texts", ["t"], TEXT_SLICE, ctypes.sizeof(Slice))
    call("publish", publisher, texts, byref(Slice(b"x" * count, count)))


def struct_bytes(count):
    # Only the member is read, so the rest of the struct need not be there.
    publish_numbers(layout("large", ["k"], I32, 4, size=count), [7])


def layouts(count):
    for n in range(count):
        publish_numbers(layout(f"t{n}", ["k"], I32, 4), [n])


def columns(count):
    publish_numbers(layout("wide", [f"k{n}" for n in range(count)], I32, 4), range(count))


def columns_in_layouts_of_1024(count):
    for first in range(0, count, 1024):
        numbers = range(first, min(first + 1024, count))
        publish_numbers(layout("wide", [f"k{n}" for n in numbers], I32, 4), numbers)


def push(make):
    # Only these functions pay for pyarrow's time and memory.
    import pyarrow as pa

    array, schema = (c_int64 * 10)(), (c_int64 * 9)()
    make(pa)._export_to_c(ctypes.addressof(array), ctypes.addressof(schema))
    call("push", publisher, b"pushed", array, schema, None, 0)


def pushed_columns(count):
    push(lambda pa: pa.record_batch([pa.array([7])] * count, [f"k{n}" for n in range(count)]))


def pushed_fields(count):
    """The count includes one struct column and its fields."""
    names = [f"k{n}" for n in range(count - 1)]
    push(lambda pa: pa.record_batch({"s": pa.StructArray.from_arrays([pa.array([7])] * len(names), names)}))


def pushed_levels(count):
    value = 7
    for _ in range(count):
        value = {"a": value}
    push(lambda pa: pa.RecordBatch.from_pylist([value]))


def pushed_rows(count):
    push(lambda pa: pa.record_batch({"a": pa.Array.from_buffers(pa.null(), count, [None])}))


def pushed_items(count):
    def make(pa):
        items = pa.Array.from_buffers(pa.null(), count, [None])
        return pa.record_batch({"a": pa.LargeListArray.from_arrays([0, count], items)})

    push(make)


def pushed_mebibytes(count):
    """Pushes a row for each MiB. They are read-only zeros, which take no memory until they are copied."""
    zeros = mmap.mmap(-1, count << 20, mmap.MAP_PRIVATE, mmap.PROT_READ)

    def make(pa):
        column = pa.Array.from_buffers(pa.binary(1 << 20), count, [None, pa.py_buffer(zeros)])
        return pa.record_batch({"a": column})

    push(make)


def pushed_mebibytes_before_a_crash(count):
    pushed_mebibytes(count)
    os._exit(0)


pipeline = new("pipeline_open_yaml", sys.argv[2].encode())
publisher = new("publisher_new", pipeline)
outcome = (0, "")
try:
    globals()[sys.argv[3]](int(sys.argv[4]))
except Refused as refused:
    outcome = refused.args
report = new("pipeline_close", pipeline, c_int64(FOREVER))
(egress,) = json.loads(Report.from_address(report.value).json)["egress"]
print(json.dumps([*outcome, egress["delivered"]]))
