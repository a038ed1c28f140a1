# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""An idle peer costs at most 1 KiB across NIC and provider, and an unused address 100 bytes."""

import re

import pytest

from harness import build

# Paths may cost memory, and the link uses several only if its address is not a loopback address.
SUBNET = "198.18.0.0/15"
OWN_NETWORK = ("unshare", "--map-root-user", "--net", "sh", "-ec", """
    PATH=$PATH:/usr/sbin
    ip address add 198.18.0.1/15 dev lo
    ip link set lo mtu 9000 up
    exec "$@"
""", "sh")


@pytest.fixture(scope="module")
def program():
    """The program is not sanitized, since ASan would leave malloc's overhead uncounted."""
    build.installed()
    return build.plain("tests/programs/idle_peers")


# The cost for each peer peaks just after the tables double.
@pytest.mark.parametrize("peers", [4097, pytest.param(50000, marks=pytest.mark.long)])
def test_idle_peer_costs_at_most_1_kib_and_unused_address_100_bytes(hosts, program, peers):
    # The NIC frees a silent sender's flow after twice the timeout, which must outlast the test.
    settings = {"PEERS": str(peers), "FI_BRAID_DEVICE": f"soft:{SUBNET}", "FI_BRAID_TIMEOUT": "60s"}
    output = hosts[0].run(*OWN_NETWORK, program, "heap_is_reported_for_each_peer", env=settings,
                          timeout=110).check().stdout
    print(output)
    cost = {name: int(size) for name, size in re.findall(r"^(\w+)=(\d+)$", output, re.MULTILINE)}

    traffic = hosts[0].traffic()
    assert traffic["reads"] == peers and traffic["packets_looped"] == 0
    assert traffic["live_peers"] == 2 * peers, "flows were freed before they were measured"
    assert 0 < cost["unused_address"] <= 100 < cost["idle_peer"] <= 1024
