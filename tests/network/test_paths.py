# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC on real sockets, across four ECMP paths.

These tests check what does not depend on speed. benchmarks/multipath times the same network.
"""

import time

import pytest

from harness import nftables
from harness.flow import MIB, Flow
from harness.namespaces import PATHS
from harness.programs import run_case

RECOVERY_SECONDS = 30
SOURCE_PORTS = 64
# An even share of the traffic is a quarter, but ECMP hashes the source ports unevenly.
MIN_SHARE = 1 / 16
SAMPLE_BYTES = 16 * MIB  # each path's share is measured over this much traffic


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_one_flow_takes_every_path(make_topology, ipv6):
    topology = make_topology(ipv6=ipv6)
    ports = nftables.SourcePorts(topology.network.far_router)
    flow = Flow(topology)
    shares = flow.transfer(SAMPLE_BYTES)
    flow.finish()
    counts = [ports.count(f"path{path}") for path in range(PATHS)]
    assert sum(counts) > SOURCE_PORTS / 2, counts
    # A path to which the routers hash only a few ports is expected to carry less.
    for share, count in zip(shares, counts):
        assert share >= min(MIN_SHARE, count**2 / SOURCE_PORTS**2), (shares, counts)


def test_flow_outlives_a_black_hole_and_returns_to_the_healed_path(make_topology):
    topology = make_topology()
    flow = Flow(topology)
    shares = flow.transfer(SAMPLE_BYTES)
    busiest = max(range(PATHS), key=shares.__getitem__)

    topology.network.black_hole(busiest)
    assert flow.transfer(SAMPLE_BYTES)[busiest] == 0

    topology.network.heal(busiest)
    deadline = time.monotonic() + RECOVERY_SECONDS
    while (shares := flow.transfer(SAMPLE_BYTES))[busiest] < MIN_SHARE:
        assert time.monotonic() < deadline, f"path {busiest} is still unused: {shares}"
    flow.finish()


def test_every_port_keeps_to_the_range(make_topology):
    topology = make_topology(mbits=None)
    flow = Flow(topology, env={"FI_BRAID_PORTS": " 47000 - 47019 "})
    flow.transfer(SAMPLE_BYTES)
    for host in topology.network.receiver, *topology.network.senders:
        sockets = host.run("ss", "--udp", "--all", "--numeric", "--no-header").splitlines()
        ports = {int(line.split()[3].rpartition(":")[2]) for line in sockets}
        assert {47000} < ports <= {47000, *range(47010, 47020)}
    flow.finish()


def test_nics_share_the_ranges_source_ports_until_none_is_left_to_listen_on(make_topology):
    machine = make_topology(mbits=None).machines[0]
    two_nics = ("closing", "buffers_are_untouched_once_closing_returns")
    run_case(two_nics, machine, env={"FI_BRAID_PORTS": "47000:47003"})
    with pytest.raises(AssertionError, match="at any port from 47000 to 47000.*wider range"):
        run_case(two_nics, machine, env={"FI_BRAID_PORTS": "47000-47001"})


@pytest.mark.parametrize("mbits", [None, 100], ids=["at_the_socket", "at_the_paths"])
def test_incast_arrives_whole(make_topology, mbits):
    """Retransmissions depend on scheduling here, so only the tests in virtual time bound them."""
    machines = make_topology(senders=8, mbits=mbits).machines
    run_case(("flows", "incast_into_a_small_socket_arrives_whole"), *machines)
    for sender in machines[1:]:
        traffic = sender.traffic()
        assert traffic["bytes_sent"] > 4 * MIB and traffic["timeouts"] == 0


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
@pytest.mark.parametrize("sender, receiver", [(1280, 9000), (9000, 1280), (9000, 1500),
                                              (9000, 9000)])
def test_packets_fit_the_smaller_mtu(make_topology, sender, receiver, ipv6):
    topology = make_topology(mbits=None, ipv6=ipv6, sender_mtu=sender, path_mtu=9000,
                             receiver_mtu=receiver)
    flow = Flow(topology)
    flow.transfer(MIB)
    flow.finish()
    assert topology.network.fragments() == 0
    sent = topology.machines[1].traffic()
    assert sent["bytes_sent"] / (sent["packets_sent"] - sent["packets_resent"]) > min(
        sender, receiver) / 2
