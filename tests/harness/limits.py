# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that gives every test a deadline, and fails one that leaves a process behind."""

import contextlib
import ctypes
import os
import signal

import pytest

from .build import SET_UP_TIMEOUT
from .process import children, exits

DEFAULT_DEADLINE = 300  # seconds
GRACE_SECONDS = 10  # for a process that is already exiting when its test ends
_PR_SET_CHILD_SUBREAPER = 36

_fixtures_processes = pytest.StashKey[set]()


def pytest_configure():
    # As a subreaper, pytest inherits every orphan, even one that has left its session.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_setup(item):
    with _deadline(SET_UP_TIMEOUT):
        yield
    item.stash[_fixtures_processes] = set(children(os.getpid()))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item):
    mark = item.get_closest_marker("deadline")
    with _deadline(mark.args[0] if mark else DEFAULT_DEADLINE):
        yield


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    left = []
    while strays := children(os.getpid()).keys() - item.stash[_fixtures_processes]:
        for pid in strays:
            if not exits(pid, 0 if left else GRACE_SECONDS):
                left.append(f"{children(os.getpid())[pid]} ({pid})")
                os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    if left:
        pytest.fail(f"the test left processes running: {', '.join(left)}", pytrace=False)


@contextlib.contextmanager
def _deadline(seconds):
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"still running after {seconds} s"))
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
