"""Millpond gets a program's records out: to Parquet, JSON lines, Kafka, S3 or your own code.

with millpond.Pipeline.from_yaml("egress: [{type: parquet, path: lake/}]") as pipeline:
    pipeline.publish("trades", {"symbol": "ELM", "price": 12.5})
"""

from ._builder import Builder, Egress
from ._errors import (
    ClosedError,
    ConfigError,
    ConflictError,
    Error,
    ForkedError,
    IncompleteError,
    InvalidError,
    LimitError,
    SinkError,
    StalledError,
    TimedOutError,
    TransientError,
)
from ._native import VERSION as _VERSION
from ._native import Batch, Flush, Json, Simulation
from ._pipeline import Pipeline
from ._report import EgressReport, Report

__version__ = _VERSION

__all__ = [
    "Batch",
    "Builder",
    "ClosedError",
    "ConfigError",
    "ConflictError",
    "Egress",
    "EgressReport",
    "Error",
    "Flush",
    "ForkedError",
    "IncompleteError",
    "InvalidError",
    "Json",
    "LimitError",
    "Pipeline",
    "Report",
    "Simulation",
    "SinkError",
    "StalledError",
    "TimedOutError",
    "TransientError",
]
