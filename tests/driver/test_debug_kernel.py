# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid.ko on a kernel with KASAN, lockdep, kmemleak, DMA-API debugging and fault injection.

harness/checkers.py fails any test during which one of them reports a bug. test_driver.py and
test_memory.py run cases on this kernel too.
"""

import contextlib
import re
import shutil

import pytest

from harness import build, checkers
from harness.cluster import Cluster, Fabric, Guest
from harness.programs import LIMITED, each_case_of, run_case

pytestmark = pytest.mark.long

# DMA mapping allocates memory, and so can fail, only behind an IOMMU.
on_one_guest = pytest.mark.fabric(nodes=1, kernel="debug", iommu=True)

SWEEP_SECONDS = 600
MPI_SECONDS = 200

# The bugs that module/faulty.c can trigger, and the report that each must cause. The last two come
# last because they turn lockdep off.
BUGS = {
    "leak": r"unreferenced object \w+ \(size 256\):\n +comm \"insmod\"",
    "unmap_another_size": "counted 1 errors.*DMA-API: .* frees DMA memory with different size",
    "allocate_under_a_spinlock": "BUG: sleeping function called from invalid context",
    "lock_in_both_orders": "lockdep has turned itself off.*possible circular locking dependency",
    "use_after_free": r"BUG: KASAN: slab-use-after-free in use_after_free",
}

# Lets any allocation fail except those of kmemleak and DMA-API debugging, which would turn
# themselves off.
ALLOW_FAILURES = r"""
    [ "$(cat /sys/kernel/debug/failslab/verbose)" != 0 ] || exit 0  # done already
    for cache in /sys/kernel/slab/*; do
        case $cache in */kmemleak_*) ;; *) echo 1 > $cache/failslab ;; esac
    done
    cd /sys/kernel/debug
    echo Y > failslab/cache-filter
    echo N > fail_page_alloc/ignore-gfp-highmem
    set -- $(grep -m1 -A1 ' add_dma_entry$' /proc/kallsyms)
    for kind in failslab fail_page_alloc; do
        echo N > $kind/ignore-gfp-wait
        echo 0x$1 > $kind/reject-start
        echo 0x$4 > $kind/reject-end
    done
    echo 0 | tee fail*/verbose
"""

# The slab allocator takes pages at varying points, which shifts the count and can make a sweep step
# over an allocation. So the first sweep lets no page allocation fail, and the second lets any.
MIN_FAILING_ORDERS = (32, 0)

# Linux ignores a failure to make a file in /proc/irq, and then warns when it cannot remove it.
MISSING_IRQ_FILE = r"\] name '\w+'.*\]  unregister_irq_proc\+"

NO_MEMORY = "Cannot allocate memory"

# Each case of failed_allocations.c must have met all of its errors here.
EXPECTED_ERRORS = {
    "alloc_ucontext": [f"open a context: {NO_MEMORY}", f"make a protection domain: {NO_MEMORY}",
                       f"make a completion channel: {NO_MEMORY}", "open a context: Bad address"],
    "create_cq": [f"make a completion queue: {NO_MEMORY}", f"map a completion queue: {NO_MEMORY}",
                  "Bad address"],
    "create_qp": [f"make a queue pair: {NO_MEMORY}", f"map a queue pair: {NO_MEMORY}",
                  "Bad address"],
    "attach_ucontext": [f"open a context for verbs: {NO_MEMORY}",
                        f"make an asynchronous event file: {NO_MEMORY}"],
    "create_srq": [f"make a shared receive queue: {NO_MEMORY}",
                   f"map a shared receive queue: {NO_MEMORY}", "Bad address"],
    "create_verbs_qp": [f"make a queue pair: {NO_MEMORY}", f"map a queue pair: {NO_MEMORY}",
                        "Bad address"],
    "modify_qp": [NO_MEMORY, "Bad address"],
    "register_mr": [NO_MEMORY, "Bad address"],
    "register_dmabuf": [NO_MEMORY, "Bad address"],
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
        for bug in BUGS:
            guest.run("sh", "-ec", f"insmod faulty.ko bug={bug}; rmmod faulty").check()
            found[bug] = (checkers.leaks if bug == "leak" else checkers.reports)(guest)
    assert found[None] == ""
    for bug, pattern in BUGS.items():
        assert re.search(pattern, found[bug], re.DOTALL), f"{bug}: {found[bug]}"


@pytest.fixture
def faulty_module(tmp_path):
    return build.kernel_module("faulty", tmp_path, kernel="debug")


@pytest.mark.fabric(kernel="debug")
def test_allreduce_across_guests(cluster, tmp_path):
    shutil.copy(build.ROOT / "examples/allreduce.c", tmp_path)
    build.run(build.BRAID_CLUSTER, "exec", "--", "mpicc", "-O2", "-o", "app", "allreduce.c",
              directory=tmp_path).check()
    result = cluster[0].run("mpirun", "-np", 2, "./app", timeout=MPI_SECONDS).check()
    assert result.stdout.count("checked every element") == 2
    assert all(guest.traffic()["bytes_received"] > 1 << 20 for guest in cluster)


@on_one_guest
@each_case_of("dmabufs")
def test_dmabufs(guest, case):
    run_case(case, guest)
    assert guest.traffic()["bytes_received"] > 0


@on_one_guest
@each_case_of("pinned_regions")
def test_pinned_mrs(guest, case):
    run_case(case, guest, prefix=LIMITED if case[1].startswith("limit") else ())
    assert guest.traffic()["bytes_received"] > 0


@on_one_guest
@each_case_of("rma")
def test_rma(guest, case):
    run_case(case, guest)
    assert guest.traffic()["writes"] > 0


@on_one_guest
@pytest.mark.deadline(2 * SWEEP_SECONDS + 60)
@each_case_of("failed_allocations")
def test_any_allocation_may_fail_in_creating(guest, case):
    guest.run("sh", "-ec", ALLOW_FAILURES).check()
    printed = ""
    with checkers.excusing(guest, MISSING_IRQ_FILE):
        # A probe takes minutes to sweep, and no error of its own depends on one allocation.
        for order in MIN_FAILING_ORDERS[-1:] if case[1] == "probe" else MIN_FAILING_ORDERS:
            guest.run("sh", "-c",
                      f"echo {order} > /sys/kernel/debug/fail_page_alloc/min-order").check()
            printed += run_case(case, guest, timeout=SWEEP_SECONDS)[0].stdout
    assert [error for error in EXPECTED_ERRORS[case[1]] if error not in printed] == [], printed
    if case[1] == "probe":  # sysfs can fail before the driver is called
        log = (guest.directory / "kernel.log").read_text()
        assert log.count("probe with driver braid failed") >= 10
    run_case(("device_basics", "mr_is_written_in_place"), guest)
