# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC on real sockets, across four ECMP paths. benchmarks/multipath times the same."""

import time

import pytest

from harness.namespaces import PATHS
from harness.promises import keep

MIB = 1 << 20
PATIENCE = 30  # seconds
POLL_SECONDS = 0.02
# An even share is a quarter, but the 64 source ports fall on the paths by chance.
FAIR_SHARE = 1 / 16
STRETCH = 16 * MIB  # over which shares are judged


class Flow:
    """Runs from the site's sender to its receiver, which checks every byte, until finish()."""

    def __init__(self, site, env=None):
        self._network = site.network
        self._folder = site.machines[0].folder
        (self._folder / "arrivals").touch()
        self._ranks = [machine.start(machine.program("flows"), "flow_arrives_whole_and_in_order",
                                     rank, self._folder, env=env)
                       for rank, machine in enumerate(site.machines)]

    def _arrived(self):
        whole_lines = (self._folder / "arrivals").read_text().split("\n")[:-1]
        return sum(int(line.split()[1]) for line in whole_lines)

    def carry(self, size):
        """Waits for so many more bytes, and returns each path's share of the traffic meanwhile."""
        goal, before = self._arrived() + size, self._network.carried()
        while self._arrived() < goal:
            for rank in self._ranks:  # each has a time limit
                assert not rank.ended(within=POLL_SECONDS), str(rank.wait())
        carried = [now - then for now, then in zip(self._network.carried(), before)]
        return [each / sum(carried) for each in carried]

    def finish(self):
        (self._folder / "stop").touch()
        for rank in self._ranks:
            rank.wait().check()


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_one_flow_takes_every_path(make_site, ipv6):
    flow = Flow(make_site(ipv6=ipv6))
    shares = flow.carry(STRETCH)
    flow.finish()
    assert min(shares) > FAIR_SHARE, shares


def test_flow_outlives_a_black_hole_and_returns_to_the_healed_path(make_site):
    site = make_site()
    flow = Flow(site)
    shares = flow.carry(STRETCH)
    busiest = max(range(PATHS), key=shares.__getitem__)

    site.network.black_hole(busiest)
    assert flow.carry(STRETCH)[busiest] == 0

    site.network.heal(busiest)
    deadline = time.monotonic() + PATIENCE
    while (shares := flow.carry(STRETCH))[busiest] < FAIR_SHARE:
        assert time.monotonic() < deadline, f"path {busiest} is still shunned: {shares}"
    flow.finish()


def test_every_port_keeps_to_the_range(make_site):
    site = make_site(mbits=None)
    flow = Flow(site, env={"FI_BRAID_PORTS": " 47000 - 47019 "})
    flow.carry(STRETCH)
    for host in site.network.receiver, *site.network.senders:
        sockets = host.run("ss", "--udp", "--all", "--numeric", "--no-header").splitlines()
        ports = {int(line.split()[3].rpartition(":")[2]) for line in sockets}
        assert {47000} < ports <= {47000, *range(47010, 47020)}
    flow.finish()


def test_nics_share_the_ranges_source_ports_until_none_is_left_to_listen_on(make_site):
    machine = make_site(mbits=None).machines[0]
    two_nics = ("closing", "buffers_are_untouched_once_closing_returns")
    keep(two_nics, machine, env={"FI_BRAID_PORTS": "47000:47003"})
    with pytest.raises(AssertionError, match="at any port from 47000 to 47000.*wider range"):
        keep(two_nics, machine, env={"FI_BRAID_PORTS": "47000-47001"})


@pytest.mark.parametrize("mbits", [None, 100], ids=["at_the_socket", "at_the_paths"])
def test_incast_resends_little(make_site, mbits):
    machines = make_site(senders=8, mbits=mbits).machines
    keep(("flows", "incast_into_a_small_socket_arrives_whole"), *machines)
    senders = [machine.traffic() for machine in machines[1:]]
    sent, resent = (sum(each[name] for each in senders)
                    for name in ("packets_sent", "packets_resent"))
    assert resent < 0.05 * sent


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("sender, receiver", [(1280, 9000), (9000, 1280), (9000, 1500),
                                              (9000, 9000)])
def test_packets_fit_the_smaller_mtu(make_site, sender, receiver, ipv6):
    site = make_site(mbits=None, ipv6=ipv6, sender_mtu=sender, path_mtu=9000, receiver_mtu=receiver)
    flow = Flow(site)
    flow.carry(MIB)
    flow.finish()
    assert site.network.fragments() == 0
    sent = site.machines[1].traffic()
    assert sent["bytes_sent"] / (sent["packets_sent"] - sent["packets_resent"]) > min(
        sender, receiver) / 2


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_flow_crosses_paths_narrower_than_both_ends(make_site, ipv6):
    site = make_site(mbits=None, ipv6=ipv6, sender_mtu=9000, path_mtu=1500, receiver_mtu=9000)
    flow = Flow(site)
    flow.carry(MIB)
    flow.finish()
    assert site.network.fragments() > 0
