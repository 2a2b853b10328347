"""The report, which says what became of every record."""

import json
from dataclasses import dataclass, field, fields
from typing import Any

from . import _native


@dataclass(frozen=True)
class EgressReport:
    """What became of the records that one egress took. docs/guarantees.md defines each figure."""

    name: str
    best_effort: bool
    state: str
    accepted: int
    delivered: int
    dead_lettered: int
    dropped: int
    skipped: int
    in_doubt: int
    lost: int
    replayed: int
    retained: int
    pending: int
    batches: int
    bytes: int
    files: int
    retries: int
    oldest_unconfirmed_seconds: float
    timer_warnings: int
    queued_batches: int
    queued_bytes: int
    last_error: str | None
    error: str | None


@dataclass(frozen=True)
class Report:
    """What became of the records of a pipeline, so far or after it has closed."""

    published: int
    unrouted: int
    #: A report for each egress. If there is an `error_output`, its report comes last.
    egress: list[EgressReport]
    #: Whether every record has arrived or was left out on purpose, and no sink has failed.
    is_complete: bool
    _engine_report: _native.Report = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Every figure, as the command's `--report` writes them."""
        figures: dict[str, Any] = json.loads(self._engine_report.json())
        return figures

    def prometheus_text(self) -> str:
        """The figures in Prometheus's text format."""
        return self._engine_report.prometheus_text()

    def __str__(self) -> str:
        return str(self._engine_report)


def read_report(engine_report: _native.Report) -> Report:
    figures = json.loads(engine_report.json())
    names = [each.name for each in fields(EgressReport)]
    # The engine leaves out some figures while they are zero.
    lines = [EgressReport(*(line.get(name, 0) for name in names)) for line in figures["egress"]]
    return Report(
        figures["published"], figures["unrouted"], lines, engine_report.is_complete(), engine_report
    )
