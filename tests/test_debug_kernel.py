# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid.ko on the debug kernel, where harness/checkers.py judges each test.

test_driver.py and test_memory.py have cases on it too.
"""

import contextlib
import re
import shutil

import pytest

from harness import build, checkers
from harness.cluster import Cluster, Fabric, Guest
from harness.promises import LIMITED, each_promise_of, keep

pytestmark = pytest.mark.long

# Only behind an IOMMU does mapping for DMA allocate, or fail.
on_one_guest = pytest.mark.fabric(nodes=1, kernel="debug", iommu=True)

SWEEP_SECONDS = 600
MPI_SECONDS = 200

# What tests/module/faulty.c can do, and what is said of it. The last two turn lockdep off.
MISTAKES = {
    "leak": r"unreferenced object \w+ \(size 256\):\n +comm \"insmod\"",
    "unmap_another_size": "counted 1 errors.*DMA-API: .* frees DMA memory with different size",
    "allocate_under_a_spinlock": "BUG: sleeping function called from invalid context",
    "lock_in_both_orders": "lockdep has turned itself off.*possible circular locking dependency",
    "use_after_free": r"BUG: KASAN: slab-use-after-free in use_after_free",
}

# Anything may fail, but for the checkers' own records: DMA-API debugging would turn itself off.
ALLOW_FAILURES = r"""
    [ "$(cat /sys/kernel/debug/failslab/verbose)" != 0 ] || exit 0  # done already
    for cache in /sys/kernel/slab/*; do
        case $cache in */kmemleak_*) ;; *) echo 1 > $cache/failslab ;; esac
    done
    cd /sys/kernel/debug
    echo Y > failslab/cache-filter
    echo N > fail_page_alloc/ignore-gfp-highmem
    echo 0 > fail_page_alloc/min-order
    set -- $(grep -m1 -A1 ' add_dma_entry$' /proc/kallsyms)
    for kind in failslab fail_page_alloc; do
        echo N > $kind/ignore-gfp-wait
        echo 0x$1 > $kind/reject-start
        echo 0x$4 > $kind/reject-end
    done
    echo 0 | tee fail*/verbose
"""

# Linux ignores a failure to make a file in /proc/irq, and then warns when it cannot remove it.
MISSING_IRQ_FILE = r"\] name '\w+'.*\]  unregister_irq_proc\+"

NO_MEMORY = "Cannot allocate memory"

# Each sweep must have failed in each of these ways.
OUTCOMES = {
    "context": [f"open a context: {NO_MEMORY}", f"make a protection domain: {NO_MEMORY}",
                f"make a completion channel: {NO_MEMORY}", "open a context: Bad address"],
    "completion_queue": [f"make a completion queue: {NO_MEMORY}",
                         f"map a completion queue: {NO_MEMORY}", "Bad address"],
    "queue_pair": [f"make a queue pair: {NO_MEMORY}", f"map a queue pair: {NO_MEMORY}",
                   "Bad address"],
    "memory_region": [NO_MEMORY, "Bad address"],
    "dmabuf_region": [NO_MEMORY, "Bad address"],
    "probe": [NO_MEMORY],
}


@pytest.fixture
def guest(cluster):
    return cluster[0]


@pytest.mark.deadline(build.SET_UP_TIMEOUT)
def test_each_checker_is_live_and_a_report_fails_the_run(tmp_path, faulty_module):
    booted = Cluster(tmp_path, Fabric(nodes=1, kernel="debug"))
    with (pytest.raises(AssertionError, match="the kernel warned or crashed"),
          contextlib.closing(booted)):
        guest = Guest(booted, booted.mailboxes[0], tmp_path)
        shutil.copy(faulty_module, tmp_path)
        found = {None: checkers.leaks(guest) + checkers.reports(guest)}
        for mistake in MISTAKES:
            guest.run("sh", "-ec", f"insmod faulty.ko mistake={mistake}; rmmod faulty").check()
            found[mistake] = (checkers.leaks if mistake == "leak" else checkers.reports)(guest)
    assert found[None] == ""
    for mistake, words in MISTAKES.items():
        assert re.search(words, found[mistake], re.DOTALL), f"{mistake}: {found[mistake]}"


@pytest.fixture
def faulty_module(tmp_path):
    return build.kernel_module("faulty", tmp_path, kernel="debug")


@pytest.mark.fabric(kernel="debug")
def test_allreduce_across_guests(cluster, tmp_path):
    shutil.copy(build.ROOT / "examples/allreduce.c", tmp_path)
    build.run(build.BRAID_CLUSTER, "exec", "--", "mpicc", "-O2", "-o", "app", "allreduce.c",
              folder=tmp_path).check()
    result = cluster[0].run("mpirun", "-np", 2, "./app", timeout=MPI_SECONDS).check()
    assert result.stdout.count("checked every element") == 2
    assert all(guest.traffic()["bytes_received"] > 1 << 20 for guest in cluster)


@on_one_guest
@each_promise_of("dmabufs")
def test_dmabufs(guest, promise):
    keep(promise, guest)
    assert guest.traffic()["bytes_received"] > 0


@on_one_guest
@each_promise_of("pinned_regions")
def test_pinned_regions(guest, promise):
    keep(promise, guest, prefix=LIMITED if promise[1].startswith("limit") else ())
    assert guest.traffic()["bytes_received"] > 0


@on_one_guest
@each_promise_of("rma")
def test_rma(guest, promise):
    keep(promise, guest)
    assert guest.traffic()["writes"] > 0


@on_one_guest
@pytest.mark.deadline(SWEEP_SECONDS + 60)
@each_promise_of("failed_allocations")
def test_any_allocation_may_fail_in_making(guest, promise):
    guest.run("sh", "-ec", ALLOW_FAILURES).check()
    with checkers.excusing(guest, MISSING_IRQ_FILE):
        (result,) = keep(promise, guest, timeout=SWEEP_SECONDS)
    assert [each for each in OUTCOMES[promise[1]] if each not in result.stdout] == [], result.stdout
    if promise[1] == "probe":  # sysfs can fail before the driver is called
        log = (guest.folder / "kernel.log").read_text()
        assert log.count("probe with driver braid failed") >= 10
    keep(("device_test", "region_is_written_in_place"), guest)
