"""An environment for desflow in which Millpond does the batching and the delivery.

    app = SimulationContext("Shop", environment=millpond.desflow.Environment)

Each desflow provider writes records in its own shape, and downstream programs depend on that shape. So this
module gives a record its provider's shape, and publishes it to a table that only that provider's egress
takes."""

import logging
import math
import uuid
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from desflow import ConsoleEgress, DynamicRealtimeEnvironment, ParquetStorageEgress
from desflow.connectors.egress.base import drop_reserved_keys
from desflow.core.environment import _KEY_ADAPTER, _jsonable

from ._builder import Builder, Egress, by_position
from ._errors import ConfigError, Error, IncompleteError
from ._native import Flush, Stamps, is_plain
from ._pipeline import Pipeline
from ._providers import ProviderSink
from ._values import EPOCH, UTC_EPOCH

__all__ = ["Environment"]

Record = dict[str, Any]

#: Millpond's sinks write this column's bytes as they are.
MESSAGE = "__value__"
#: What `KafkaEgress` gives its client if the user gives it nothing.
KAFKA_DEFAULTS = {"linger_ms": 10, "compression_type": "lz4", "max_batch_size": 131072}

logger = logging.getLogger("millpond")


@dataclass(slots=True)
class _Destination:
    """Where one provider gets the records of one stream."""

    provider: Any
    table: str
    shape: Callable[[Record], Record]
    when: Callable[[Record], object] | None
    #: A provider that is run, and not replaced by a built-in sink, may route by a key such as `__table__`.
    keeps_reserved_keys: bool


def _flat_row(record: Record) -> Record:
    """Moves the members of the record's value to the top level, as in desflow's Parquet files."""
    if type(record.get("value")) is not dict:
        return record
    row = record.copy()
    row.update(row.pop("value"))
    return row


def _message(record: Record) -> Record:
    return {MESSAGE: orjson.dumps(record, default=_jsonable)}


def _messages(flush: Flush) -> list[Record]:
    return [orjson.loads(line) for line in flush.json_lines().splitlines()]


def _kafka_message(provider: Any) -> Callable[[Record], Record]:
    def shape(record: Record) -> Record:
        payload = dict(record)
        if not provider.include_stream_type:
            del payload["stream_type"]
        return {**_message(payload), "key": record.get("key", record.get("path_id"))}

    return shape


def _is_plain_kafka(provider: Any) -> bool:
    # The class is recognised by name, since its module can be imported only with desflow's Kafka packages.
    kind = type(provider)
    return (
        (kind.__module__, kind.__name__) == ("desflow.connectors.egress.kafka", "KafkaEgress")
        and provider.topic_router is None
        and not provider.topic_serializers
        and type(provider.default_serializer).__name__ == "JsonSerializer"
        and provider.producer_config.keys() == {"bootstrap_servers", *KAFKA_DEFAULTS}
    )


def _is_plain_parquet(provider: Any) -> bool:
    return (
        type(provider) is ParquetStorageEgress
        and bool(provider.default_path)
        and provider.path_router is None
        and provider.filesystem is None
    )


def _file_template(default_path: str) -> str:
    """Returns a file name in desflow's style, so that the same glob finds the file."""
    path = Path(default_path)
    name = path.with_name(f"{path.stem}_{uuid.uuid4().hex[:8]}{path.suffix or '.parquet'}")
    return str(name).replace("{", "{{").replace("}", "}}")


class _Replacement(NamedTuple):
    """A sink that does a provider's work, with the streams that it takes and the shape of its rows."""

    sink: Egress | ProviderSink
    streams: list[str]
    shape: Callable[[Record], Record]


def _replacements(provider: Any, streams: list[str]) -> list[_Replacement]:
    """Returns the sinks that replace a provider."""
    if type(provider) is ConsoleEgress:
        return [_Replacement(Egress("stdout"), streams, _message)]
    if _is_plain_parquet(provider):
        sink = Egress("parquet", path=_file_template(provider.default_path))
        return [_Replacement(sink, [stream for stream in streams if stream != "telemetry"], _flat_row)]
    if _is_plain_kafka(provider):
        provider._create_topics()
        brokers, shape = provider.producer_config["bootstrap_servers"], _kafka_message(provider)
        topics = {stream: provider.event_topic for stream in streams}
        if "telemetry" in topics:
            topics["telemetry"] = provider.telemetry_topic
        properties = {"compression.type": provider.producer_config["compression_type"] or "none"}
        return [
            _Replacement(
                Egress("kafka", brokers=brokers, topic=topic, key="{key}", properties=properties),
                [stream],
                shape,
            )
            for stream, topic in topics.items()
        ]
    return [_Replacement(ProviderSink(provider, _messages), streams, _message)]


