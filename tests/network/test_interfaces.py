# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC chooses the interface and address that an administrator would.

Each test builds the interfaces of a realistic server in a network namespace.
"""

import contextlib
import json
import re

import pytest

from harness import build, namespaces
from harness.topology import NamespacedHost

# The provider reads /sys/class/net, so each command gets the test's fake one mounted there.
WITH_SYSFS = ("unshare", "--mount", "sh", "-c", 'mount --bind net /sys/class/net && exec "$@"', "-")
PCI, USB = "pci0000:00/0000:00:03.0", "pci0000:00/0000:00:14.0/usb1/1-1/1-1:1.0"


class Server:
    """A network namespace, with a fake /sys/class/net that describes its interfaces."""

    def __init__(self, stack, directory, sibling=None):
        self.namespace = stack.enter_context(contextlib.closing(namespaces.Namespace(sibling)))
        self.host = stack.enter_context(contextlib.closing(
            NamespacedHost(f"host{self.namespace.pid}", directory, self.namespace)))
        self.ip = self.namespace.ip
        self._net = directory / "net"
        self._net.mkdir(exist_ok=True)
        self.ip("link set lo up")

    def add(self, name, address=None, mtu=1500, device=None, lower=None):
        """Adds an interface. It may belong to a device, or be stacked on `lower`, as a bond is."""
        self.ip(f"link add {name} mtu {mtu} up type veth peer name to-{name} mtu {mtu}",
                f"link set to-{name} up", *([f"address add {address} dev {name}"] * bool(address)))
        (self._net / name).mkdir()
        if device:
            (self._net.parent / device).mkdir(parents=True, exist_ok=True)
            (self._net / name / "device").symlink_to(self._net.parent / device)
        if lower:
            (self._net / name / f"lower_{lower}").symlink_to(f"../{lower}")
        self.namespace.await_links()

    def info(self, device=None):
        return self.host.run(*WITH_SYSFS, "fi_info", "-p", "braid", env={"FI_BRAID_DEVICE": device})

    def offered(self, device=None):
        return re.findall(r"domain: (.*)", self.info(device).check().stdout)


@pytest.fixture
def make_server(namespaces_work, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda sibling=None: Server(stack, tmp_path, sibling)


@pytest.fixture
def server(make_server):
    return make_server()


@pytest.mark.parametrize("bmc_address", ["169.254.1.2/24", "16.1.15.2/30"])
def test_bond_beats_the_usb_nic_of_the_bmc(server, bmc_address):
    server.add("bmc", bmc_address, device=USB)
    server.add("eno1", device=PCI)
    server.add("bond0", lower="eno1")
    server.add("bond0.7", "10.0.0.5/24", lower="bond0")
    assert server.offered() == ["soft:bond0.7"]


def test_link_local_address_is_taken_only_before_loopback(server):
    server.add("eno1", "169.254.1.2/16", mtu=9000, device=PCI)
    assert server.offered() == ["soft:eno1"]
    server.add("tunnel", "10.0.0.5/24")
    assert server.offered() == ["soft:tunnel"]


def test_default_route_with_the_lowest_metric_decides_among_equals(server):
    for number in range(3):
        server.add(f"eno{number}", f"10.0.{number}.5/24", device=PCI)
    assert server.offered() == ["soft:eno0"]
    server.ip("route add default via 10.0.1.1 metric 200")
    assert server.offered() == ["soft:eno1"]
    server.ip("route add default via 10.0.2.1 metric 100")
    assert server.offered() == ["soft:eno2"]


def test_only_hardware_with_a_larger_mtu_beats_the_default_route(server):
    server.add("private", "192.168.9.1/24", mtu=9000)
    server.add("br-ex", "10.0.0.5/24")
    server.ip("route add default via 10.0.0.1")
    assert server.offered() == ["soft:br-ex"]
    server.add("data", "10.2.0.5/24", mtu=9000, device=PCI)
    assert server.offered() == ["soft:data"]


def test_interface_uses_the_source_address_of_its_default_route(server):
    server.add("eth0", "192.168.1.5/24")
    server.ip("address add 10.0.0.5/24 dev eth0", "address add fd00::5/64 dev eth0 nodad",
              "route add default via 10.0.0.1", "route add ::/0 via fd00::1")
    assert "choose from soft:eth0 (10.0.0.5), soft:lo (127.0.0.1)" in server.info("soft:x").stderr


@pytest.mark.parametrize("address, route", [
    ("10.9.0.1", "default via 10.9.0.2 dev lan0 onlink src 10.9.0.1"),
    ("10.9.0.1", "10.9.0.0/16 via 10.9.0.2 dev lan0 onlink"),
    ("10.9.0.1", "default via inet6 fe80::2 dev lan0"),
    ("fd09::1", "::/0 via fe80::2 dev lan0"),
])
def test_routed_host_uses_its_address_on_lo(server, address, route):
    server.add("lan0")
    server.add("docker0", "172.17.0.1/16")
    server.ip(f"address add {address} dev lo", f"route add {route}")
    name = f"soft:{address}"
    assert server.offered() == server.offered(name) == [name]
    assert server.offered("soft:lo") == ["soft:lo"]


@pytest.mark.parametrize("mtu, expected", [(None, 4000), ("2000", 2000), ("9000", 4000)])
def test_routed_hosts_talk_in_packets_that_fit_the_route(make_server, mtu, expected):
    first = make_server()
    second = make_server(first.namespace)
    first.ip(f"link add lan0 mtu 9000 type veth peer name lan0 mtu 9000 "
             f"netns {second.namespace.pid}")
    for own, other, server in (1, 2, first), (2, 1, second):
        server.ip(f"address add 10.9.0.{own}/32 dev lo", "link set lan0 up",
                  f"route add default via 10.9.0.{other} dev lan0 onlink src 10.9.0.{own} mtu 4000")
    first.namespace.await_links()
    second.namespace.await_links()
    braidctl, unset = build.installed() / "bin/braidctl", {"FI_BRAID_DEVICE": None}
    listener = second.host.start(braidctl, "ping", "--listen", "4000", env=unset)
    while ":4000" not in second.namespace.run("ss", "--listening", "--tcp", "--numeric"):
        assert not listener.ended(within=0.01), listener.wait()
    result = first.host.run(braidctl, "ping", "--json", "10.9.0.2:4000",
                            env={**unset, "FI_BRAID_MTU": mtu})
    assert json.loads(result.check().stdout)["mtu"] == expected


@pytest.mark.parametrize("device, chosen", [
    ("soft:eno1,eth0", "eth0"),
    ("soft:eth1,eth0", "eth1"),
    ("SOFT: eno1, soft:ETH1 eth0,", "eth1"),
    ("soft:10.5.0.0/16,10.0.1.0 / 24,eth0", "eth1"),
])
def test_first_item_of_a_list_that_matches_is_taken(server, device, chosen):
    server.add("eth0", "10.0.0.5/24", mtu=9000)
    server.add("eth1", "10.0.1.5/24")
    assert server.offered(device) == [f"soft:{chosen}"]


def test_list_that_matches_nothing_says_why_of_each_item(server):
    server.add("bare")
    server.add("off", "10.0.0.5/24")
    server.ip("link set off down", "link add cut up type veth peer name to-cut",
              "address add 10.0.1.5/24 dev cut")
    result = server.info("soft:eno1,bare,off,cut,10.0.0.0/8")
    assert result.status != 0
    assert ("eno1 does not exist; bare has no IP address; off is down; cut has no carrier; "
            "10.0.0.0/8 is on no interface that is up; choose from soft:lo") in result.stderr
