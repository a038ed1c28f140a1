# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Verbs between two processes, one of which may die, fall silent or lose its device."""

import os
import signal

import pytest

from harness.machine import Host
from harness.programs import DrivenCase, assert_crossed_link
from verbs.launch import FAULTS, sanitized_verbs

EVERY_OPERATION = "each_rank_uses_every_operation_on_the_other"


def start(name, machines):
    """Guests set FI_BRAID_TIMEOUT, which would lengthen the QPs' own timeouts."""
    case = DrivenCase(("verbs_peers", name), machines[0].directory,
                      env={"FI_BRAID_TIMEOUT": None})
    prefixes = [sanitized_verbs(machine) for machine in machines]
    for machine in machines:
        machine.program("verbs_peers")
    return case, [case.start(rank, machine, prefixes[rank])
                  for rank, machine in enumerate(machines)]


def start_connected(name, machines):
    case, ranks = start(name, machines)
    for rank in 0, 1:
        case.expect(rank, "connected")
    return case, ranks


def finish(ranks):
    results = [rank.wait() for rank in ranks]
    assert all(result.status == 0 for result in results), "\n\n".join(map(str, results))


def use_every_operation(machines):
    finish(start(EVERY_OPERATION, machines)[1])
    for machine in machines:
        traffic = assert_crossed_link(machine)
        assert min(traffic[name] for name in ("sends", "writes", "reads", "atomics")) > 0, traffic


def silence(machine, process):
    """Returns the function that ends the silence. A guest's NIC answers for a stopped process."""
    if not isinstance(machine, Host):
        machine.fault("link-down")
        return lambda: machine.fault("link-up")
    os.kill(process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    return lambda: os.kill(process.pid, signal.SIGCONT)


def test_two_processes_need_only_a_gid_and_a_qpn(backend):
    use_every_operation(backend)


def test_soft_nic_and_pci_nic_are_peers(hosts, cluster):
    use_every_operation([hosts[0], cluster[0]])


def test_soft_nic_and_pci_nic_are_peers_with_faults(cluster, tmp_path):
    host = Host("host", tmp_path, FAULTS)
    try:
        cluster[0].fault(FAULTS)
        use_every_operation([host, cluster[0]])
    finally:
        host.close()


def test_dead_process_exceeds_the_retry_count(backend):
    case, (requester, peer) = start_connected("dead_process_exceeds_the_retry_count", backend)
    peer.kill()
    case.announce("disturbed")
    finish([requester])


def test_silent_peer_exceeds_the_retry_count_but_not_early(backend):
    case, ranks = start_connected("silent_peer_exceeds_the_retry_count_but_not_early", backend)
    end_silence = silence(backend[1], ranks[1])
    case.announce("disturbed")
    finish(ranks[:1])
    end_silence()
    case.announce("end")
    finish(ranks)


@pytest.mark.parametrize("name", ["timeout_of_zero_outlasts_silence",
                                  "fi_braid_timeout_lengthens_a_short_timeout"])
def test_patient_qp_survives_silence(backend, name):
    case, ranks = start_connected(name, backend)
    end_silence = silence(backend[1], ranks[1])
    case.announce("disturbed")
    case.expect(0, "waited")
    end_silence()
    finish(ranks[:1])
    case.announce("end")
    finish(ranks)


@pytest.mark.fabric(expendable=True)
@pytest.mark.parametrize("remove, restore", [
    ("unplug", "plug"), pytest.param("unbind", "bind", marks=pytest.mark.long)])
def test_removed_device_raises_a_fatal_event_and_blocks_no_verb(cluster, remove, restore):
    case, ranks = start_connected("removed_device_raises_a_fatal_event_and_blocks_no_verb", cluster)
    cluster[1].fault(remove)
    case.announce("disturbed")
    finish(ranks)
    cluster[1].fault(restore)
    finish(start(EVERY_OPERATION, cluster)[1])
