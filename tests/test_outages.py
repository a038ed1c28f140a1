# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Peers that die, restart, stay away or are cut off: errors come in time, and only when due."""

import time

import pytest

from harness.namespaces import PATHS
from harness.promises import Play, keep

TIMEOUT = {"FI_BRAID_TIMEOUT": "3s"}
DEATH = ("dead_peers", "all_that_waits_for_a_dead_peer_fails_in_time")
OUTAGE_SECONDS = 1.5


def die(survivor, victim, kill):
    play = Play(DEATH, survivor.folder, env=TIMEOUT)
    ranks = play.start(0, survivor), play.start(1, victim)
    play.expect(0, "ready")
    kill(ranks[1])
    ranks[0].wait().check()
    traffic = survivor.traffic()
    assert traffic["operations_failed"] > 0 and traffic["packets_sent"] > 0


def test_all_that_waits_for_a_killed_process_fails_in_time(backend):
    die(*backend, kill=lambda process: process.kill())


@pytest.mark.long
@pytest.mark.fabric(expendable=True)
def test_all_that_waits_for_a_killed_node_fails_in_time(cluster):
    die(*cluster, kill=lambda process: cluster[1].fault("kill"))


def restart(survivor, victim, env):
    # Were the heir reachable only after the timeout, this would run out of time.
    env = {"FI_BRAID_TIMEOUT": "10min", **env}
    play = Play(("dead_peers", "restarted_peer_is_reached_and_gets_nothing_of_its_former_life"),
                survivor.folder)
    first, former = play.start(0, survivor, env=env), play.start(1, victim, env=env)
    play.expect(0, "ready")
    former.kill()
    former.wait()
    play.announce("dead")
    play.expect(0, "posted")
    for rank in play.start(2, victim, env=env), first:
        rank.wait().check()
    assert victim.traffic()["frames_refused"] > 0


def test_restarted_process_is_reached_at_once_and_gets_nothing_old(make_site):
    restart(*make_site(mbits=None).machines, env={"FI_BRAID_PORTS": "47000"})


def test_restarted_guest_process_is_reached_at_once_and_gets_nothing_old(cluster):
    restart(*cluster, env={})


@pytest.mark.parametrize("timeout, absence", [
    ("2s", 4), pytest.param("10s", 130, marks=[pytest.mark.long, pytest.mark.deadline(300)])])
def test_peer_that_sleeps_or_computes_is_not_dead(backend, timeout, absence):
    keep(("absent_peers", "peer_that_stays_away_is_not_dead"), *backend,
         env={"FI_BRAID_TIMEOUT": timeout, "ABSENCE": str(absence)}, timeout=absence + 60)
    assert backend[1].traffic()["frames_not_ready"] > 0


class Wires:
    """Between two machines of a site."""

    def __init__(self, site):
        self.machines = site.machines
        self._network = site.network

    def cut(self, how="black_hole"):
        for path in range(PATHS):
            getattr(self._network, how)(path)

    def mend(self):
        self.cut("heal")


class GuestLinks:
    def __init__(self, cluster):
        self.machines = cluster

    def cut(self):
        self.machines[1].fault("link-down")

    def mend(self):
        self.machines[1].fault("link-up")


@pytest.fixture(params=["soft", "pci"])
def link(request):
    if request.param == "soft":
        return Wires(request.getfixturevalue("make_site")(mbits=None))
    return GuestLinks(request.getfixturevalue("cluster"))


def interrupt(link, promise, until, env, **cut):
    first, second = link.machines
    play = Play(("absent_peers", promise), first.folder, env=env)
    ranks = play.start(0, first), play.start(1, second)
    play.expect(0, "ready")
    link.cut(**cut)
    play.announce("cut")
    until(play)
    link.mend()
    play.announce("mended")
    for rank in ranks:
        rank.wait().check()
    return first.traffic()


def a_while(play):
    play.expect(0, "posted")
    time.sleep(OUTAGE_SECONDS)


def failure(play):
    play.expect(0, "failed")


def test_outage_shorter_than_the_timeout_loses_nothing(link):
    traffic = interrupt(link, "short_outage_loses_nothing", a_while, {"FI_BRAID_TIMEOUT": "30s"})
    assert traffic["packets_resent"] > 0 and traffic["operations_failed"] == 0


def test_long_outage_is_named_and_then_forgiven(link):
    assert interrupt(link, "long_outage_is_named", failure, TIMEOUT)["timeouts"] > 0


def test_firewall_is_named(make_site):
    assert interrupt(Wires(make_site(mbits=None)), "firewall_is_named", failure,
                     TIMEOUT)["timeouts"] > 0


def test_small_mtu_is_named(make_site):
    assert interrupt(Wires(make_site(mbits=None)), "small_mtu_is_named", failure, TIMEOUT,
                     how="lose_large")["timeouts"] > 0


def test_closing_leaves_buffers_alone(backend):
    keep(("closing", "buffers_are_untouched_once_closing_returns"), backend[0])
    assert backend[0].traffic()["frames_refused"] > 0


def test_closing_takes_a_bounded_time(hosts):
    keep(("silent_peers", "closing_waits_for_injected_messages_but_not_for_ever"), hosts[0],
         env={"FI_BRAID_TIMEOUT": "1s"})
