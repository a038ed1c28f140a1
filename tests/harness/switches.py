# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs braid-switch processes on the host, where the guests' NICs can reach them too."""

import contextlib
import itertools
import os
import re
import signal
import time

from . import build
from .process import Process, read_logs

_next_id = itertools.count()
_TIMEOUT = 30


class Switch:
    def __init__(self, directory, *options, listen="127.0.0.1:0", prefix=()):
        self._logs = directory / f"switch-{next(_next_id)}"
        self._killed = False
        self.process = Process([*prefix, build.sanitized("bin/braid-switch"), "--listen", listen,
                                *options], os.environ, directory, self._logs, 3600)
        self.address = self._line(0).removeprefix("braid-switch: listening on ")

    def counters(self):
        line_count = len(self._lines())
        os.kill(self.process.pid, signal.SIGUSR1)
        line = self._line(line_count)
        return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", line)}

    def await_empty(self):
        """Waits until the switch holds no state for any group, and returns its counters."""
        deadline = time.monotonic() + _TIMEOUT
        while any((counters := self.counters())[name]
                  for name in ("groups", "links", "steps", "buffers")):
            assert time.monotonic() < deadline, counters
        return counters

    def errors(self):
        return read_logs(self._logs)[1]

    def await_error(self, text):
        deadline = time.monotonic() + _TIMEOUT
        while text not in self.errors():
            assert not self.process.ended(within=0.02), self.process.wait()
            assert time.monotonic() < deadline, self.errors()

    def kill(self):
        self._killed = True
        self.process.kill()

    def close(self):
        """Stops the switch, and checks its exit status, by which the sanitizer reports leaks."""
        if not self._killed:
            if not self.process.ended():
                os.kill(self.process.pid, signal.SIGTERM)
            self.process.wait().check()

    def _lines(self):
        return read_logs(self._logs)[0].split("\n")[:-1]

    def _line(self, index):
        deadline = time.monotonic() + _TIMEOUT
        while len(lines := self._lines()) <= index:
            assert not self.process.ended(within=0.02), self.process.wait()
            assert time.monotonic() < deadline
        return lines[index]


@contextlib.contextmanager
def switches(directory, faults):
    """Yields a function that starts a switch with the test's faults. Stops them all on exit."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(contextlib.closing(
            Switch(directory, *(["--faults", faults] if faults else []), *options, **more)))
