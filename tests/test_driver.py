# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid.ko and the PCI back end, beneath the provider: tests/programs/device_*.c."""

import contextlib
import json
import re

import pytest

from harness.kernels import need_udmabuf
from harness.promises import each_promise_of, keep
from harness.shell import ADMIN_TIMEOUT, shell, until, until_pinned

DRIVER = "/sys/bus/pci/drivers/braid"

# One guest, apart from the ordinary cluster, since these tests take its NIC away.
FABRICS = [
    pytest.param(None, id="6.12-iommu", marks=pytest.mark.fabric(nodes=1, iommu=True)),
    *(pytest.param(None, id=kernel, marks=[pytest.mark.fabric(nodes=1, kernel=kernel),
                                           pytest.mark.long]) for kernel in ("6.1", "7")),
    pytest.param(None, id="debug", marks=[pytest.mark.fabric(nodes=1, kernel="debug", iommu=True),
                                          pytest.mark.long]),
]


@pytest.fixture(scope="module", params=FABRICS)
def grouped_by_fabric():
    """Its scope makes pytest finish with one guest before it boots the next."""


@pytest.fixture
def guest(grouped_by_fabric, cluster):
    return cluster[0]


@pytest.fixture
def slot(guest):
    return shell(guest, "basename $(readlink /sys/class/infiniband/braid0/device)").strip()


def run_case(guest, name, meanwhile=None):
    return keep(("device_test", name), guest, env={"MEANWHILE": meanwhile})[0]


@contextlib.contextmanager
def woken_sleeper(guest):
    """A process that sleeps in the provider must learn that the body has ended the NIC."""
    sleeper = guest.start(guest.program("lost_nic"), "sleeper_learns_that_the_nic_is_gone")
    until(guest, "[ -e asleep ]")
    yield
    shell(guest, "touch over")
    sleeper.wait().check()


@each_promise_of("device_test")
def test_back_end(guest, promise):
    keep(promise, guest)


@each_promise_of("device_regions")
def test_regions(guest, fabric, promise):
    if "dmabuf" in promise[1]:
        need_udmabuf(fabric)
    keep(promise, guest)


@each_promise_of("device_owners")
def test_owners(guest, promise):
    keep(promise, guest)


@pytest.mark.long
def test_a_thousand_lives_leave_nothing_behind(guest):
    keep(("device_owners", "closed_and_killed_processes_leave_nothing_behind"), guest,
         env={"ROUNDS": "1000"}, timeout=600)
    assert guest.counters()["live_qps"] == 0
    assert "pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0" in shell(guest, "rdma -dd res")


def test_armed_queue_interrupts_the_guest(guest):
    def interrupts():
        return int(shell(guest, "grep braid-completion /proc/interrupts").split()[1])

    before = interrupts()
    run_case(guest, "armed_queue_completes")
    assert interrupts() == before + 1


def test_the_usual_tools_show_the_device(guest, slot):
    run_case(guest, "region_is_written_in_place",
             "rdma -j link > link && rdma -j -dd res > res && rdma -j -dd res show qp > qp && "
             "rdma -j statistic show link braid0/1 > statistic")

    def shown(name):
        (entry,) = json.loads((guest.folder / name).read_text())
        return entry

    assert shown("link")["state"] == "ACTIVE"
    assert [shown("res")[kind] for kind in ("ctx", "pd", "cq", "qp", "mr")] == [1] * 5
    assert shown("qp")["comm"] == "device_test"
    assert shown("statistic")["live_regions"] == 1
    assert "Kernel driver in use: braid" in shell(guest, f"lspci -k -s {slot}")
    assert run_case(guest, "nic_is_listed").stdout.startswith(f"braid0 {slot} 127.")


@pytest.mark.parametrize("away, back", [
    pytest.param(f"echo $slot > {DRIVER}/unbind", f"echo $slot > {DRIVER}/bind", id="unbind"),
    pytest.param("rmmod braid", "modprobe braid", id="rmmod"),
    pytest.param(f"echo 1 > {DRIVER}/$slot/reset", "true", id="reset"),
    pytest.param(f"echo 1 > {DRIVER}/$slot/remove", "echo 1 > /sys/bus/pci/rescan", id="remove"),
])
def test_device_goes_while_mapped_and_comes_back(guest, slot, away, back):
    try:
        with woken_sleeper(guest):
            run_case(guest, "process_outlives_the_device", f"slot={slot}; {away}")
    finally:
        shell(guest, back.replace("$slot", slot))
    run_case(guest, "region_is_written_in_place")


