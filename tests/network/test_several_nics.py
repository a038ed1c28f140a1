# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Several NICs on one node, over IPv6."""

import pytest

from harness.programs import run_case

MIB = 1 << 20
CASE = ("several_nics", "each_nic_is_a_domain_and_reaches_the_other")

# A command prefix that gives its command a network namespace with two connected interfaces.
TWO_INTERFACES = ("unshare", "--map-root-user", "--net", "sh", "-ec", """
    PATH=$PATH:/usr/sbin
    ip link add one mtu 1500 type veth peer name two mtu 9000
    ip address add fd00::1/64 dev one nodad
    ip address add fd00::2/64 dev two nodad
    for name in lo one two; do ip link set $name up; done
    exec "$@"
""", "sh")


def test_two_soft_nics(hosts):
    run_case(CASE, hosts[0], prefix=TWO_INTERFACES, env={"FI_BRAID_DEVICE": "soft:fd00::/64"})
    traffic = hosts[0].traffic()
    assert traffic["bytes_received"] > 6 * MIB and traffic["packets_looped"] == 0


@pytest.mark.long
@pytest.mark.fabric(nodes=1, nics=2, ipv6=True)
def test_two_pci_nics(cluster):
    run_case(CASE, cluster[0])
    for device in "braid0", "braid1":
        counters = f"/sys/class/infiniband/{device}/ports/1/hw_counters"
        received, looped = cluster[0].run("cat", f"{counters}/bytes_received",
                                          f"{counters}/packets_looped").check().stdout.split()
        assert int(received) > 3 * MIB and int(looped) == 0
