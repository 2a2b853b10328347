"""The exceptions."""

from typing import Any

from . import _native
from ._report import Report, read_report


class Error(RuntimeError):
    """The base of Millpond's errors. If your own code raised an exception, that is the `__cause__`."""

    #: The egress that failed, is full or was waited for.
    egress: str | None = None
    #: The setting that is wrong, or the limit that was passed.
    key: str | None = None
    #: Where in the configuration the fault lies.
    file: str | None = None
    line: int | None = None
    #: How many records `publish_many` or `push` had accepted before it failed.
    accepted: int = 0


class ConfigError(Error, ValueError):
    """The configuration is wrong."""


class InvalidError(Error, ValueError):
    """A record or an argument is wrong, or a predicate has raised. The record was not accepted."""


class ConflictError(InvalidError):
    """A field has a type that its column cannot take."""


class LimitError(InvalidError):
    """The input is past a stated limit."""


class StalledError(Error):
    """A sink has made no progress for `drain_stall_seconds`. The call may be made again."""


class TimedOutError(Error, TimeoutError):
    """The call's own timeout has passed."""


class ClosedError(Error):
    """The pipeline is closed or cancelled."""


class ForkedError(Error):
    """The pipeline belongs to the parent of this process."""


class SinkError(Error):
    """A sink has failed permanently."""


class TransientError(Error):
    """A sink raises this to be given the same flush again, after a pause."""


class IncompleteError(Error):
    """The pipeline has closed, and not every record has arrived."""

    report: Report

    def __reduce__(self) -> tuple[Any, ...]:
        # A process pool pickles an exception to send it back, and the engine's report cannot be pickled.
        return type(self), self.args


_BY_KIND: dict[str, type[Error]] = {
    "Config": ConfigError,
    "Invalid": InvalidError,
    "Conflict": ConflictError,
    "Limit": LimitError,
    "Stalled": StalledError,
    "TimedOut": TimedOutError,
    "Closed": ClosedError,
    "Cancelled": ClosedError,
    "Forked": ForkedError,
    "Sink": SinkError,
    "Transient": SinkError,
    "Incomplete": IncompleteError,
}


def from_engine(
    kind: str,
    message: str,
    egress: str | None,
    key: str | None,
    file: str | None,
    line: int | None,
    report: _native.Report | None,
) -> Error:
    error = _BY_KIND.get(kind, Error)(message)
    error.egress, error.key, error.file, error.line = egress, key, file, line
    if isinstance(error, IncompleteError) and report is not None:
        error.report = read_report(report)
    return error
