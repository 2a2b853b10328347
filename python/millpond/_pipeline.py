"""The pipeline, and closing it at exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import weakref
from collections.abc import Iterable
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _callbacks, _native
from ._errors import Error, IncompleteError
from ._providers import ProviderSink
from ._report import Report, read_report
from ._values import records_of_array

if TYPE_CHECKING:
    from typing_extensions import Self

#: Every pipeline that is still referred to, oldest first.
_open: weakref.WeakKeyDictionary[Pipeline, None] = weakref.WeakKeyDictionary()
#: The pipelines whose close was interrupted. The close continues on its own thread, and the exit waits for it.
_closing: set[Pipeline] = set()


class Pipeline(_native.Pipeline):
    """A set of egresses with their threads. Any thread may use it.

    Get one from `from_yaml`, `from_file` or `Builder.open`. A pipeline that is still open is closed when
    nothing refers to it, or at exit, and a loss is then only logged."""

    def __init__(self, builder: _native.Builder) -> None:
        self._providers: list[ProviderSink] = []
        _open[self] = None

    @classmethod
    def from_yaml(cls, text: str) -> Pipeline:
        """Opens the pipeline that YAML text describes. A `!python` in it imports code."""
        return cls(_callbacks.from_yaml(text=text))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Pipeline:
        """Opens the pipeline that a YAML file describes. A `!python` in it imports code."""
        return cls(_callbacks.from_yaml(path=path))

    def publish_many(self, table: str, records: Iterable[Any]) -> int:
        """Publishes the records of an iterable, or the rows of a NumPy structured array, and counts them.

        It stops at the first record that fails. The exception's `accepted` says how many were accepted."""
        is_structured = getattr(getattr(records, "dtype", None), "names", None)
        return self._publish_each(table, records_of_array(records) if is_structured else records)

    def simulation(self) -> _native.Simulation:
        """Starts the pipeline's one simulation, at time 0."""
        return _native.Simulation(self)

    def stats(self) -> Report:
        """The report so far, with each egress's state and the depth of its queue."""
        return read_report(self._stats())

    def close(self, timeout: float | None = None) -> Report:
        """Stops accepting records, writes all that were accepted, and returns the final report.

        It gives up a sink after `drain_stall_seconds` with no progress, and every sink after `timeout`. Unless
        every record has arrived, it raises `IncompleteError`. Calling it again gives the same outcome.
        """
        _closing.add(self)
        try:
            report = self._close(timeout)
        except IncompleteError:
            self._after_end()
            raise
        except Exception:
            _closing.discard(self)
            raise
        self._after_end()
        return read_report(report)

    def cancel(self) -> Report:
        """Stops at once, and returns the final report, even if records were lost."""
        report = self._cancel()
        self._after_end()
        return read_report(report)

    def _after_end(self) -> None:
        _closing.discard(self)
        providers, self._providers = self._providers, []
        for provider in providers:
            provider.stop()

    async def aflush(self, timeout: float | None = None) -> None:
        """Runs `flush` on a thread of the event loop's executor."""
        await _on_a_thread(self.flush, timeout)

    async def aclose(self, timeout: float | None = None) -> Report:
        """Runs `close` on a thread of the event loop's executor."""
        report: Report = await _on_a_thread(self.close, timeout)
        return report

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        try:
            self.close()
        except IncompleteError:
            # The loss has been logged, and must not hide the exception that ended the block.
            if error is None:
                raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await _on_a_thread(self.__exit__, kind, error, traceback)


async def _on_a_thread(function: Any, *arguments: Any) -> Any:
    # Importing asyncio takes longer than importing all of this package.
    import asyncio

    return await asyncio.to_thread(function, *arguments)


@atexit.register
def _close_all() -> None:
    """Closes every pipeline while Python's sinks and `logging` still work. The engine logs any loss."""
    # The newest closes first, since its sink may publish to an older pipeline.
    pipelines = list(_open)[::-1]
    try:
        for pipeline in pipelines:
            with contextlib.suppress(Error):
                pipeline.close()
    except KeyboardInterrupt:
        for pipeline in pipelines:
            with contextlib.suppress(Error):
                pipeline.cancel()
