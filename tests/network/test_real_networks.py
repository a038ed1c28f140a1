# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC on real sockets, across PMTU black holes, firewalls and flapping interfaces."""

import time

import pytest

from harness import nftables
from harness.flow import MIB, Flow
from harness.namespaces import INTERFACE
from harness.programs import run_case

both_families = pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])

# This exceeds the 10 s of silence after which the provider warns.
OUTAGE_SECONDS = 13


def pmtu_black_hole(make_topology, ipv6, host_mtu, hop_mtu):
    """Returns a topology whose routers drop packets above hop_mtu, and send no ICMP error."""
    topology = make_topology(mbits=None, ipv6=ipv6, sender_mtu=host_mtu, path_mtu=hop_mtu,
                             receiver_mtu=host_mtu)
    for router in topology.network.near_router, topology.network.far_router:
        nftables.silence_icmp(router)
    return topology


@both_families
@pytest.mark.parametrize("host_mtu, hop_mtu", [(1500, 1400), (9000, 1500), (9000, 4000)])
def test_flow_discovers_the_path_mtu_without_icmp(make_topology, ipv6, host_mtu, hop_mtu):
    topology = pmtu_black_hole(make_topology, ipv6, host_mtu, hop_mtu)
    flow = Flow(topology)
    flow.transfer(64 * MIB)
    flow.finish()
    sent = topology.machines[1].traffic()
    assert sent["packets_resent"] > 0 and sent["timeouts"] == 0
    assert sent["bytes_sent"] / sent["packets_sent"] > hop_mtu * 3 / 4
    assert topology.network.fragments() == 0


@both_families
def test_messages_of_every_size_cross_a_pmtu_black_hole(make_topology, ipv6):
    topology = pmtu_black_hole(make_topology, ipv6, 1500, 1400)
    run_case(("flows", "sizes_around_one_packet_arrive"), *topology.machines)
    assert all(machine.traffic()["packets_resent"] > 0 for machine in topology.machines)


def test_ipv4_hop_below_the_smallest_packet_is_crossed_in_fragments(make_topology):
    topology = pmtu_black_hole(make_topology, False, 1500, 1000)
    flow = Flow(topology)
    flow.transfer(MIB)
    flow.finish()
    assert topology.network.fragments() > 0


@both_families
@pytest.mark.parametrize("action", ["drop", "reject"])
def test_flow_wastes_few_packets_on_a_stateful_firewall(make_topology, ipv6, action):
    topology = make_topology(mbits=None, ipv6=ipv6)
    firewall = nftables.StatefulFirewall(topology.network.senders[0], action)
    flow = Flow(topology)
    flow.transfer(16 * MIB)
    passed, refused = firewall.packets("passed"), firewall.packets("refused")
    flow.transfer(128 * MIB)
    flow.finish()
    assert refused > 0
    assert firewall.packets("refused") - refused < (firewall.packets("passed") - passed) / 10


@pytest.mark.parametrize("what", ["link", "address"])
def test_flow_outlives_the_loss_of_its(make_topology, what):
    topology = make_topology(mbits=None)
    hosts = topology.network.receiver, topology.network.senders[0]
    flow = Flow(topology)
    flow.transfer(MIB)
    undo = []
    for host in hosts:
        address = host.run("ip", "-4", "-brief", "address", "show", INTERFACE).split()[2]
        route = host.run("ip", "-4", "route", "show", "default").strip()
        if what == "link":
            host.ip(f"link set {INTERFACE} down")
            undo.append([f"link set {INTERFACE} up", f"route add {route}"])
        else:
            host.ip(f"address delete {address} dev {INTERFACE}")
            undo.append([f"address add {address} dev {INTERFACE}", f"route add {route}"])
    time.sleep(OUTAGE_SECONDS)
    for host, commands in zip(hosts, undo):
        host.ip(*commands)
    flow.transfer(16 * MIB)
    flow.finish()
    assert all(machine.traffic()["timeouts"] == 0 for machine in topology.machines)


def test_busy_peer_that_is_killed_on_another_host_is_reported(make_topology):
    """The data in flight exhausts Linux's ICMP rate limit, which must not hide the death."""
    flow = Flow(make_topology(mbits=100))
    flow.transfer(4 * MIB)
    sender = flow.kill_receiver()
    assert sender.ended(within=5), "the sender has had 2 s to detect the death, and time to exit"
    assert "has died" in sender.wait().stderr
