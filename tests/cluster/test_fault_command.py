# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""`braid-cluster fault` acts on links, from the host and from within the guests."""

import tempfile

import pytest

from harness.shell import until

AS_USER = ("runuser", "-u", "user", "--")
SENT = "$(cat /sys/class/infiniband/braid0/ports/1/hw_counters/packets_sent)"


@pytest.mark.long
def test_link_is_cut_from_the_host_and_restored_from_a_guest(cluster):
    first, second = cluster
    second.fault("link-down")
    second.run("braid-cluster", "fault", "node0", "Corrupt = 5%").check()
    first.fault("link-up")  # link-up must leave the corruption in force
    sent = first.counters()["packets_sent"]
    sync_directory = tempfile.mkdtemp(dir=first.directory)
    ranks = [guest.start(guest.program("lost_device"), "new_job_runs", rank, sync_directory,
                         env={"FI_BRAID_TIMEOUT": "60"}, timeout=180)
             for rank, guest in enumerate(cluster)]
    until(first, f"[ {SENT} -gt {sent + 2} ]")
    assert [guest.traffic()["bytes_received"] for guest in cluster] == [0, 0]
    first.run(*AS_USER, "braid-cluster", "fault", "1", " Link-Up").check()
    for rank in ranks:
        rank.wait().check()
    assert second.traffic()["packets_corrupt"] > 0 == first.traffic()["packets_corrupt"]


@pytest.mark.parametrize("arguments, status, culprit", [
    (["node2", "link-down"], 2, "no node2: the last is node1"),
    (["node1", "link-down", "--nic", "braid1"], 2, "no braid1"),
    (["node1", "explode"], 2, "unknown fault 'explode'"),
    (["node1", "dorp=1%"], 2, 'unknown fault "dorp"'),
    (["node1", "drop=" + "1" * 600], 2, "at most 511 bytes"),
    (["node0", "kill"], 2, "node0 runs the command"),
    (["node1"], 2, "FAULT"),
    (["--help"], 0, "nic-restart"),
])
def test_guest_is_told_what_is_wrong(cluster, arguments, status, culprit):
    result = cluster[0].run("braid-cluster", "fault", *arguments)
    assert result.status == status
    assert culprit in (result.stderr if status else result.stdout)
