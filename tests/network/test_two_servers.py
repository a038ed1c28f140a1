# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""MPI jobs and guests across two hosts that have several interfaces, or routers between them."""

import contextlib
import re
import shutil

import pytest

from harness import build, namespaces
from harness.topology import NamespacedHost

MIB = 1 << 20

# Stands in for mpirun's ssh. It ignores the host argument, and enters the second namespace.
REMOTE_SHELL = """#!/bin/sh
shift
exec nsenter --target={pid} --net unshare --uts sh -c "hostname second && $*"
"""


@pytest.fixture
def servers(namespaces_work, tmp_path):
    """Two hosts, each with a container bridge, a management network and a data network.

    Yields the first host and its namespace.
    """
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(contextlib.closing(namespaces.Namespace()))
        second = stack.enter_context(contextlib.closing(namespaces.Namespace(first)))
        for host in first, second:
            host.ip("link set lo up", "link add docker0 mtu 9000 type veth peer name container",
                    "address add 172.17.0.1/16 dev docker0", "link set docker0 up",
                    "link set container up")
        for name, subnet, mtu in ("management", "10.1.0", 1500), ("data", "10.2.0", 9000):
            first.ip(f"link add {name} mtu {mtu} type veth "
                     f"peer name {name} mtu {mtu} netns {second.pid}")
            for number, host in enumerate((first, second), start=1):
                host.ip(f"address add {subnet}.{number}/24 dev {name}", f"link set {name} up")
        first.await_links()
        second.await_links()
        (tmp_path / "remote-shell").write_text(REMOTE_SHELL.format(pid=second.pid))
        (tmp_path / "remote-shell").chmod(0o755)
        build.run("mpicc", "-O2", "-o", tmp_path / "app",
                  build.ROOT / "examples/allreduce.c").check()
        with contextlib.closing(NamespacedHost("first", tmp_path, first)) as host:
            yield host, first


def mpirun(host, device):
    return host.run(
        "mpirun", "--allow-run-as-root", "--host", "10.1.0.1,10.1.0.2", "--bind-to", "none",
        "--mca", "plm_rsh_agent", host.directory / "remote-shell",
        "--mca", "oob_tcp_if_include", "management", "--mca", "pml", "cm", "--mca", "mtl", "ofi",
        "--mca", "opal_common_ofi_provider_include", "braid", "./app",
        env={"FI_BRAID_DEVICE": device, "FI_BRAID_TIMEOUT": "3s"})


def received(namespace):
    """Returns the bytes that each interface has received."""
    table = namespace.run("cat", "/proc/net/dev")
    return {name: int(size) for name, size in re.findall(r"(\w+): *(\d+)", table)}


def test_default_choice_is_the_data_network(servers):
    host, namespace = servers
    offered = host.run("fi_info", "-p", "braid", env={"FI_BRAID_DEVICE": None}).check().stdout
    assert re.findall(r"soft:(\w+)", offered) == ["data"]
    choices = host.run("fi_info", "-p", "braid", env={"FI_BRAID_DEVICE": "soft:absent"}).stderr
    assert re.findall(r"soft:(\w+) \(", choices)[:4] == ["data", "management", "docker0", "lo"]
    assert mpirun(host, None).check().stdout.count("checked every element") == 2
    assert received(namespace)["data"] > 8 * MIB > received(namespace)["management"]


def test_unreachable_network_is_reported_and_a_subnet_overrides_the_default(servers):
    host, namespace = servers
    namespace.ip("route add blackhole 10.2.0.2")
    result = mpirun(host, None)
    assert result.status != 0 and re.search(r"10\.2\.0\.\d:\d+: the peer never", result.stderr)
    assert mpirun(host, "soft:10.1.0.0/24").check().stdout.count("checked every element") == 2
    assert received(namespace)["management"] > 8 * MIB


def test_guests_on_two_hosts_talk_through_routers(make_topology, guest_root, tmp_path):
    topology = make_topology(mbits=None)
    shutil.copy(build.for_guests("tests/programs/remote_sums"), tmp_path)
    runs = [host.start(build.BRAID_CLUSTER, "run", "-n", 1, "--allow", "10.0.0.0/8", "--listen",
                       host.run("hostname", "-I").check().stdout.strip(), "--", "env",
                       "FI_BRAID_STATS=1", "./remote_sums", "each_sum_happens_exactly_once", rank,
                       ".", timeout=240)
            for rank, host in enumerate(topology.machines)]
    assert "braid: atomics=2000\n" in [run.wait().check() for run in runs][0].stderr
    assert sum(topology.network.carried()) > 2000 * 8
