# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that asks the debug kernel's checkers after each test that has used it.

After the last of a run of such tests, it also unloads the driver and looks for leaks.
"""

import contextlib
import re

import pytest

from braid_cluster import console

from .kernels import fabric_of
from .limits import DEFAULT_DEADLINE
from .shell import PINNED

# A checker that has run out of room, or has reported once, may turn itself off.
_STATE = """
    dmesg --read-clear > kernel.log
    grep -q 'debug_locks: *1$' /proc/lockdep_stats || echo lockdep has turned itself off
    cd /sys/kernel/debug/dma-api
    [ "$(cat disabled)" = N ] || echo DMA-API debugging has turned itself off
    [ "$(cat error_count)" = 0 ] || echo DMA-API debugging has counted "$(cat error_count)" errors
"""

# kmemleak passes over what is under 5 s old, or has changed since the scan before. It refuses to
# scan if it has turned itself off.
_LEAKS = f"""
    rmmod braid ib_uverbs ib_core
    cd /sys/kernel/debug
    echo scan > kmemleak
    sleep 5
    echo scan > kmemleak
    cat kmemleak dma-api/dump
    echo clear > kmemleak
    pinned={PINNED}
    [ $pinned = 0 ] || echo $pinned pages are still pinned
    modprobe braid
"""

_WARNING = re.compile(r"\[ cut here \].*?\[ end trace ", re.DOTALL)

# ib_uverbs leaks a radix tree's empty nodes after a failed insertion. An unloaded module's frames
# have no names, but braid.ko has no radix tree.
_EMPTY_NODE = re.compile(r" radix_tree_insert\+\S+\n +0x")

_is_last = pytest.StashKey[bool]()


def reports(guest, excused=None):
    """What the checkers have said since they were last asked, and which of them are off."""
    state = guest.run("sh", "-ec", _STATE).check().stdout
    log = guest.folder / "kernel.log"
    if excused:
        log.write_text(_WARNING.sub(lambda each: "" if excused.search(each[0]) else each[0],
                                    log.read_text(errors="replace")))
    return state + (console.complaint(log) or "")


@contextlib.contextmanager
def excusing(guest, pattern):
    """Fails on any report but a warning that has the pattern. It leaves kernel.log."""
    guest.run("dmesg", "--console-off").check()  # or braid-cluster would fail the run
    try:
        yield
    finally:
        guest.run("dmesg", "--console-on").check()
    assert reports(guest, excused=re.compile(pattern, re.DOTALL)) == ""


def leaks(guest):
    """The memory, DMA mappings and pins that outlast the driver."""
    found = guest.run("sh", "-ec", _LEAKS).check().stdout
    return "".join(record for record in re.split(r"^(?=\S)", found, flags=re.MULTILINE)
                   if not _EMPTY_NODE.search(record))


def pytest_collection_modifyitems(items):
    for item in items:
        if (slowness := fabric_of(item).slowness) > 1:
            mark = item.get_closest_marker("deadline")
            seconds = mark.args[0] if mark else DEFAULT_DEADLINE
            item.add_marker(pytest.mark.deadline(seconds * slowness), append=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item, nextitem):
    item.stash[_is_last] = fabric_of(item) != fabric_of(nextitem)


@pytest.fixture(autouse=True)
def checked_kernel(request):
    if fabric_of(request.node).kernel != "debug":
        yield
        return
    assert request.node.get_closest_marker("long") or request.config.getoption("kernel"), \
        "`make test` has no time to build a kernel"
    guests = request.getfixturevalue("cluster")
    yield
    for guest in guests:
        found = (leaks(guest) if request.node.stash.get(_is_last, False) else "") + reports(guest)
        if found:
            pytest.fail(f"{guest.name}: {found}", pytrace=False)
