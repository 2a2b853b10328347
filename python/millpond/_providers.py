"""Running a desflow provider as a sink.

A provider has `async def run(self, queue)`, which keeps taking lists of records from the queue. It has no
way to confirm a list. So a list counts as delivered once the provider has taken it and asked the queue for
more."""

import contextlib
import inspect
import queue
import threading
from collections.abc import Callable
from typing import Any

from ._native import Flush

Records = list[dict[str, Any]]

#: A provider sleeps for a tenth of a second when it finds the queue empty. To avoid that, a provider that asks
#: for more is made to wait for up to this long, while the egress fetches its next flush.
LINGER_SECONDS = 0.02


def is_provider(candidate: object) -> bool:
    return not hasattr(candidate, "write") and inspect.iscoroutinefunction(getattr(candidate, "run", None))


class _ProviderQueue(queue.Queue[Records]):
    """A queue that holds one list at a time, and notices when its reader asks for the next."""

    def __init__(self) -> None:
        super().__init__()
        self.changed = threading.Condition()
        self.waiting: Records | None = None
        self.is_taken = False
        self.has_ended = False

    def hand_over(self, records: Records) -> bool:
        """Offers `records`, and waits until the reader has processed them. False means that it ended
        first."""
        with self.changed:
            self.waiting = records
            self.changed.notify_all()
            self.changed.wait_for(lambda: self.has_ended or self._is_processed())
            return self._is_processed()

    def _is_processed(self) -> bool:
        return self.waiting is None and not self.is_taken

    def end(self) -> None:
        with self.changed:
            self.has_ended = True
            self.changed.notify_all()

    def _wait_for_next(self, timeout: float | None) -> bool:
        """Marks the last list as processed, waits for the next, and returns whether there is one."""
        if self.is_taken:
            self.is_taken = False
            self.changed.notify_all()
            timeout = None if timeout is None else max(timeout, LINGER_SECONDS)
        self.changed.wait_for(lambda: self.has_ended or self.waiting is not None, timeout)
        return self.waiting is not None

    def get(self, block: bool = True, timeout: float | None = None) -> Records:
        with self.changed:
            self._wait_for_next(timeout if block else 0)
            if self.waiting is None:
                raise queue.Empty
            records, self.waiting, self.is_taken = self.waiting, None, True
            return records

    def empty(self) -> bool:
        with self.changed:
            return not self._wait_for_next(0)

    def qsize(self) -> int:
        return 0 if self.empty() else 1

    def task_done(self) -> None:
        self.empty()


class ProviderSink:
    """Runs `provider` on its own thread and event loop, from `start` until `stop` or `close`."""

    def __init__(self, provider: Any, read: Callable[[Flush], Records]) -> None:
        self._provider, self._read = provider, read
        self._queue = _ProviderQueue()
        self._thread = threading.Thread(target=self._run, name="millpond-provider", daemon=True)
        self._stop: Callable[[], object] = lambda: None
        self._can_stop = threading.Event()
        self._failure: BaseException | None = None

    def _run(self) -> None:
        # Importing asyncio takes longer than importing all of this package.
        import asyncio

        async def run() -> None:
            loop, task = asyncio.get_running_loop(), asyncio.create_task(self._provider.run(self._queue))
            self._stop = lambda: loop.call_soon_threadsafe(task.cancel)
            self._can_stop.set()
            try:
                await task
            except asyncio.CancelledError:
                pass
            except BaseException as failure:  # noqa: BLE001 (the egress's thread raises it)
                self._failure = failure
            finally:
                # The event loop waits for its threads when it ends, and one may be waiting for the queue.
                self._queue.end()

        asyncio.run(run())

    def start(self) -> None:
        """Starts the thread now, since the first flush may come at exit, when Python 3.12 starts no
        thread."""
        self._thread.start()

    def write(self, flush: Flush) -> None:
        if not self._queue.hand_over(self._read(flush)):
            raise self._failure or RuntimeError(f"{type(self._provider).__name__} has stopped")

    def _cancel_task(self) -> None:
        self._can_stop.wait()
        # The loop is closed already if the provider has returned by itself.
        with contextlib.suppress(RuntimeError):
            self._stop()

    def stop(self) -> None:
        """Ends the provider without waiting. This is needed since the engine does not close an abandoned
        sink."""
        self._cancel_task()
        self._queue.end()

    def close(self) -> None:
        self._cancel_task()
        self._thread.join()
        if self._failure is not None:
            raise self._failure