@pytest.mark.parametrize("spoil, mend, words", [
    pytest.param("rmmod braid", "modprobe braid", "not loaded.*modprobe braid", id="module"),
    pytest.param(f"echo $slot > {DRIVER}/unbind", f"echo $slot > {DRIVER}/bind",
                 f"unbound.*{DRIVER}/bind", id="unbound"),
    pytest.param("chmod 600 /dev/infiniband/uverbs0", "chmod 666 /dev/infiniband/uverbs0",
                 "uverbs0: Permission denied.*chmod", id="permission"),
    pytest.param("echo 99 > /run/abi; mount --bind /run/abi $abi", "umount $abi",
                 "ABI version 99 .*one release", id="abi"),
    pytest.param("mount -t tmpfs none $verbs", "umount $verbs", "modprobe ib_uverbs", id="uverbs"),
])
def test_unusable_device_names_cause_and_cure(guest, slot, spoil, mend, words):
    names = f"slot={slot}; verbs={DRIVER}/$slot/infiniband_verbs; abi=$verbs/uverbs0/abi_version; "
    shell(guest, f"{names} cp {guest.program('device_test')} /tmp; {spoil}")
    try:
        result = guest.run("setpriv", "--reuid=nobody", "/tmp/device_test", "nic_is_listed")
    finally:
        shell(guest, names + mend)
    assert result.status != 0
    assert re.search(words, result.stderr)


@contextlib.contextmanager
def stopped_nic(guest):
    guest.fault("nic-stop")
    try:
        yield
    finally:
        guest.fault("nic-continue")


def test_stopped_nic_delays_no_munmap_or_exit(guest):
    owner = guest.start(guest.program("device_owners"),
                        "registered_memory_is_unmapped_and_its_owner_exits",
                        env={"MEANWHILE": "touch holding; until [ -e go ]; do sleep 0.1; done"})
    until(guest, "[ -e holding ]")
    with stopped_nic(guest):
        shell(guest, "touch go")
        owner.wait().check()
        until_pinned(guest, 2)
    until_pinned(guest, 0)


def test_stopped_nic_delays_no_exit_and_keeps_its_pages(guest, slot):
    holder = guest.start(guest.program("device_test"), "region_is_written_in_place",
                         env={"MEANWHILE": "touch holding; sleep 600"})
    until(guest, "[ -e holding ]")
    with stopped_nic(guest):
        holder.kill()
        until(guest, "rdma res | grep -q 'ctx 0'")
        assert "ACTIVE" in shell(guest, "rdma link")
        shell(guest, f"echo 3 > {ADMIN_TIMEOUT}")
        until(guest, "rdma link | grep -q DOWN")
        until_pinned(guest, 1)
    until_pinned(guest, 0)
    assert "stopped answering" in str(guest.run(guest.program("device_test"),
                                                "region_is_written_in_place"))
    shell(guest, f"echo 30 > {ADMIN_TIMEOUT}; echo 1 > {DRIVER}/{slot}/reset")
    run_case(guest, "region_is_written_in_place")


def test_nic_that_reports_failure_is_given_up_though_its_interrupt_is_lost(guest, slot):
    """Without bus mastering a command fails the NIC, and an emulated guest gets no interrupt."""
    try:
        with woken_sleeper(guest):
            shell(guest, f"""
                echo 3600 > {ADMIN_TIMEOUT}
                setpci -s {slot} COMMAND=0:4
                rdma statistic show link braid0/1 > /dev/null 2>&1 &
                until grep -q braid_admin_run /proc/$!/stack || rdma link | grep -q DOWN
                do sleep 0.1; done
                setpci -s {slot} COMMAND=4:4""")
            until(guest, "rdma link | grep -q DOWN")
    finally:
        shell(guest, f"echo 30 > {ADMIN_TIMEOUT}; echo 1 > {DRIVER}/{slot}/reset")
    assert "cannot use the admin queue" in shell(guest, "dmesg")
    run_case(guest, "region_is_written_in_place")
