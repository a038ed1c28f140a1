# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-switch processes on the host, where guests' NICs can reach them too."""

import contextlib
import itertools
import os
import re
import signal
import time

from . import build
from .process import Process, read_logs

_serial = itertools.count()
_PATIENCE = 30


class Switch:
    def __init__(self, folder, *options, listen="127.0.0.1:0"):
        self._logs = folder / f"switch-{next(_serial)}"
        self._killed = False
        self.process = Process([build.sanitized("bin/braid-switch"), "--listen", listen, *options],
                               os.environ, folder, self._logs, 3600)
        self.address = self._line(0).removeprefix("braid-switch: listening on ")

    def counters(self):
        said = len(self._lines())
        os.kill(self.process.pid, signal.SIGUSR1)
        return {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", self._line(said))}

    def await_empty(self):
        """Returns its counters once it holds nothing for any group."""
        deadline = time.monotonic() + _PATIENCE
        while any((counters := self.counters())[name]
                  for name in ("groups", "links", "steps", "buffers")):
            assert time.monotonic() < deadline, counters
        return counters

    def kill(self):
        self._killed = True
        self.process.kill()

    def close(self):
        """It must end well, and so with no leak."""
        if not self._killed:
            if not self.process.ended():
                os.kill(self.process.pid, signal.SIGTERM)
            self.process.wait().check()

    def _lines(self):
        return read_logs(self._logs)[0].split("\n")[:-1]

    def _line(self, index):
        deadline = time.monotonic() + _PATIENCE
        while len(lines := self._lines()) <= index:
            assert not self.process.ended(within=0.02), self.process.wait()
            assert time.monotonic() < deadline
        return lines[index]


@contextlib.contextmanager
def switches(folder, faults):
    """Gives a function that starts one, with the test's faults."""
    with contextlib.ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(contextlib.closing(
            Switch(folder, *(["--faults", faults] if faults else []), *options, **more)))
