# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages use a buffer's current pages, whatever kind of memory it is and whatever the kernel has
done to it. Most of these tests need the kernel driver, so they run in guests.
"""

import contextlib
import re

import pytest

from harness import build
from harness.programs import (AS_USER, NIC_PER_ENDPOINT, THREAD_DOMAIN, assert_crossed_link,
                              each_case_of, run_case)

MIB = 1 << 20


def fabrics(**layout):
    """Returns parameters for the plain fabric of this layout, and for its slower variants."""
    return [pytest.param(None, id=name, marks=[pytest.mark.fabric(**{**layout, **variant}),
                                               *([pytest.mark.long] if variant else [])])
            for name, variant in [("direct", {}), ("iommu", {"iommu": True}),
                                  ("debug", {"kernel": "debug"})]]


# With these settings jemalloc returns freed pages at once, and then reuses their address.
JEMALLOC = {"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}
FREE_CASE = ("replaced_pages", "free_of_a_large_block")

# Of the cases in unusual_buffers.c, the first is sent by copying instead of by RDMA read, and all
# need kernel features that a host may have turned off.
UNPINNABLE = "secret_memory_that_cannot_be_pinned"
NEED_A_GUESTS_KERNEL = {UNPINNABLE, "transparent_huge_pages", "hugetlb_pages"}

# These cases send to their own endpoint, so that one MR cache serves both the send and the receive.
LOOPBACK_CASES = {"read_only_target", "range_made_writable_after_it_was_sent"}

IN_A_LOCAL_DIRECTORY = ["sh", "-ec", 'cd "$(mktemp -d)"; exec "$@"', "sh"]

SMALL_CGROUP = "/sys/fs/cgroup/pressed"


# The module scope of these two makes pytest finish with one cluster before it boots the next.
@pytest.fixture(scope="module", params=fabrics(**NIC_PER_ENDPOINT.kwargs))
def each_multi_nic_fabric():
    pass


@pytest.fixture(scope="module", params=fabrics())
def each_two_node_fabric():
    pass


@pytest.fixture
def guest(each_multi_nic_fabric, cluster):
    """One guest, in which each endpoint of a process gets a NIC of its own."""
    return cluster[0]


@pytest.fixture
def guests(each_two_node_fabric, cluster):
    return cluster


@contextlib.contextmanager
def changed(guest, change, undo):
    """Runs one shell script in the guest on entry, and another on exit."""
    try:
        guest.run("sh", "-ec", change).check()
        yield
    finally:
        guest.run("sh", "-c", undo).check()


def assert_moved_by_rdma(guest):
    traffic = assert_crossed_link(guest)
    assert traffic["reads"] > 0 and traffic["operations_failed"] == 0


def traffic_of(guest, case):
    """Returns the guest's traffic, which must have crossed the link unless the case loops back."""
    return guest.traffic() if case[1] in LOOPBACK_CASES else assert_crossed_link(guest)


@each_case_of("replaced_pages")
def test_new_pages_are_used_after(guest, case):
    run_case(case, guest)
    assert_moved_by_rdma(guest)


def test_new_pages_are_used_after_jemalloc_purges(guest):
    (result,) = run_case(FREE_CASE, guest, env=JEMALLOC)
    assert not result.stderr, "jemalloc was not loaded, or not with these settings"
    assert_moved_by_rdma(guest)


def with_swap(guest):
    """Adds swap space, and a cgroup that is too small for the memory_pressure case."""
    return changed(
        guest,
        f"""modprobe zram; echo 128M > /sys/block/zram0/disksize; mkswap /dev/zram0
            swapon /dev/zram0; echo +memory > /sys/fs/cgroup/cgroup.subtree_control
            mkdir {SMALL_CGROUP}; echo 40M > {SMALL_CGROUP}/memory.max""",
        f"""rmdir {SMALL_CGROUP}; echo -memory > /sys/fs/cgroup/cgroup.subtree_control
            swapoff /dev/zram0; echo 1 > /sys/block/zram0/reset""")


@each_case_of("harmless_events")
def test_transfer_survives(guest, case):
    if case[1] in ("paging_out", "memory_pressure"):
        with with_swap(guest):
            run_case(case, guest,
                     prefix=["sh", "-ec", f'echo 0 > {SMALL_CGROUP}/cgroup.procs; exec "$@"', "sh"])
    else:
        run_case(case, guest)
    assert_moved_by_rdma(guest)


