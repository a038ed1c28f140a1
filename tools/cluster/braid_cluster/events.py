# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The supervisor's inbox. Threads block on its behalf, and post what they learn."""

import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .messages import Failure


@dataclass(frozen=True)
class Report:
    """A step that a node has reached, such as "ready"."""

    node: str
    step: str
    detail: str = ""


class Inbox:
    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[Report | Exception] = queue.SimpleQueue()
        self._reached: dict[tuple[str, str], str] = {}

    def post(self, report: Report) -> None:
        self._queue.put(report)

    def watch(self, task: Callable[[], None]) -> None:
        """Runs task in a thread. What it raises is raised by expect()."""
        def guarded() -> None:
            try:
                task()
            except Exception as error:
                self._queue.put(error)

        threading.Thread(target=guarded, daemon=True).start()

    def expect(self, node: str, step: str, deadline: float | None, late: Failure) -> str:
        """Waits until the node has reached the step, and returns that report's detail."""
        while (node, step) not in self._reached:
            patience = None if deadline is None else max(0.0, deadline - time.monotonic())
            try:
                event = self._queue.get(timeout=patience)
            except queue.Empty:
                raise late from None
            if isinstance(event, Exception):
                raise event
            self._reached[event.node, event.step] = event.detail
        return self._reached[node, step]
