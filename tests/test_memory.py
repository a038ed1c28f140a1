# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Messages use the memory that is there now, whatever its kind and whatever has happened to it."""

import contextlib
import re
import shutil

import pytest

from harness import build
from harness.promises import each_promise_of, keep, promises_of

MIB = 1 << 20

FABRICS = [
    pytest.param(None, id="direct"),
    pytest.param(None, id="iommu", marks=[pytest.mark.fabric(iommu=True), pytest.mark.long]),
    pytest.param(None, id="debug", marks=[pytest.mark.fabric(kernel="debug"), pytest.mark.long]),
]

# It gives pages back at once, and the same address again.
JEMALLOC = {"LD_PRELOAD": "libjemalloc.so.2", "MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}
FREE = ("replaced_pages", "free_of_a_large_block")

# Linux copies such a page before it grants a long pin, so it cannot go stale under any driver.
COPY_ON_WRITE = ("replaced_pages", "copy_on_write")

NEED_A_GUESTS_KERNEL = {"transparent_huge_pages", "hugetlb_pages",
                        "secret_memory_that_cannot_be_pinned"}

AS_USER = ["setpriv", "--reuid=user", "--regid=user", "--clear-groups"]

IN_A_LOCAL_FOLDER = ["sh", "-ec", 'cd "$(mktemp -d)"; exec "$@"', "sh"]

PRESSED = "/sys/fs/cgroup/pressed"


@pytest.fixture(scope="module", params=FABRICS)
def grouped_by_fabric():
    """Its scope makes pytest finish with one cluster before it boots the next."""


@pytest.fixture
def guests(grouped_by_fabric, cluster):
    return cluster


@pytest.fixture
def guest(guests):
    return guests[0]


@contextlib.contextmanager
def changed(guest, change, undo):
    try:
        guest.run("sh", "-ec", change).check()
        yield
    finally:
        guest.run("sh", "-c", undo).check()


def assert_moved_by_rdma(guest):
    traffic = guest.traffic()
    assert traffic["reads"] > 0 and traffic["packets_looped"] > 0
    assert traffic["operations_failed"] == 0


@each_promise_of("replaced_pages")
def test_new_pages_are_used_after(guest, promise):
    keep(promise, guest)
    assert_moved_by_rdma(guest)


def test_new_pages_are_used_after_jemalloc_purges(guest):
    (result,) = keep(FREE, guest, env=JEMALLOC)
    assert not result.stderr, "jemalloc was not loaded, or not with these settings"
    assert_moved_by_rdma(guest)


@pytest.mark.long
def test_each_replacement_goes_stale_under_a_driver_that_never_invalidates(guest, fabric):
    objects = build.OUTPUT / "guest/no-invalidation"
    build.make_for_guests(f"O={objects}", "module", "TEST_NO_INVALIDATION=1",
                          kernel=fabric.kernel).check()
    release = guest.run("uname", "-r").check().stdout.strip()
    shutil.copy(objects / "kernel" / release / "braid.ko", guest.folder)
    cases = [(each, None) for each in promises_of("replaced_pages") if each != COPY_ON_WRITE]
    with changed(guest, "rmmod braid; insmod ./braid.ko", "rmmod braid; modprobe braid"):
        results = [guest.run(guest.program(program), name, env=env)
                   for (program, name), env in [*cases, (FREE, JEMALLOC)]]
    assert [str(result) for result in results if result.status == 0
            or re.findall(r"the (\w+) used stale", result.stderr) != ["sender", "receiver"]] == []


def swapping(guest):
    """Swap space, and a control group with too little memory for memory_pressure."""
    return changed(
        guest,
        f"""modprobe zram; echo 128M > /sys/block/zram0/disksize; mkswap /dev/zram0
            swapon /dev/zram0; echo +memory > /sys/fs/cgroup/cgroup.subtree_control
            mkdir {PRESSED}; echo 40M > {PRESSED}/memory.max""",
        f"""rmdir {PRESSED}; echo -memory > /sys/fs/cgroup/cgroup.subtree_control
            swapoff /dev/zram0; echo 1 > /sys/block/zram0/reset""")


@each_promise_of("harmless_events")
def test_transfer_survives(guest, promise):
    if promise[1] in ("paging_out", "memory_pressure"):
        with swapping(guest):
            keep(promise, guest,
                 prefix=["sh", "-ec", f'echo 0 > {PRESSED}/cgroup.procs; exec "$@"', "sh"])
    else:
        keep(promise, guest)
    assert_moved_by_rdma(guest)


@each_promise_of("forks")
def test_fork(guest, promise):
    keep(promise, guest)
    assert_moved_by_rdma(guest)


@each_promise_of("forks")
def test_fork_on_the_soft_nic(hosts, promise):
    # What the parent's other threads held is lost to a child, and would be taken for a leak.
    keep(promise, hosts[0], env={"LSAN_OPTIONS": "detect_leaks=0"})
    assert hosts[0].traffic()["reads"] > 0


@each_promise_of("unusual_buffers")
def test_buffer_may_be(guest, fabric, promise):
    pool = "/proc/sys/vm/nr_hugepages"
    with (changed(guest, f"echo 2 > {pool}", f"echo 0 > {pool}") if promise[1] == "hugetlb_pages"
          else contextlib.nullcontext()):
        # Linux 6.1 refuses shared mappings of files in the current folder, which is uncached.
        keep(promise, guest, prefix=IN_A_LOCAL_FOLDER if fabric.kernel == "6.1" else ())
    traffic = guest.traffic()
    assert traffic["bytes_received"] > MIB
    assert (traffic["reads"] == 0) == promise[1].endswith("cannot_be_pinned")


@pytest.mark.parametrize("name", [name for _, name in promises_of("unusual_buffers")
                                  if name not in NEED_A_GUESTS_KERNEL])
def test_buffer_on_the_soft_nic_may_be(hosts, name):
    keep(("unusual_buffers", name), hosts[0])
    assert hosts[0].traffic()["reads"] > 0


@each_promise_of("bad_addresses")
def test_only_its_own_message_fails_for(guest, promise):
    keep(promise, guest)
    assert guest.traffic()["reads"] > 0


@each_promise_of("bad_addresses")
def test_on_the_soft_nic_only_its_own_message_fails_for(hosts, promise):
    keep(promise, hosts[0])
    assert hosts[0].traffic()["reads"] > 0


@pytest.mark.long
@pytest.mark.fabric(nodes=1, kernel="6.1")
@each_promise_of("bad_addresses")
def test_on_linux_6_1_only_its_own_message_fails_for(cluster, promise):
    keep(promise, cluster[0])


def test_cache_hit_makes_no_system_call(guest):
    (result,) = keep(("pinning", "marked_miss_and_hits"), guest,
                     prefix=["strace", "--follow-forks"])
    _, miss, hits, _ = re.split(r"^.*getppid\(.*\n", result.stderr, flags=re.MULTILINE)
    assert "ioctl(" in miss
    assert hits == ""
    assert guest.traffic()["reads"] > 50


def test_messages_fit_a_locked_memory_limit_of_64_kib(guests):
    keep(("pinning", "messages_far_above_a_limit_of_64_kib_cross"), *guests,
         prefix=["prlimit", "--memlock=65536", *AS_USER])
    for node in guests:
        assert node.traffic()["bytes_received"] > 2 * MIB


def test_mpi_reads_large_messages_as_an_ordinary_user_with_8_mib_to_lock(guests, tmp_path):
    build.run(build.BRAID_CLUSTER, *"exec -- mpicc -O2 -Wall -Wextra -Werror -o app".split(),
              build.ROOT / "tests/programs/mpi/large_messages.c", folder=tmp_path).check()
    guests[0].run(*"runuser -u user -- mpirun -np 2 sh -c".split(), "ulimit -l 8192 && exec ./app",
                  timeout=240).check()
    for node in guests:
        traffic = node.traffic()
        assert traffic["bytes_received"] >= 88 * MIB and traffic["packets_received"] > 0
        # A send holds about 8 KiB at most, so less than a tenth can have been copied.
        assert traffic["reads"] >= 88 and traffic["receives"] * 8256 < 88 * MIB / 10
