"""Converters from the classes that the extension module does not know to those that it does.

The extension module reads the names in `__all__`. NumPy and pandas are never imported here, since a program
that has one of their values has already imported them."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from itertools import repeat
from operator import sub
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ._native import Nanoseconds

__all__ = [
    "EPOCH",
    "UTC_EPOCH",
    "UUID",
    "Decimal",
    "converter_of",
    "date",
    "datetime",
    "sub",
    "timedelta",
    "without_row_numbers",
]

Converter = Callable[[Any], Any]

EPOCH = datetime(1970, 1, 1)
UTC_EPOCH = EPOCH.replace(tzinfo=timezone.utc)
#: The most converters that are cached, in case a program makes a class for each record.
MAX_CONVERTERS = 4096
#: How many rows of a structured array are converted to Python objects at a time.
ARRAY_ROWS = 4096


def _enum(member: Enum) -> str:
    return member.value if isinstance(member.value, str) else member.name or str(member.value)


def _datetime(moment: datetime) -> datetime | Nanoseconds:
    """Converts a subclass of `datetime`, such as the `Timestamp` of pandas, which has nanoseconds."""
    plain = datetime.combine(moment, moment.timetz())
    if not (nanoseconds := getattr(moment, "nanosecond", 0)):
        return plain
    has_zone = plain.tzinfo is not None
    microseconds = (plain - (UTC_EPOCH if has_zone else EPOCH)) // timedelta(microseconds=1)
    return Nanoseconds(microseconds * 1000 + nanoseconds, has_zone)


def _timedelta(length: timedelta) -> timedelta:
    plain = timedelta(length.days, length.seconds, length.microseconds)
    if plain != length:
        raise ValueError(f"the duration {length} is finer than a microsecond")
    return plain


def _datetime64(moment: Any) -> Any:
    # NumPy gives an int for what a `datetime` cannot hold.
    if not isinstance(plain := moment.item(), int):
        return plain
    nanoseconds = moment.astype("datetime64[ns]")
    if nanoseconds.astype(moment.dtype) != moment:
        raise ValueError(f"the time {moment} is out of range, or finer than a nanosecond")
    count = nanoseconds.item()
    return Nanoseconds(count, False) if count % 1000 else EPOCH + timedelta(microseconds=count // 1000)


def _timedelta64(length: Any) -> Any:
    if not isinstance(plain := length.item(), int):
        return plain
    if length.dtype != "timedelta64[ns]" or plain % 1000:
        raise ValueError(f"the duration {length} is not a whole number of microseconds")
    return timedelta(microseconds=plain // 1000)


def _array(array: Any) -> Any:
    if array.ndim == 0:
        return array[()]
    # For times and records `tolist` would lose the unit or the names.
    return list(array) if array.dtype.kind in "mMV" else array.tolist()


def _void(value: Any) -> Any:
    return dict(zip(value.dtype.names, value)) if value.dtype.names else value.tobytes()


def _library_converters() -> Iterator[tuple[type, Converter]]:
    if pandas := sys.modules.get("pandas"):
        yield from ((type(null), lambda _: None) for null in (pandas.NA, pandas.NaT))
    if numpy := sys.modules.get("numpy"):
        if masked := sys.modules.get("numpy.ma"):
            yield type(masked.masked), lambda _: None
        yield numpy.datetime64, _datetime64
        yield numpy.timedelta64, _timedelta64
        yield numpy.bool_, bool
        yield numpy.integer, int
        yield numpy.floating, float
        yield numpy.void, _void
        yield numpy.ndarray, _array
    if pydantic := sys.modules.get("pydantic.main"):
        yield pydantic.BaseModel, lambda model: model.model_dump()


#: The first class that matches is used.
_STANDARD_CONVERTERS: list[tuple[type, Converter]] = [
    (Enum, _enum),
    (str, str.__str__),
    (int, int.__int__),
    (float, float),
    (bytes, lambda value: bytes(memoryview(value))),
    (bytearray, bytes),
    (memoryview, bytes),
    (datetime, _datetime),
    (date, lambda day: date.fromordinal(day.toordinal())),
    (time, time.isoformat),
    (timedelta, _timedelta),
    (Decimal, Decimal),
    (UUID, lambda value: UUID(int=value.int)),
    (PurePath, str),
    (Mapping, dict),
    (Sequence, list),
    (AbstractSet, list),
]


def _converter(kind: type) -> Converter:
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return lambda value: {name: getattr(value, name) for name in names}
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        fields = kind._fields
        return lambda value: dict(zip(fields, value))
    for base, converter in (*_library_converters(), *_STANDARD_CONVERTERS):
        if issubclass(kind, base):
            return converter
    raise TypeError(f"no column holds a value of type {kind.__qualname__}")


class _Converters(dict[type, Converter]):
    def __missing__(self, kind: type) -> Converter:
        if len(self) >= MAX_CONVERTERS:
            self.clear()
        return self.setdefault(kind, _converter(kind))


converter_of = _Converters().__getitem__


def without_row_numbers(frame: Any) -> Any:
    """Returns `frame` without the unnamed integer index that pandas leaves after a filter or a sort."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(frame, pandas.DataFrame):
        return frame
    index = frame.index
    # A range never becomes a column, and an index with a name or of another type is the user's data.
    if isinstance(index, pandas.RangeIndex) or index.name is not None or index.dtype.kind not in "iu":
        return frame
    return frame.reset_index(drop=True)


def records_of_array(array: Any) -> Iterator[dict[str, Any]]:
    """The rows of a NumPy structured array."""
    rows, names = array.reshape(-1), array.dtype.names
    for start in range(0, len(rows), ARRAY_ROWS):
        columns = [_array(rows[name][start : start + ARRAY_ROWS]) for name in names]
        # This is `dict(zip(names, values))` for each row, in a form that runs no bytecode.
        yield from map(dict, map(zip, repeat(names), zip(*columns)))
