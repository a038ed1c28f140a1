# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Copies the command's standard output or standard error from node0 to braid-cluster's own."""

import os
import select
import signal
import socket
import threading

from .events import Event, EventQueue
from .messages import Failure


class Relay:
    """Copies one stream.

    A guest's write returns before the host has the bytes. So the agent reports how many bytes the
    command wrote, and the supervisor waits until that many have been copied.
    """

    def __init__(self, name: str, source: socket.socket, target: int, events: EventQueue) -> None:
        self.name = name
        self._source = source
        self._target = target
        self._events = events
        self._copied = self._expected = 0
        self._progress = threading.Condition()
        events.start_thread(self._copy)

    def report_when_copied(self, count: int) -> None:
        """count is what the command wrote in its latest execution."""
        total = self._expected = self._expected + count

        def wait() -> None:
            with self._progress:
                self._progress.wait_for(lambda: self._copied >= total)
            self._events.post(Event(self.name, "copied"))

        self._events.start_thread(wait)

    def _copy(self) -> None:
        while data := self._source.recv(1 << 16):
            self._write(data)
            with self._progress:
                self._copied += len(data)
                self._progress.notify()

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._target, data):]
            except BlockingIOError:
                select.select([], [self._target], [])
            except BrokenPipeError:
                raise Failure(f"the reader of {self.name} has gone", 128 + signal.SIGPIPE) from None
            except OSError as error:
                raise Failure(f"cannot write to {self.name}: {error.strerror}") from None
