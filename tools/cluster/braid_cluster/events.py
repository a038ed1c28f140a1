# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The supervisor's event queue.

Helper threads block on processes and sockets, and post events or exceptions for the main thread.
"""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .messages import Failure


@dataclass(frozen=True)
class Event:
    """Says that a node or an output relay has reached a step, such as "ready"."""

    source: str
    step: str
    detail: str = ""


class EventQueue:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Event | Exception] = queue.SimpleQueue()
        self._reached: dict[tuple[str, str], str] = {}

    def post(self, event: Event) -> None:
        self._queue.put(event)

    def start_thread(self, task: Callable[[], None]) -> None:
        """Runs task in a thread. If the task raises an exception, expect() raises it."""
        def guarded() -> None:
            try:
                task()
            except Exception as error:
                self._queue.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def expect(self, source: str, step: str, deadline: float | None, on_timeout: Failure) -> str:
        """Waits until the source has reached the step, and returns that event's detail.

        Each event ends one wait. Raises on_timeout at the deadline.
        """
        while (source, step) not in self._reached:
            timeout = None if deadline is None else max(0.0, deadline - time.monotonic())
            try:
                event = self._queue.get(timeout=timeout)
            except queue.Empty:
                raise on_timeout from None
            if isinstance(event, Exception):
                raise event
            self._reached[event.source, event.step] = event.detail
        return self._reached.pop((source, step))
