"""Giving the user's functions to the extension module's builder."""

import importlib
import inspect
import logging
import os
from collections.abc import Callable
from functools import reduce
from typing import Any

from . import _native
from ._errors import ConfigError

logger = logging.getLogger("millpond")


def _checked(role: str, function: Any) -> Callable[..., Any]:
    if not callable(function):
        raise ConfigError(f"a {role} must be a function, and {function!r} is not")
    if inspect.iscoroutinefunction(function):
        raise ConfigError(f"a {role} cannot be async, since Millpond calls it from a plain thread")
    return function  # type: ignore[no-any-return]


def register_predicate(builder: _native.Builder, name: str, function: Any) -> None:
    builder.register_predicate(name, _checked("predicate", function))


def register_router(builder: _native.Builder, name: str, function: Any) -> None:
    router = _checked("path_router", function)

    def route(record: dict[str, Any]) -> str | None:
        folder = router(record)
        return None if folder is None else os.fspath(folder)

    builder.register_router(name, route)


def register_sink(builder: _native.Builder, name: str, sink: Any) -> None:
    """A sink is a function, an object with `write` and perhaps `close`, or a class that makes one."""
    sink = sink() if isinstance(sink, type) else sink
    function = _checked("sink, or its `write`,", getattr(sink, "write", sink))
    close = _checked("sink's `close`", sink.close) if hasattr(sink, "close") else None

    def write(flush: _native.Flush) -> None:
        outcome = function(flush)
        # Nothing would ever run it, and the rows would count as delivered.
        if inspect.iscoroutine(outcome) or inspect.isgenerator(outcome) or inspect.isasyncgen(outcome):
            raise TypeError(
                f"a sink must have written its rows when it returns, and this one gave {outcome!r}"
            )

    builder.register_sink(name, write, close)


def _imported(name: str) -> Any:
    """The object that a dotted name stands for, under the longest start of it that is a module."""
    parts = name.replace(":", ".").split(".")
    for length in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[:length])
        try:
            return reduce(getattr, parts[length:], importlib.import_module(module))
        except ModuleNotFoundError as error:
            if length == 1 or not f"{module}.".startswith(f"{error.name}."):
                raise
    raise ValueError("the name must have the form module.function")


def from_yaml(text: str | None = None, path: str | os.PathLike[str] | None = None) -> _native.Builder:
    """A builder for YAML, in which each `!python` has been imported."""
    builder = _native.Builder(logger.log, text, path)
    registrars = {"when": register_predicate, "path_router": register_router, "type": register_sink}
    # Under any other key, the engine reports the tag as a mistake.
    for key, name in dict.fromkeys(pair for pair in builder.python_names() if pair[0] in registrars):
        try:
            found = _imported(name)
        except Exception as error:
            raise ConfigError(f"{key}: cannot import `!python {name}`: {error}") from error
        registrars[key](builder, name, found)
    return builder