class Environment(DynamicRealtimeEnvironment):
    """A desflow environment in which Millpond does the egress. desflow runs the model and the ingress."""

    #: The pipeline, from `setup_egress` on. Its `stats()` say what has arrived.
    pipeline: Pipeline | None = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._destinations: dict[str, list[_Destination]] = {"event": [], "telemetry": [], "label": []}
        start = (self.start_datetime - UTC_EPOCH) // timedelta(microseconds=1)
        self._stamps = Stamps(start, self._utc_offset)
        self._stamped_at: float | None = None
        self._stamp = (0.0, "")
        self._warm_at = -math.inf
        # Millpond's clock is at 0 when the egress is set up.
        self._origin = self._advanced_to = 0.0
        self._tick_intervals: set[float] = set()
        self._starts_lag_when_live = False
        self._has_raised = False

    def _utc_offset(self, seconds: int) -> int:
        offset = datetime.fromtimestamp(seconds, self.zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def setup_egress(
        self,
        providers: Sequence[Any],
        batch_size: int = 500,
        flush_interval: float = 1.0,
        lag_monitor_interval: float | str | None = "auto",
        max_queued_batches: int = 2000,
        drain_stall_seconds: float = 30.0,
        predicates: Sequence[Callable[[Record], bool] | None] | None = None,
        batch_sizes: Sequence[int | None] | None = None,
        flush_intervals: Sequence[float | None] | None = None,
        labels: Sequence[bool] | None = None,
        warmup: float | None = None,
    ) -> None:
        """Opens a pipeline with an egress for each provider. The arguments are desflow's."""
        if self.pipeline is not None:
            raise ConfigError("the environment's egress has been set up already")
        if isinstance(lag_monitor_interval, str) and lag_monitor_interval != "auto":
            raise ConfigError(
                f"lag_monitor_interval must be seconds, None or 'auto', not {lag_monitor_interval!r}"
            )
        if not providers:
            return
        builder = Builder().with_batching(batch_size, flush_interval, max_queued_batches, drain_stall_seconds)
        lists = {"predicates": predicates, "batch_sizes": batch_sizes, "flush_intervals": flush_intervals}
        destinations: list[tuple[list[str], _Destination]] = []
        for provider, when, size, interval, is_for_labels in by_position(
            providers, {**lists, "labels": labels}
        ):
            self._tick_intervals.add(flush_interval if interval is None else interval)
            for sink, streams, shape in _replacements(
                provider, ["label"] if is_for_labels else ["event", "telemetry"]
            ):
                table = f"{type(provider).__name__}-{len(destinations) + 1}"
                builder.add_egress(sink, f"table == '{table}'", size, interval, name=table)
                runs_as_itself = isinstance(sink, ProviderSink)
                destinations.append((streams, _Destination(provider, table, shape, when, runs_as_itself)))

        self._origin = self._advanced_to = self.now
        live_at = self._go_live_sim_time
        go_live_at = None if live_at is None else EPOCH + timedelta(seconds=live_at - self.now)
        builder.with_simulation(self.factor, EPOCH, go_live_at, pace=False, lag_monitor_interval=None)
        self.pipeline = builder.open()
        self._simulation = self.pipeline.simulation()
        for streams, destination in destinations:
            for stream in streams:
                self._destinations[stream].append(destination)
        self._start_processes(lag_monitor_interval, warmup)

    def _start_processes(self, lag_interval: float | str | None, warmup: float | None) -> None:
        if warmup is not None:
            self._warm_at = self.now + warmup
            self.start_internal(self._end_warmup(float(warmup)))
        if self.factor:
            self._start_ticks(self.now)
        if isinstance(lag_interval, str):
            self._starts_lag_when_live = not self.factor
            lag_interval = 1.0 if self.factor else None
        self.egress_lag_monitor_interval = lag_interval
        if lag_interval is not None and lag_interval > 0:
            self.start_internal(self._lag_monitor())

    def _start_live_pacing(self, go_live_sim_time: float) -> None:
        super()._start_live_pacing(go_live_sim_time)
        self._start_ticks(go_live_sim_time)
        if self._starts_lag_when_live:
            self.egress_lag_monitor_interval = 1.0
            self.start_internal(self._lag_monitor(go_live_sim_time - self.now))

    def _start_ticks(self, start: float) -> None:
        while self._tick_intervals:
            self.start_internal(self._wake_for_ticks(start, self._tick_intervals.pop()))

    def _wake_for_ticks(self, start: float, interval: float) -> Generator[Any, None, None]:
        """Moves Millpond's clock past each of its ticks, so that ticks also fire while the model is
        quiet."""
        # The two clocks round differently, but by less than the microsecond that is added below.
        tick, interval = 0, round(interval, 9)
        while True:
            tick += 1
            time = start + tick * interval
            yield self.internal_timeout(max(0.0, time - self.now))
            self._advance(time + 1e-6)

    def _advance(self, time: float) -> None:
        if time > self._advanced_to:
            self._simulation.advance_to(time - self._origin)
            self._advanced_to = time

    def _stamp_now(self) -> tuple[float, str]:
        now = self._now
        if now != self._stamped_at:
            # Millpond's clock has to fire ticks only in a run that is paced.
            if self._factor:
                self._advance(now)
            self._stamp, self._stamped_at = self._stamps.at(now), now
        return self._stamp

    def _send(self, destinations: list[_Destination], record: Record, is_checked: bool) -> None:
        """Publishes a record. `is_checked` means that its value is known to have no reserved key."""
        if record["sim_ts"] < self._warm_at:
            return
        for destination in destinations:
            if destination.when is not None and not destination.when(record):
                continue
            row = record
            if not (is_checked or destination.keeps_reserved_keys):
                (row,) = drop_reserved_keys([record], destination.provider)
            try:
                self._simulation._publish_record(destination.table, destination.shape(row))
            except Error:
                self._has_raised = True
                raise

    def publish_event(
        self, event_key: str, value: Any, task: str | None = None, instance: Any = None
    ) -> None:
        """Publishes an event, as desflow's method of this name does."""
        if destinations := self._destinations["event"]:
            (sim_ts, timestamp), plain = self._stamp_now(), is_plain(value)
            record = {
                "stream_type": "event",
                "sim_ts": sim_ts,
                "timestamp": timestamp,
                "key": event_key if type(event_key) is str else _KEY_ADAPTER.validate_python(event_key),
                "task": task,
                "instance": instance,
                "value": value if plain else _jsonable(value),
            }
            self._send(destinations, record, plain)

    def publish_telemetry(self, path_id: str, value: Any) -> None:
        """Publishes telemetry, as desflow's method of this name does."""
        if destinations := self._destinations["telemetry"]:
            (sim_ts, timestamp), plain = self._stamp_now(), is_plain(value)
            record = {
                "stream_type": "telemetry",
                "sim_ts": sim_ts,
                "timestamp": timestamp,
                "path_id": path_id if type(path_id) is str else _KEY_ADAPTER.validate_python(path_id),
                "value": value if plain else _jsonable(value),
            }
            self._send(destinations, record, plain)

    def publish_label(self, label: Record, path: str | None = None, old: Any = None, new: Any = None) -> None:
        """Publishes a label, as desflow's method of this name does."""
        if destinations := self._destinations["label"]:
            sim_ts, timestamp = self._stamp_now()
            record = {"stream_type": "label", "sim_ts": sim_ts, "timestamp": timestamp, "path": path}
            record |= {"old": _jsonable(old), "new": _jsonable(new), "label": _jsonable(label)}
            self._send(destinations, record, True)

    def teardown(self) -> None:
        """Ends the run as desflow does, and closes the pipeline even if the last statistics are refused."""
        try:
            super().teardown()
        except Error:
            self.teardown_ingress()
            self.teardown_egress()
            raise

    def teardown_egress(self) -> None:
        """Closes the pipeline. It raises `IncompleteError` if a record has not arrived."""
        for destinations in self._destinations.values():
            destinations.clear()
        if self.pipeline is None:
            return
        try:
            logger.info("%s", self.pipeline.close())
        except IncompleteError:
            # The loss has been logged, and must not hide the exception that stopped the model.
            if not self._has_raised:
                self._has_raised = True
                raise
