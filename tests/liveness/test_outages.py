# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Peers that die, restart, make no progress or are cut off.

Operations must fail in time, but not before the timeout if the peer may still be alive.
"""

import time

import pytest

from harness.namespaces import PATHS
from harness.programs import (NIC_PER_ENDPOINT, THREAD_DOMAIN, DrivenCase, assert_crossed_link,
                              run_case)

TIMEOUT = {"FI_BRAID_TIMEOUT": "3s"}
DEATH = ("dead_peers", "all_that_waits_for_a_dead_peer_fails_in_time")
OUTAGE_SECONDS = 1.5


def run_and_kill_victim(survivor, victim, kill):
    driven = DrivenCase(DEATH, survivor.directory, env=TIMEOUT)
    ranks = driven.start(0, survivor), driven.start(1, victim)
    driven.expect(0, "ready")
    kill(ranks[1])
    ranks[0].wait().check()
    traffic = survivor.traffic()
    assert traffic["operations_failed"] > 0 and traffic["packets_sent"] > 0


def test_all_that_waits_for_a_killed_process_fails_in_time(backend):
    run_and_kill_victim(*backend, kill=lambda process: process.kill())


@pytest.mark.long
@pytest.mark.fabric(expendable=True)
def test_all_that_waits_for_a_killed_node_fails_in_time(cluster):
    run_and_kill_victim(*cluster, kill=lambda process: cluster[1].fault("kill"))


def run_and_restart_victim(survivor, victim, env):
    # With so long a timeout, the test fails if the new process is reachable only after it.
    env = {"FI_BRAID_TIMEOUT": "10min", **env}
    driven = DrivenCase(("dead_peers", "restarted_peer_is_reached_and_gets_no_stale_traffic"),
                        survivor.directory)
    first, old = driven.start(0, survivor, env=env), driven.start(1, victim, env=env)
    driven.expect(0, "ready")
    old.kill()
    old.wait()
    driven.announce("dead")
    driven.expect(0, "posted")
    for rank in driven.start(2, victim, env=env), first:
        rank.wait().check()
    assert victim.traffic()["frames_refused"] > 0


def test_restarted_process_is_reached_at_once_and_gets_no_stale_traffic(make_topology):
    run_and_restart_victim(*make_topology(mbits=None).machines, env={"FI_BRAID_PORTS": "47000"})


def test_restarted_guest_process_is_reached_at_once_and_gets_no_stale_traffic(cluster):
    run_and_restart_victim(*cluster, env={})


@pytest.mark.parametrize("timeout, absence", [
    ("2s", 4), pytest.param("10s", 130, marks=[pytest.mark.long, pytest.mark.deadline(300)])])
def test_peer_that_sleeps_or_computes_is_not_dead(backend, timeout, absence):
    run_case(("absent_peers", "peer_that_makes_no_progress_is_not_dead"), *backend,
             env={"FI_BRAID_TIMEOUT": timeout, "ABSENCE": str(absence)}, timeout=absence + 60)
    assert backend[1].traffic()["frames_not_ready"] > 0


class NamespaceLink:
    """The link between two soft NICs, which is all the ECMP paths of a topology."""

    def __init__(self, topology):
        self.machines = topology.machines
        self._network = topology.network

    def cut(self, how="black_hole"):
        for path in range(PATHS):
            getattr(self._network, how)(path)

    def restore(self):
        self.cut("heal")


class GuestLink:
    """The link between two guests' PCI NICs."""

    def __init__(self, cluster):
        self.machines = cluster

    def cut(self):
        self.machines[1].fault("link-down")

    def restore(self):
        self.machines[1].fault("link-up")


@pytest.fixture(params=["soft", "pci"])
def link(request):
    if request.param == "soft":
        return NamespaceLink(request.getfixturevalue("make_topology")(mbits=None))
    return GuestLink(request.getfixturevalue("cluster"))


def run_with_outage(link, case, until, env, **cut):
    """Runs a case of absent_peers.c, and keeps the link cut until until() returns.

    Returns rank 0's NIC counters.
    """
    first, second = link.machines
    driven = DrivenCase(("absent_peers", case), first.directory, env=env)
    ranks = driven.start(0, first), driven.start(1, second)
    driven.expect(0, "ready")
    link.cut(**cut)
    driven.announce("cut")
    until(driven)
    link.restore()
    driven.announce("restored")
    for rank in ranks:
        rank.wait().check()
    return first.traffic()


def after_a_while(driven):
    driven.expect(0, "posted")
    time.sleep(OUTAGE_SECONDS)


def after_failure(driven):
    driven.expect(0, "failed")


def test_outage_shorter_than_the_timeout_loses_nothing(link):
    traffic = run_with_outage(link, "short_outage_loses_nothing", after_a_while,
                              {"FI_BRAID_TIMEOUT": "30s"})
    assert traffic["packets_resent"] > 0 and traffic["operations_failed"] == 0


def test_peer_that_ends_during_an_outage_is_not_taken_for_dead(make_topology):
    def long_after_closing(driven):
        driven.expect(1, "closing")
        time.sleep(8)

    run_with_outage(NamespaceLink(make_topology(mbits=None)),
                    "peer_that_ends_during_an_outage_is_not_taken_for_dead", long_after_closing, {})


def test_write_succeeds_though_its_target_exits_on_seeing_it(hosts):
    driven = DrivenCase(("absent_peers", "write_succeeds_though_its_target_exits_on_seeing_it"),
                        hosts[0].directory)
    lossy = {"FI_BRAID_FAULTS": "drop=80%,seed=1"}
    for rank in driven.start(0, hosts[0]), driven.start(1, hosts[1], env=lossy):
        rank.wait().check()
    assert hosts[1].traffic()["bytes_received"] > 0


def test_long_outage_is_diagnosed_and_the_peer_is_reachable_afterwards(link):
    assert run_with_outage(link, "long_outage_is_diagnosed", after_failure, TIMEOUT)["timeouts"] > 0


def test_firewall_is_diagnosed(make_topology):
    link = NamespaceLink(make_topology(mbits=None))
    assert run_with_outage(link, "firewall_is_diagnosed", after_failure, TIMEOUT)["timeouts"] > 0


def test_small_mtu_is_diagnosed(make_topology):
    link = NamespaceLink(make_topology(mbits=None))
    assert run_with_outage(link, "small_mtu_is_diagnosed", after_failure, TIMEOUT,
                           how="lose_large")["timeouts"] > 0


@NIC_PER_ENDPOINT
@pytest.mark.parametrize("env", [{}, THREAD_DOMAIN], ids=["locked", "unlocked"])
def test_closing_leaves_buffers_alone(backend, env):
    run_case(("closing", "buffers_are_untouched_once_closing_returns"), backend[0], env=env)
    assert assert_crossed_link(backend[0])["frames_refused"] > 0


def test_closing_takes_a_bounded_time(hosts):
    run_case(("silent_peers", "close_waits_for_injects_only_until_the_timeout"), hosts[0],
             env={"FI_BRAID_TIMEOUT": "1s"})
