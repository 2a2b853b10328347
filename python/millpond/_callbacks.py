"""Registering the user's functions with the extension module's builder."""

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
    """Registers a function, an object with `write` and an optional `close`, or a class of such objects."""
    sink = sink() if isinstance(sink, type) else sink
    function = _checked("sink, or its `write`,", getattr(sink, "write", sink))
    close = _checked("sink's `close`", sink.close) if hasattr(sink, "close") else None

    def write(flush: _native.Flush) -> None:
        outcome = function(flush)
        # Nothing would ever run a coroutine or a generator, and the rows would still count as delivered.
        if inspect.iscoroutine(outcome) or inspect.isgenerator(outcome) or inspect.isasyncgen(outcome):
            raise TypeError(
                f"a sink must have written its rows when it returns, and this one gave {outcome!r}"
            )

    builder.register_sink(name, write, close)


def _imported(name: str) -> Any:
    """Imports the longest prefix of a dotted name that is a module, and looks up the rest in that
    module."""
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
    """Returns a builder for YAML, after importing and registering each `!python NAME` in the YAML."""
    builder = _native.Builder(logger.log, text, path)
    registrars = {"when": register_predicate, "path_router": register_router, "type": register_sink}
    # Under any other key, the engine reports the tag as a mistake.
    wanted = [(key, name) for key, name in builder.python_names() if key in registrars]
    for key, name in dict.fromkeys(wanted):
        try:
            found = _imported(name)
        except Exception as error:
            raise ConfigError(f"{key}: cannot import `!python {name}`: {error}") from error
        registrars[key](builder, name, found)
    return builder
