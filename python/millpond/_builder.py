"""Configuring a pipeline by method calls."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from . import _callbacks, _native
from ._errors import ConfigError
from ._pipeline import Pipeline
from ._providers import ProviderSink, is_provider

#: A function of a record, or what YAML takes: an expression, `history`, `live` or `labels`.
When = Callable[[dict[str, Any]], object] | str
Seconds = float | timedelta | str


class Egress:
    """A built-in sink, given by its `type` and its YAML keys: `Egress("parquet", path="lake/")`."""

    def __init__(self, type: str, **settings: Any) -> None:
        self.type, self.settings = type, settings

    def __repr__(self) -> str:
        # The values are left out, since one may be a secret.
        return f"<Egress {self.type} with {', '.join(self.settings) or 'no settings'}>"


class Builder:
    """Collects settings, from calls, from YAML or from both. `open` reports the first mistake.

    Each keyword argument sets the YAML key of the same name, and `None` leaves a key unchanged."""

    def __init__(self) -> None:
        self._builder = _callbacks.from_yaml()
        self._names: list[str] = []
        self._providers: list[ProviderSink] = []

    @classmethod
    def from_yaml(cls, text: str) -> Builder:
        """Starts from YAML text. A `!python` in it imports code."""
        builder = cls()
        builder._builder = _callbacks.from_yaml(text=text)
        return builder

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Builder:
        """Starts from a YAML file. A `!python` in it imports code."""
        builder = cls()
        builder._builder = _callbacks.from_yaml(path=path)
        return builder

    def add_egress(
        self,
        provider: Any,
        when: When | None = None,
        batch_size: int | None = None,
        flush_interval: Seconds | None = None,
        **settings: Any,
    ) -> Builder:
        """Adds an egress. `provider` is an `Egress`, a sink of your own, or a desflow provider."""
        sink_type, sink_settings = self._sink(provider)
        given = {"when": when, "batch_size": batch_size, "flush_interval": flush_interval, **settings}
        return self.set(self._builder.add_egress(sink_type), sink_settings | _without_none(given))

    def with_error_output(self, provider: Any, **settings: Any) -> Builder:
        """Sets the sink that gets the records which other sinks reject."""
        sink_type, sink_settings = self._sink(provider)
        self._builder.with_error_output(sink_type)
        return self.set("error_output", sink_settings | settings)

    def with_batching(
        self,
        batch_size: int | None = None,
        flush_interval: Seconds | None = None,
        max_queued_batches: int | None = None,
        drain_stall_seconds: Seconds | None = None,
        **settings: Any,
    ) -> Builder:
        """Sets the defaults of every egress."""
        settings |= {"batch_size": batch_size, "flush_interval": flush_interval}
        settings |= {"max_queued_batches": max_queued_batches, "drain_stall_seconds": drain_stall_seconds}
        return self.set("batching", settings)

    def with_simulation(
        self,
        factor: float = 1.0,
        logical_start_time: datetime | str | None = None,
        go_live_at: datetime | str | None = None,
        **settings: Any,
    ) -> Builder:
        """Gives the pipeline a simulation. `lag_monitor_interval=None` turns the lag records off."""
        settings |= {"factor": factor, "logical_start_time": logical_start_time, "go_live_at": go_live_at}
        if settings.get("lag_monitor_interval", 1) is None:
            settings["lag_monitor_interval"] = 0
        return self.set("simulation", settings)

    def with_durability(self, path: str | os.PathLike[str], **settings: Any) -> Builder:
        """Gives the pipeline a write-ahead log, in the folder `path`."""
        return self.set("durability", {"path": path, **settings})

    def setup_egress(
        self,
        providers: Sequence[Any],
        batch_size: int | None = None,
        flush_interval: Seconds | None = None,
        lag_monitor_interval: Seconds | None = 1.0,
        max_queued_batches: int | None = None,
        drain_stall_seconds: Seconds | None = None,
        predicates: Sequence[When | None] | None = None,
        batch_sizes: Sequence[int | None] | None = None,
        flush_intervals: Sequence[Seconds | None] | None = None,
    ) -> Builder:
        """Adds the egresses of a simulation, with lists that are matched to them by position."""
        lists = {"predicates": predicates, "batch_sizes": batch_sizes, "flush_intervals": flush_intervals}
        for arguments in by_position(providers, lists):
            self.add_egress(*arguments)
        self.with_batching(batch_size, flush_interval, max_queued_batches, drain_stall_seconds)
        return self.set("simulation.lag_monitor_interval", lag_monitor_interval or 0)

    def set(self, key: str, value: Any) -> Builder:
        """Sets any key that YAML has, by its dotted path. A dict or a list sets each key under it."""
        last = key.rpartition(".")[2]
        if callable(value) and last in ("when", "path_router"):
            register = _callbacks.register_predicate if last == "when" else _callbacks.register_router
            self._builder.set(key, self._register(register, value))
        elif isinstance(value, Mapping | list | tuple):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            for step, item in items:
                self.set(f"{key}.{step}", item)
        elif value is not None:
            self._builder.set(key, _as_text(key, value))
        return self

    def open(self) -> Pipeline:
        """Checks the settings, and opens the sinks."""
        pipeline = Pipeline(self._builder)
        for provider in self._providers:
            provider.start()
            pipeline._providers.append(provider)
        return pipeline

    def _sink(self, provider: Any) -> tuple[str, dict[str, Any]]:
        """Returns the `type` of an egress, and the other keys that come with its sink."""
        if isinstance(provider, Egress):
            return provider.type, provider.settings
        sink = ProviderSink(provider, _native.Flush.records) if is_provider(provider) else provider
        if isinstance(sink, ProviderSink):
            self._providers.append(sink)
        return self._register(_callbacks.register_sink, sink, named_after=provider), {}

    def _register(
        self, register: Callable[[_native.Builder, str, Any], None], given: Any, named_after: Any = None
    ) -> str:
        """Registers `given`, and returns `!host NAME`. A sink's name is also its egress's default name."""
        named_after = given if named_after is None else named_after
        stem = getattr(named_after, "__name__", type(named_after).__name__).strip("<>")
        self._names.append(stem)
        name = stem if self._names.count(stem) == 1 else f"{stem}-{self._names.count(stem)}"
        register(self._builder, name, given)
        return f"!host {name}"


def by_position(providers: Sequence[Any], lists: Mapping[str, Sequence[Any] | None]) -> list[tuple[Any, ...]]:
    """Returns a tuple for each provider, with its entry of each list, or `None` for a missing list."""
    for name, entries in lists.items():
        if entries and len(entries) != len(providers):
            raise ConfigError(
                f"{name} needs one entry per provider, which is {len(providers)}, and has {len(entries)}"
            )
    full_lists = [entries or [None] * len(providers) for entries in lists.values()]
    return list(zip(providers, *full_lists))


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _as_text(key: str, value: Any) -> str:
    if callable(value):
        raise ConfigError(f"{key}: only `when` and `path_router` take a function")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        return f"{value.total_seconds():f}s"
    if isinstance(value, datetime):
        return value.isoformat()
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
