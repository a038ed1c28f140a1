# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid.ko and the PCI back end, beneath the provider: tests/programs/device_test.c."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness.promises import each_promise_of, keep

DRIVER = "/sys/bus/pci/drivers/braid"

# One guest, apart from the ordinary cluster, since these tests take its NIC away.
FABRICS = [
    pytest.param(None, id="6.12-iommu", marks=pytest.mark.fabric(nodes=1, iommu=True)),
    *(pytest.param(None, id=kernel, marks=[pytest.mark.fabric(nodes=1, kernel=kernel),
                                           pytest.mark.long]) for kernel in ("6.1", "7")),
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


def shell(guest, script):
    return guest.run("sh", "-ec", script).check().stdout


def run_case(guest, name, meanwhile=None):
    return keep(("device_test", name), guest, env={"MEANWHILE": meanwhile})[0]


@each_promise_of("device_test")
def test_back_end(guest, promise):
    keep(promise, guest)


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


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


@contextlib.contextmanager
def stopped_nic(run):
    (nic,) = [pid for pid in descendants(run.pid)
              if Path(f"/proc/{pid}/comm").read_text() == "braid-nic\n"]
    os.kill(nic, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(nic, signal.SIGCONT)


def test_stopped_nic_delays_no_exit_and_keeps_its_pages(guest, slot, clusters, fabric):
    def until(condition):
        shell(guest, f"until {condition}; do sleep 0.1; done")

    pinned = ("$(awk '/foll_pin_acquired/ {n += $2} /foll_pin_released/ {n -= $2} END {print n}' "
              "/proc/vmstat)")
    timeout = "/sys/module/braid/parameters/admin_timeout"
    holder = guest.start(guest.program("device_test"), "region_is_written_in_place",
                         env={"MEANWHILE": "touch holding; sleep 600"})
    until("[ -e holding ]")
    with stopped_nic(clusters.get(fabric).process):
        holder.kill()
        until("rdma res | grep -q 'ctx 0'")
        assert "ACTIVE" in shell(guest, "rdma link")
        shell(guest, f"echo 3 > {timeout}")
        until("rdma link | grep -q DOWN")
        assert shell(guest, f"echo {pinned}") == "1\n"
    until(f"[ {pinned} = 0 ]")
    assert "stopped answering" in str(guest.run(guest.program("device_test"),
                                                "region_is_written_in_place"))
    shell(guest, f"echo 30 > {timeout}; echo 1 > {DRIVER}/{slot}/reset")
    run_case(guest, "region_is_written_in_place")
