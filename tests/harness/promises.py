# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs the PROMISE()s of a program in tests/programs/."""

import re
import tempfile

import pytest

from . import build
from .agent import POLL_SECONDS

# A prefix for keep(): the usual locked-memory limit, which binds even root.
LIMITED = ("prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock")


def promises_of(program):
    """Each is (program, name)."""
    source = (build.ROOT / f"tests/programs/{program}.c").read_text()
    names = re.findall(r"^PROMISE\((\w+)\)", source, re.MULTILINE)
    assert names, f"{program}.c makes no promise"
    return [(program, name) for name in names]


def each_promise_of(program):
    """Repeats a test for each of them, which it takes as the argument `promise`."""
    return pytest.mark.parametrize("promise", promises_of(program), ids=lambda each: each[1])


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
