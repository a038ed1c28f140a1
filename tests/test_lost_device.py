# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A guest's NIC goes away during traffic: tests/programs/lost_device.c.

The tests share two guests, and come in order of the harm that they leave.
"""

import signal
import tempfile
import time
from pathlib import Path

import pytest

from harness.agent import POLL_SECONDS
from harness.process import publish
from harness.promises import keep
from harness.shell import ADMIN_TIMEOUT, PINNED, shell, until, until_pinned

STEP_SECONDS = 120
JOB_SECONDS = 280

pytestmark = [pytest.mark.long, pytest.mark.fabric(expendable=True)]


@pytest.fixture
def peer(cluster):
    return cluster[0]


@pytest.fixture
def victim(cluster):
    return cluster[1]


class Traffic:
    """A job on both guests, which has got going."""

    def __init__(self, *guests):
        self._meeting = Path(tempfile.mkdtemp(dir=guests[0].folder))
        self.ranks = [guest.start(guest.program("lost_device"), "traffic_fails_and_can_begin_again",
                                  rank, self._meeting, timeout=JOB_SECONDS)
                      for rank, guest in enumerate(guests)]
        self.reach("busy", 0, 1)

    def reach(self, step, *ranks):
        deadline = time.monotonic() + STEP_SECONDS
        for rank in ranks:
            while not (self._meeting / f"{rank}-{step}").exists():
                for each in ranks:
                    assert not self.ranks[each].ended(POLL_SECONDS), str(self.ranks[each].wait())
                assert time.monotonic() < deadline, f"rank {rank} has not published '{step}'"

    def begins_again(self):
        publish(self._meeting / "2-mended", "\0")
        for rank in reversed(self.ranks):
            rank.wait().check()


def require_health(peer, victim):
    keep(("lost_device", "new_job_runs"), peer, victim, timeout=STEP_SECONDS)
    assert victim.counters()["live_qps"] == 0


def give_up_soon(victim):
    shell(victim, f"echo 3 > {ADMIN_TIMEOUT}; until rdma link | grep -q DOWN; do sleep 0.1; done; "
                  f"echo 30 > {ADMIN_TIMEOUT}")


each_removal = pytest.mark.parametrize("away, back", [
    ("unbind", "bind"), ("unload", "load"), ("reset", None), ("unplug", "plug"),
])


def take_away_and_bring_back(peer, victim, away, back):
    traffic = Traffic(peer, victim)
    victim.fault(away)
    until_pinned(victim, 0)
    traffic.reach("failed", 1, 0)
    if back:
        assert shell(victim, "rdma link") == ""
        victim.fault(back)
    traffic.begins_again()
    require_health(peer, victim)


@each_removal
@pytest.mark.fabric(expendable=True, kernel="debug", iommu=True)
def test_debug_kernel_sees_no_fault_in_a_removal_behind_an_iommu(peer, victim, away, back):
    take_away_and_bring_back(peer, victim, away, back)


@each_removal
def test_programs_get_errors_and_run_again(peer, victim, away, back):
    take_away_and_bring_back(peer, victim, away, back)


def test_nic_that_wakes_writes_to_nothing_that_was_given_back(peer, victim):
    traffic = Traffic(peer, victim)
    # So that it stops between two packets, and finds the delayed ones when it wakes.
    peer.fault("delay=5s")
    victim.fault("nic-stop")
    peer.fault("none")
    give_up_soon(victim)
    traffic.reach("failed", 1, 0)
    assert int(shell(victim, f"echo {PINNED}")) > 0
    victim.fault("nic-continue")
    victim.fault("reset")
    until_pinned(victim, 0)
    traffic.begins_again()
    require_health(peer, victim)


def test_tasks_that_wait_for_a_stopped_nic_can_be_killed(peer, victim):
    traffic = Traffic(peer, victim)
    shell(victim, f"echo 3600 > {ADMIN_TIMEOUT}")
    victim.fault("nic-stop")
    opener = victim.start(victim.program("device_test"), "region_is_written_in_place")
    until(victim, "grep -q braid_admin_run /proc/$(pidof device_test)/stack")
    for process in opener, traffic.ranks[1]:
        process.kill()
        assert process.wait().status == -signal.SIGKILL
    assert int(shell(victim, f"echo {PINNED}")) > 0
    victim.fault("nic-continue")
    until_pinned(victim, 0)
    shell(victim, f"echo 30 > {ADMIN_TIMEOUT}")
    traffic.reach("failed", 0)
    require_health(peer, victim)


def test_nic_outlives_a_reboot(peer, victim):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    traffic = Traffic(peer, victim)
    former_boot, before = shell(victim, boot_id), victim.counters()
    victim.fault("reboot")
    traffic.reach("failed", 0)
    after = victim.counters()
    assert shell(victim, boot_id) != former_boot
    assert after["packets_sent"] >= before["packets_sent"] > 0  # the same process counts on
    assert after["live_regions"] == 0 < before["live_regions"]
    require_health(peer, victim)


def test_killed_nic_is_replaced(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-kill")
    give_up_soon(victim)
    traffic.reach("failed", 1, 0)
    victim.fault("nic-restart")
    until_pinned(victim, 0)
    traffic.begins_again()
    require_health(peer, victim)


def test_nic_killed_with_doorbells_unread_is_replaced(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-stop")
    give_up_soon(victim)  # by now the driver's heartbeat has rung one
    victim.fault("nic-restart")
    traffic.reach("failed", 1, 0)
    until_pinned(victim, 0)
    traffic.begins_again()


def test_driver_that_leaves_a_stopped_nic_frees_none_of_its_pages(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-stop")
    victim.fault("unbind")
    traffic.reach("failed", 1, 0)
    assert int(shell(victim, f"echo {PINNED}")) > 0
    assert "is never freed" in shell(victim, "dmesg")
    victim.fault("nic-restart")
    traffic.begins_again()


def test_run_outlives_a_killed_node(peer, victim):
    """The fixture requires that the run then ends well."""
    traffic = Traffic(peer, victim)
    victim.fault("kill")
    traffic.reach("failed", 0)
    assert peer.run("busybox", "ping", "-c", "1", "-W", "1", victim.name).status == 1
    keep(("lost_device", "new_job_runs"), peer, peer, timeout=STEP_SECONDS)
