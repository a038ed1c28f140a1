# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A guest's NIC is removed, stopped or killed while lost_device.c has traffic on it.

The tests share two guests, so those that leave lasting damage come last.
"""

import signal
import tempfile
import time
from pathlib import Path

import pytest

from harness.agent import POLL_SECONDS
from harness.process import publish
from harness.programs import DrivenCase, run_case
from harness.shell import ADMIN_TIMEOUT, PINNED, USUAL_ADMIN_TIMEOUT, shell, until, until_pinned

STEP_SECONDS = 120
JOB_SECONDS = 280

pytestmark = pytest.mark.fabric(expendable=True)


@pytest.fixture
def peer(cluster):
    return cluster[0]


@pytest.fixture
def victim(cluster):
    return cluster[1]


class Traffic:
    """A job with one rank on each guest. Traffic is flowing when the constructor returns."""

    def __init__(self, *guests):
        self._oob_dir = Path(tempfile.mkdtemp(dir=guests[0].directory))
        self.ranks = [guest.start(guest.program("lost_device"), "traffic_fails_and_can_restart",
                                  rank, self._oob_dir, timeout=JOB_SECONDS)
                      for rank, guest in enumerate(guests)]
        self.wait_for("busy", 0, 1)

    def wait_for(self, step, *ranks):
        """Waits until each of these ranks has published the step."""
        deadline = time.monotonic() + STEP_SECONDS
        for rank in ranks:
            while not (self._oob_dir / f"{rank}-{step}").exists():
                for each in ranks:
                    assert not self.ranks[each].ended(POLL_SECONDS), str(self.ranks[each].wait())
                assert time.monotonic() < deadline, f"rank {rank} has not published '{step}'"

    def restart(self):
        """Tells the ranks that the NIC is back, and checks that they can run a new job."""
        publish(self._oob_dir / f"{DrivenCase.DRIVER_RANK}-restored", "\0")
        for rank in reversed(self.ranks):
            rank.wait().check()


def assert_new_job_runs(peer, victim):
    run_case(("lost_device", "new_job_runs"), peer, victim, timeout=STEP_SECONDS)
    assert victim.counters()["live_qps"] == 0


def force_admin_timeout(victim):
    """Shortens admin_timeout until the driver has marked the stopped NIC dead."""
    shell(victim, f"echo 3 > {ADMIN_TIMEOUT}; until rdma link | grep -q DOWN; do sleep 0.1; done; "
                  f"echo {USUAL_ADMIN_TIMEOUT} > {ADMIN_TIMEOUT}")


each_removal = pytest.mark.parametrize("remove, restore", [
    ("unbind", "bind"),
    pytest.param("unload", "load", marks=pytest.mark.long),
    pytest.param("reset", None, marks=pytest.mark.long),
    ("unplug", "plug"),
])


def remove_and_restore(peer, victim, remove, restore):
    traffic = Traffic(peer, victim)
    victim.fault(remove)
    until_pinned(victim, 0)
    traffic.wait_for("failed", 1, 0)
    if restore:
        assert shell(victim, "rdma link") == ""
        victim.fault(restore)
    traffic.restart()
    assert_new_job_runs(peer, victim)


@pytest.mark.long
@each_removal
@pytest.mark.fabric(expendable=True, kernel="debug", iommu=True)
def test_debug_kernel_sees_no_fault_in_a_removal_behind_an_iommu(peer, victim, remove, restore):
    remove_and_restore(peer, victim, remove, restore)


@each_removal
def test_programs_get_errors_and_run_again(peer, victim, remove, restore):
    remove_and_restore(peer, victim, remove, restore)


@pytest.mark.long
def test_nic_that_continues_writes_to_no_buffer_that_was_returned(peer, victim):
    traffic = Traffic(peer, victim)
    # The delay makes the NIC stop between two packets, and find more waiting when it continues.
    peer.fault("delay=5s")
    victim.fault("nic-stop")
    peer.fault("none")
    force_admin_timeout(victim)
    traffic.wait_for("failed", 1, 0)
    assert int(shell(victim, f"echo {PINNED}")) > 0
    victim.fault("nic-continue")
    victim.fault("reset")
    until_pinned(victim, 0)
    traffic.restart()
    assert_new_job_runs(peer, victim)


@pytest.mark.long
def test_tasks_that_wait_for_a_stopped_nic_can_be_killed(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-stop")
    opener = victim.start(victim.program("device_basics"), "mr_is_written_in_place")
    until(victim, "grep -q braid_admin_exec /proc/$(pidof device_basics)/stack")
    for process in opener, traffic.ranks[1]:
        process.kill()
        assert process.wait().status == -signal.SIGKILL
    assert int(shell(victim, f"echo {PINNED}")) > 0
    victim.fault("nic-continue")
    until_pinned(victim, 0)
    traffic.wait_for("failed", 0)
    assert_new_job_runs(peer, victim)


@pytest.mark.long
def test_nic_outlives_a_reboot(peer, victim):
    boot_id = "cat /proc/sys/kernel/random/boot_id"
    traffic = Traffic(peer, victim)
    former_boot, before = shell(victim, boot_id), victim.counters()
    victim.fault("reboot")
    traffic.wait_for("failed", 0)
    after = victim.counters()
    assert shell(victim, boot_id) != former_boot
    assert after["packets_sent"] >= before["packets_sent"] > 0  # braid-nic was not restarted
    assert after["live_regions"] == 0 < before["live_regions"]
    assert_new_job_runs(peer, victim)


def test_killed_nic_is_replaced(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-kill")
    traffic.wait_for("failed", 1, 0)
    assert "braid-nic has ended" in shell(victim, "dmesg")
    victim.fault("nic-restart")
    until_pinned(victim, 0)
    traffic.restart()
    assert_new_job_runs(peer, victim)


@pytest.mark.long
def test_nic_killed_with_doorbells_unread_is_replaced(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-stop")
    force_admin_timeout(victim)  # by now the driver's keep-alive has rung a doorbell
    victim.fault("nic-restart")
    traffic.wait_for("failed", 1, 0)
    until_pinned(victim, 0)
    traffic.restart()


@pytest.mark.long
def test_driver_that_leaves_a_stopped_nic_frees_none_of_its_pages(peer, victim):
    traffic = Traffic(peer, victim)
    victim.fault("nic-stop")
    victim.fault("unbind")
    traffic.wait_for("failed", 1, 0)
    assert int(shell(victim, f"echo {PINNED}")) > 0
    assert "is never freed" in shell(victim, "dmesg")
    victim.fault("nic-restart")
    traffic.restart()


@pytest.mark.long
def test_run_outlives_a_killed_node(peer, victim):
    """The cluster fixture then checks that `braid-cluster run` ends without an error."""
    traffic = Traffic(peer, victim)
    victim.fault("kill")
    traffic.wait_for("failed", 0)
    assert peer.run("busybox", "ping", "-c", "1", "-W", "1", victim.name).status == 1
    run_case(("lost_device", "new_job_runs"), peer, peer, timeout=STEP_SECONDS)
