# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Commands with a time limit, whose output goes to files. Guests run this module too."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

DEFAULT_TIMEOUT = 60
_ABORT_SECONDS = 5  # for a process that has timed out to print its stack trace
_MAX_SHOWN = 6000  # characters of each stream, in a failure's report


@dataclass
class Result:
    """How a command ended, and what it printed."""

    argv: list[str]
    where: str
    status: int | None  # negative for a signal, and None after a timeout
    stdout: str
    stderr: str

    def __str__(self):
        ending = "ran out of time" if self.status is None else f"ended with {self.status}"
        streams = "".join(f"\n{text.rstrip()[-_MAX_SHOWN:]}"
                          for text in (self.stdout, self.stderr) if text)
        return f"on {self.where}, `{shlex.join(self.argv)}` {ending}{streams}"

    def check(self):
        __tracebackhide__ = True
        if self.status != 0:
            raise AssertionError(str(self))
        return self


class Process:
    """A command in a session of its own, so that kill() also ends whatever it has started.

    Its output goes to the files LOGS.out and LOGS.err.
    """

    def __init__(self, argv, env, directory, logs, timeout):
        self.argv = [str(word) for word in argv]
        self._logs = logs
        self._deadline = time.monotonic() + timeout
        self._timed_out = False
        with open(f"{logs}.out", "wb") as stdout, open(f"{logs}.err", "wb") as stderr:
            self._popen = subprocess.Popen(self.argv, env=env, cwd=directory, stdout=stdout,
                                           stderr=stderr, stdin=subprocess.DEVNULL,
                                           start_new_session=True)
        self.pid = self._popen.pid

    def ended(self, within=0):
        """Waits up to `within` seconds, and returns whether it has ended or timed out."""
        if self._popen.returncode is not None:
            return True
        left = max(self._deadline - time.monotonic(), 0)
        if not exits(self.pid, min(within, left)):
            if within < left:
                return False
            self._timed_out = True
            os.kill(self.pid, signal.SIGABRT)  # a sanitized program then shows where it hung
            exits(self.pid, _ABORT_SECONDS)
        self.kill()
        return True

    def kill(self):
        if self._popen.returncode is None:
            os.killpg(self.pid, signal.SIGKILL)  # not yet reaped, so the id is still ours
            self._popen.wait()

    def wait(self):
        self.ended(within=float("inf"))
        status = None if self._timed_out else self._popen.returncode
        return Result(self.argv, "the host", status, *read_logs(self._logs))


def exits(pid, within):
    """Returns whether a child exits within so many seconds. It does not reap the child."""
    handle = os.pidfd_open(pid)
    try:
        return bool(select.select([handle], [], [], within)[0])
    finally:
        os.close(handle)


def children(parent):
    """Returns the names of a process's children, by process id."""
    names = {}
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):  # the process may have just ended
            head, _, tail = Path("/proc", pid, "stat").read_text(errors="replace").rpartition(") ")
            if int(tail.split()[1]) == parent:
                names[int(pid)] = head.partition("(")[2]
    return names


def descendants(parent):
    for pid, name in children(parent).items():
        yield pid, name
        yield from descendants(pid)


def read_logs(logs):
    return [Path(f"{logs}.{stream}").read_text(errors="replace") for stream in ("out", "err")]


def publish(path, text):
    """Writes a file atomically, so that a reader sees all of it or none."""
    temporary = path.with_name(f".{path.name}")
    temporary.write_text(text)
    temporary.rename(path)
