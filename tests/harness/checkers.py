# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that fails a test on the debug kernel if a kernel checker reports anything.

The checkers include KASAN, lockdep and DMA-API debugging. After the last test on a set of guests,
the plugin also unloads the driver and looks for leaked memory, DMA mappings and pinned pages.
"""

import contextlib
import re

import pytest

from braid_cluster import console

from .kernels import fabric_of
from .limits import DEFAULT_DEADLINE
from .shell import PINNED

# A checker may turn itself off when it runs out of memory or has reported once, and would then
# miss later errors.
_STATE = """
    dmesg --read-clear > kernel.log
    grep -q 'debug_locks: *1$' /proc/lockdep_stats || echo lockdep has turned itself off
    cd /sys/kernel/debug/dma-api
    [ "$(cat disabled)" = N ] || echo DMA-API debugging has turned itself off
    [ "$(cat error_count)" = 0 ] || echo DMA-API debugging has counted "$(cat error_count)" errors
"""

# kmemleak ignores objects that are under 5 s old or have changed since the previous scan, hence
# two scans. If kmemleak has turned itself off, writing "scan" fails.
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

# Suppresses a leak in Linux: ib_uverbs leaks a radix tree's empty nodes after a failed insertion.
# Stack frames in an unloaded module have no names, so this matches any module's radix tree. That
# hides nothing in braid.ko, which has none.
_EMPTY_NODE = re.compile(r" radix_tree_insert\+\S+\n +0x")

_is_last = pytest.StashKey[bool]()


def reports(guest, suppressed=None):
    """Returns what the checkers have reported since the last call, and which of them are off."""
    state = guest.run("sh", "-ec", _STATE).check().stdout
    log = guest.directory / "kernel.log"
    if suppressed:
        log.write_text(_WARNING.sub(lambda each: "" if suppressed.search(each[0]) else each[0],
                                    log.read_text(errors="replace")))
    return state + (console.complaint(log) or "")


@contextlib.contextmanager
def excusing(guest, pattern):
    """Fails on any kernel report except warnings that match. The log is left in kernel.log."""
    guest.run("dmesg", "--console-off").check()  # or braid-cluster would fail the run
    try:
        yield
    finally:
        guest.run("dmesg", "--console-on").check()
    assert reports(guest, suppressed=re.compile(pattern, re.DOTALL)) == ""


def leaks(guest):
    """Unloads and reloads the driver, and returns the memory, DMA mappings and pins it leaked."""
    found = guest.run("sh", "-ec", _LEAKS).check().stdout
    return "".join(record for record in re.split(r"^(?=\S)", found, flags=re.MULTILINE)
                   if not _EMPTY_NODE.search(record))


def pytest_collection_modifyitems(items):
    """Extends the deadlines of tests on the debug kernel."""
    for item in items:
        if (timeout_factor := fabric_of(item).timeout_factor) > 1:
            mark = item.get_closest_marker("deadline")
            seconds = mark.args[0] if mark else DEFAULT_DEADLINE
            item.add_marker(pytest.mark.deadline(seconds * timeout_factor), append=False)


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