@each_case_of("forks")
def test_fork(guest, case):
    run_case(case, guest)
    assert_moved_by_rdma(guest)


@each_case_of("forks")
def test_fork_on_the_soft_nic(hosts, case):
    # Memory that the parent's other threads held is unreachable in a child, and looks like a leak.
    run_case(case, hosts[0], env={"LSAN_OPTIONS": "detect_leaks=0"})
    assert hosts[0].traffic()["reads"] > 0


@each_case_of("forks", without=["threaded_parent_may_fork_every_kind_of_child"])
def test_fork_with_unlocked_domains(hosts, case):
    run_case(case, hosts[0], env={"LSAN_OPTIONS": "detect_leaks=0", **THREAD_DOMAIN})
    assert hosts[0].traffic()["reads"] > 0


@each_case_of("unusual_buffers")
def test_buffer_may_be(guest, fabric, case):
    pool = "/proc/sys/vm/nr_hugepages"
    with (changed(guest, f"echo 2 > {pool}", f"echo 0 > {pool}") if case[1] == "hugetlb_pages"
          else contextlib.nullcontext()):
        # Linux 6.1 refuses shared mappings of files in the shared directory, which is uncached.
        run_case(case, guest, prefix=IN_A_LOCAL_DIRECTORY if fabric.kernel == "6.1" else ())
    traffic = traffic_of(guest, case)
    assert traffic["bytes_received"] > MIB
    assert (traffic["reads"] == 0) == (case[1] == UNPINNABLE)


@each_case_of("unusual_buffers")
def test_buffer_on_the_soft_nic_may_be(hosts, case):
    if case[1] in NEED_A_GUESTS_KERNEL:
        pytest.skip("the host's kernel may not offer this kind of memory; only guests test it")
    run_case(case, hosts[0])
    assert hosts[0].traffic()["reads"] > 0


@each_case_of("bad_addresses")
def test_only_its_own_message_fails_for(guest, case):
    run_case(case, guest)
    assert traffic_of(guest, case)["reads"] > 0


@each_case_of("bad_addresses")
def test_on_the_soft_nic_only_its_own_message_fails_for(hosts, case):
    run_case(case, hosts[0])
    assert hosts[0].traffic()["reads"] > 0


@pytest.mark.long
@pytest.mark.fabric(nodes=1, nics=2, kernel="6.1")
@each_case_of("bad_addresses")
def test_on_linux_6_1_only_its_own_message_fails_for(cluster, case):
    run_case(case, cluster[0])


def test_cache_hit_makes_no_system_call(guest):
    (result,) = run_case(("pinning", "marked_miss_and_hits"), guest,
                         prefix=["strace", "--follow-forks"])
    _, miss, hits, _ = re.split(r"^.*getppid\(.*\n", result.stderr, flags=re.MULTILINE)
    assert "ioctl(" in miss
    assert hits == ""
    assert assert_crossed_link(guest)["reads"] > 50


def test_messages_fit_a_locked_memory_limit_of_64_kib(guests):
    run_case(("pinning", "messages_far_above_a_limit_of_64_kib_cross"), *guests,
             prefix=["prlimit", "--memlock=65536", *AS_USER])
    for node in guests:
        assert node.traffic()["bytes_received"] > 2 * MIB


def test_mpi_reads_large_messages_as_an_ordinary_user_with_8_mib_to_lock(guests, tmp_path):
    build.run(build.BRAID_CLUSTER, *"exec -- mpicc -O2 -Wall -Wextra -Werror -o app".split(),
              build.ROOT / "tests/mpi/large_messages.c", directory=tmp_path).check()
    guests[0].run(*"runuser -u user -- mpirun -np 2 sh -c".split(), "ulimit -l 8192 && exec ./app",
                  timeout=240).check()
    for node in guests:
        traffic = node.traffic()
        assert traffic["bytes_received"] >= 88 * MIB and traffic["packets_received"] > 0
        # A packet holds at most 8,256 bytes, so less than a tenth of the data was copied.
        assert traffic["reads"] >= 88 and traffic["receives"] * 8256 < 88 * MIB / 10
