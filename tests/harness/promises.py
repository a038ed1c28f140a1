# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the PROMISE()s of a program in tests/programs/."""

import re
import signal
import tempfile
from pathlib import Path

import pytest

from . import build
from .agent import POLL_SECONDS

# A prefix for keep(): the usual locked-memory limit, which binds even root.
LIMITED = ("prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock")

# With this seed a NIC loses its very first packet, so that even a short test must resend.
HARSH = "drop=5%,dup=2%,corrupt=1%,reorder=20%,seed=10"


def promises_of(program):
    """Each is (program, name)."""
    source = (build.ROOT / f"tests/programs/{program}.c").read_text()
    names = re.findall(r"^PROMISE\((\w+)\)", source, re.MULTILINE)
    assert names, f"{program}.c makes no promise"
    return [(program, name) for name in names]


def each_promise_of(program):
    """Repeats a test for each of them, which it takes as the argument `promise`."""
    return pytest.mark.parametrize("promise", promises_of(program), ids=lambda each: each[1])


class Play:
    """A promise whose ranks the test starts and ends, itself acting as the rank DIRECTOR."""

    DIRECTOR = 9

    def __init__(self, promise, folder, **options):
        self._promise = promise
        self._options = options
        self._meeting = Path(tempfile.mkdtemp(dir=folder))
        self._ranks = {}

    def start(self, rank, machine, **options):
        program, name = self._promise
        self._ranks[rank] = machine.start(machine.program(program), name, rank, self._meeting,
                                          **{**self._options, **options})
        return self._ranks[rank]

    def expect(self, rank, event):
        """Waits for that rank to announce it. Each rank has a time limit."""
        __tracebackhide__ = True
        while not (self._meeting / f"{rank}-{event}").exists():
            self._ranks[rank].ended(within=POLL_SECONDS)
            self.check()

    def check(self):
        """Fails if a rank has ended badly, unless it was killed."""
        __tracebackhide__ = True
        for rank, process in list(self._ranks.items()):
            if process.ended() and process.wait().status == -signal.SIGKILL:
                del self._ranks[rank]
            elif process.ended():
                process.wait().check()

    def announce(self, event, value=b""):
        draft = self._meeting / "draft"
        draft.write_bytes(value)
        draft.rename(self._meeting / f"{self.DIRECTOR}-{event}")


def keep(promise, *machines, prefix=(), **options):
    """Runs (program, name) as one rank on each machine, and returns their Results."""
    __tracebackhide__ = True
    program, name = promise
    paths = [machine.program(program) for machine in machines]
    meeting = tempfile.mkdtemp(dir=machines[0].folder)
    ranks = [machine.start(*prefix, path, name, rank, meeting, **options)
             for rank, (machine, path) in enumerate(zip(machines, paths))]
    running = list(ranks)
    while running:
        rank = running.pop(0)
        if not rank.ended(within=POLL_SECONDS):
            running.append(rank)
        elif rank.wait().status != 0:
            for other in running:  # which may be waiting for it
                other.kill()
            raise AssertionError("\n\n".join(str(each.wait()) for each in ranks))
    return [rank.wait() for rank in ranks]
