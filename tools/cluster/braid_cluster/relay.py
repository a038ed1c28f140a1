# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Copying one of the command's output streams from its guest to our own."""

import os
import select
import signal
import socket
import threading

from .events import Inbox, Report
from .messages import Failure


class Relay:
    """A guest's write returns before the host has the bytes, so the guest counts them for us."""

    def __init__(self, name: str, source: socket.socket, target: int, inbox: Inbox) -> None:
        self.name = name
        self._source = source
        self._target = target
        self._inbox = inbox
        self._copied = 0
        self._progress = threading.Condition()
        inbox.watch(self._copy)

    def report_when_copied(self, total: int) -> None:
        def wait() -> None:
            with self._progress:
                self._progress.wait_for(lambda: self._copied >= total)
            self._inbox.post(Report(self.name, "copied"))

        self._inbox.watch(wait)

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
