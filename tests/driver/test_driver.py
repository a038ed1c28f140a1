# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid.ko and the PCI back end, without the provider.

These tests run the cases of device_*.c in a guest, and remove, stop and kill its NIC.
"""

import contextlib
import json
import re
import time

import pytest

from harness.kernels import need_udmabuf
from harness.programs import each_case_of, run_case
from harness.shell import ADMIN_TIMEOUT, USUAL_ADMIN_TIMEOUT, shell, until, until_pinned

DRIVER = "/sys/bus/pci/drivers/braid"

# These tests get a guest of their own, since they take its NIC away.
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


def run_named_case(guest, name, meanwhile=None):
    """Runs a case of device_basics.c, which runs the shell command `meanwhile` halfway through."""
    return run_case(("device_basics", name), guest, env={"MEANWHILE": meanwhile})[0]


@contextlib.contextmanager
def woken_waiter(guest, verbs_case="sleeper_gets_the_fatal_event"):
    """Checks that libfabric and verbs processes learn of it when the block takes the NIC away."""
    waiter = guest.start(guest.program("lost_device_waiter"), "waiter_learns_that_the_nic_is_gone")
    verbs_waiter = guest.start(guest.program("verbs_waiter"), verbs_case)
    until(guest, "[ -e asleep ] && [ -e attached ]")
    yield
    shell(guest, "touch over")
    waiter.wait().check()
    verbs_waiter.wait().check()


@each_case_of("device_basics")
def test_back_end(guest, case):
    run_case(case, guest)


@each_case_of("device_mrs")
def test_mrs(guest, fabric, case):
    if "dmabuf" in case[1]:
        need_udmabuf(fabric)
    run_case(case, guest)


@each_case_of("device_owners")
def test_owners(guest, case):
    run_case(case, guest)


@each_case_of("device_verbs", without=["qps_of_each_type_exist"])
def test_verbs_queues(guest, case):
    run_case(case, guest)


@pytest.mark.long
def test_a_thousand_processes_leave_nothing_behind(guest):
    run_case(("device_owners", "closed_and_killed_processes_leave_nothing_behind"), guest,
             env={"ROUNDS": "1000"}, timeout=600)
    assert guest.counters()["live_qps"] == 0
    assert "pd 0 cq 0 qp 0 cm_id 0 mr 0 ctx 0" in shell(guest, "rdma -dd res")


def test_armed_cq_interrupts_the_guest(guest):
    def interrupts():
        return int(shell(guest, "grep braid-completion /proc/interrupts").split()[1])

    before = interrupts()
    run_named_case(guest, "armed_cq_gets_a_completion")
    assert interrupts() == before + 1


def test_the_usual_tools_show_the_device(guest, slot):
    run_named_case(guest, "mr_is_written_in_place",
                   "rdma -j link > link && rdma -j -dd res > res && "
                   "rdma -j -dd res show qp > qp && "
                   "rdma -j statistic show link braid0/1 > statistic")

    def shown(name):
        (entry,) = json.loads((guest.directory / name).read_text())
        return entry

    assert shown("link")["state"] == "ACTIVE"
    assert [shown("res")[kind] for kind in ("ctx", "pd", "cq", "qp", "mr")] == [1] * 5
    assert shown("qp")["comm"] == "device_basics"
    assert shown("statistic")["live_regions"] == 1
    assert "Kernel driver in use: braid" in shell(guest, f"lspci -k -s {slot}")
    assert run_named_case(guest, "nic_is_listed").stdout.startswith(f"braid0 {slot} 127.")


def test_the_device_is_a_channel_adapter_and_rdma_shows_its_verbs_qps(guest):
    (result,) = run_case(("device_verbs", "qps_of_each_type_exist"), guest, env={
        "MEANWHILE": "rdma -j -dd res show qp > qp && rdma -j res show srq > srq"})
    qps = {qp["type"]: qp for qp in json.loads((guest.directory / "qp").read_text())}
    rc, ud = qps.pop("RC"), qps.pop("UD")
    assert (rc["state"], rc["lqpn"], rc["rqpn"]) == ("RTS", int(result.stdout), int(result.stdout))
    assert ud["state"] == "INIT"
    assert [srd["state"] for srd in qps.values()] == ["ERR"]
    (srq,) = json.loads((guest.directory / "srq").read_text())
    assert srq["comm"] == "device_verbs"
    assert shell(guest, "cd /sys/class/infiniband/braid0; cat node_type ports/1/link_layer "
                        "ports/1/pkeys/*").splitlines() == ["1: CA", "Ethernet", "0xffff"]


@pytest.mark.parametrize("remove, restore", [
    pytest.param(f"echo $slot > {DRIVER}/unbind", f"echo $slot > {DRIVER}/bind", id="unbind"),
    pytest.param("rmmod braid", "modprobe braid", id="rmmod"),
    pytest.param(f"echo 1 > {DRIVER}/$slot/reset", "true", id="reset"),
    pytest.param(f"echo 1 > {DRIVER}/$slot/remove", "echo 1 > /sys/bus/pci/rescan", id="remove"),
])
def test_device_goes_while_mapped_and_comes_back(guest, slot, remove, restore):
    try:
        with woken_waiter(guest, "busy_process_gets_the_fatal_event_once"):
            run_named_case(guest, "process_outlives_the_device", f"slot={slot}; {remove}")
    finally:
        shell(guest, restore.replace("$slot", slot))
    run_named_case(guest, "mr_is_written_in_place")


@pytest.mark.parametrize("sabotage, repair, pattern", [
    pytest.param("rmmod braid", "modprobe braid", "not loaded.*modprobe braid", id="module"),
    pytest.param(f"echo $slot > {DRIVER}/unbind", f"echo $slot > {DRIVER}/bind",
                 f"unbound.*{DRIVER}/bind", id="unbound"),
    pytest.param("chmod 600 /dev/infiniband/uverbs0", "chmod 666 /dev/infiniband/uverbs0",
                 "uverbs0: Permission denied.*chmod", id="permission"),
    pytest.param("echo 99 > /run/abi; mount --bind /run/abi $abi", "umount $abi",
                 "ABI version 99 .*one release", id="abi"),
    pytest.param("mount -t tmpfs none $verbs", "umount $verbs", "modprobe ib_uverbs", id="uverbs"),
])
def test_unusable_device_names_cause_and_remedy(guest, slot, sabotage, repair, pattern):
    names = f"slot={slot}; verbs={DRIVER}/$slot/infiniband_verbs; abi=$verbs/uverbs0/abi_version; "
    shell(guest, f"{names} cp {guest.program('device_basics')} /tmp; {sabotage}")
    try:
        result = guest.run("setpriv", "--reuid=nobody", "/tmp/device_basics", "nic_is_listed")
    finally:
        shell(guest, names + repair)
    assert result.status != 0
    assert re.search(pattern, result.stderr)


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
    holder = guest.start(guest.program("device_basics"), "mr_is_written_in_place",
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
    assert "stopped answering" in str(guest.run(guest.program("device_basics"),
                                                "mr_is_written_in_place"))
    shell(guest, f"echo {USUAL_ADMIN_TIMEOUT} > {ADMIN_TIMEOUT}; echo 1 > {DRIVER}/{slot}/reset")
    run_named_case(guest, "mr_is_written_in_place")


def test_nic_that_reports_failure_is_marked_dead_though_its_interrupt_is_lost(guest, slot):
    """Without bus mastering a command fails the NIC, and an emulated guest gets no interrupt."""
    try:
        with woken_waiter(guest):
            shell(guest, f"""
                setpci -s {slot} COMMAND=0:4
                rdma statistic show link braid0/1 > /dev/null 2>&1 &
                until grep -q braid_admin_exec /proc/$!/stack || rdma link | grep -q DOWN
                do sleep 0.1; done
                setpci -s {slot} COMMAND=4:4""")
            until(guest, "rdma link | grep -q DOWN")
    finally:
        shell(guest, f"echo 1 > {DRIVER}/{slot}/reset")
    assert "cannot use the admin queue" in shell(guest, "dmesg")
    run_named_case(guest, "mr_is_written_in_place")


def test_silent_nic_causes_a_warning_and_stays_active(guest):
    shell(guest, "dmesg --clear")
    with stopped_nic(guest):
        until(guest, "dmesg | grep -q 'has not answered for 10 s: is braid-nic stopped'")
        assert "ACTIVE" in shell(guest, "rdma link")
    run_named_case(guest, "mr_is_written_in_place")
    assert int(shell(guest, f"cat {ADMIN_TIMEOUT}")) == USUAL_ADMIN_TIMEOUT


def test_killed_nic_is_noticed_though_idle(guest):
    """This test comes last, since it leaves the guest without a NIC."""
    with woken_waiter(guest):
        guest.fault("nic-kill")
        killed_at = time.monotonic()
        until(guest, "rdma link | grep -q DOWN")
        assert time.monotonic() - killed_at < 5 * guest.timeout_factor
    assert "braid-nic has ended" in shell(guest, "dmesg")
