# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""FI_BRAID_PATHS bounds the source ports, and so the entries in a connection-tracking table."""

import json
import re

import pytest

from harness import build, nftables
from harness.flow import MIB, Flow
from harness.programs import run_case

SAMPLE_BYTES = 16 * MIB


def source_ports(router):
    """Returns a function that counts the source ports that the router's one host has sent from."""
    ports = nftables.SourcePorts(router)
    links = json.loads(router.run("ip", "-json", "link", "show", "type", "veth"))
    (interface,) = (link["ifname"] for link in links if not link["ifname"].startswith("path"))
    return lambda: ports.count(interface)


def tracked(host):
    return int(host.run("cat", "/proc/sys/net/netfilter/nf_conntrack_count"))


def run_flow(topology, **env):
    flow = Flow(topology, env=env)
    flow.transfer(SAMPLE_BYTES)
    flow.finish()


@pytest.mark.parametrize("paths", [1, 4])
def test_bulk_flow_keeps_to_the_paths_setting(make_topology, paths):
    topology = make_topology()
    network = topology.network
    data_ports, ack_ports = source_ports(network.near_router), source_ports(network.far_router)
    nftables.track_udp(network.receiver)
    run_flow(topology, FI_BRAID_PATHS=str(paths))
    assert paths / 2 < data_ports() <= paths and 1 <= ack_ports() <= paths
    assert data_ports() <= tracked(network.receiver) <= 2 * paths


@pytest.mark.parametrize("paths", [1, 4])
def test_switch_keeps_to_its_paths_option(make_topology, start_switch, paths):
    topology = make_topology(mbits=None)
    server, member = topology.machines
    ports = source_ports(topology.network.far_router)
    address = server.run("hostname", "-I").check().stdout.split()[0]
    switch = start_switch("--paths", str(paths), listen=f"{address}:0",
                          prefix=topology.network.receiver.prefix)
    run_case(("collectives", "one_allreduce_of_16_mib"), member,
             env={"SWITCHES": f"{switch.address} {switch.address}"})
    assert paths / 2 < ports() <= paths


def test_doctor_reads_the_kernels_table(make_topology):
    topology = make_topology(mbits=None)
    nftables.track_udp(topology.network.receiver)
    run_flow(topology)
    result = json.loads(topology.machines[0].run(build.sanitized("bin/braidctl"), "doctor",
                                                 "--json").check().stdout)
    assert 0 < tracked(topology.network.receiver) <= result["conntrack_count"] <= 2 * 64
    assert result["conntrack_count"] < result["conntrack_max"]


def test_notrack_rules_of_the_manual_keep_the_table_empty(make_topology):
    manual = (build.ROOT / "Documentation/user/debugging.md").read_text()
    topology = make_topology(mbits=None)
    host = topology.network.receiver
    nftables.track_udp(host)
    host.run("nft", "--file", "-", script=re.search("```nft\n(.*?)```", manual, re.DOTALL)[1])
    run_flow(topology, FI_BRAID_PORTS="47000-47199")
    assert tracked(host) == 0
