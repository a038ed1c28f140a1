# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The fixtures. `backend`, `hosts` and `cluster` each give a list of machines (harness/machine.py)
that share tmp_path:

    def test_something(backend):                     # runs once on the soft NIC, once on PCI
        first, second = backend
        server = first.start(first.program("NAME"))  # builds tests/SUBJECT/NAME.c
        second.run("fi_info", env={"FI_LOG_LEVEL": "warn"}).check()
        server.wait().check()
        assert first.traffic()["packets_sent"] > 0

`@pytest.mark.fabric(faults="drop=1%", iommu=True)` asks for other machines than the default two.
That costs a boot, which neighbouring tests with the same mark share.

`guest.fault("link-down")` runs `braid-cluster fault`. A test that breaks more than the link, with
"kill" for instance, needs `@pytest.mark.fabric(expendable=True)`.

harness/programs.py runs test cases that are written in C, harness/build.py builds files on demand,
and harness/skips.py handles tools that the machine lacks.
"""

import contextlib

import pytest

from harness import build, checkers, cmocka, kernels, keys, limits, mpi, namespaces, skips, tally
from harness.cluster import Clusters, Guest
from harness.machine import Host
from harness.topology import Topology
from harness.switches import switches


def pytest_addoption(pluginmanager):
    pluginmanager.register(kernels)
    pluginmanager.register(keys)


def pytest_configure(config):
    for plugin in checkers, cmocka, limits, mpi, tally:
        config.pluginmanager.register(plugin)


@pytest.fixture
def fabric(request):
    return kernels.fabric_of(request.node)


@pytest.fixture
def hosts(fabric, tmp_path):
    """Machines on the host, where each domain has a soft NIC on the loopback interface."""
    yield from _closing(Host(f"host{index}", tmp_path, fabric.faults)
                        for index in range(fabric.nodes))


@pytest.fixture(scope="session")
def namespaces_work():
    if reason := namespaces.why_unavailable():
        skips.missing(reason)


@pytest.fixture
def make_topology(namespaces_work, tmp_path):
    """Gives a function that builds a Topology from the fields of namespaces.Layout."""
    with contextlib.ExitStack() as stack:
        yield lambda **layout: Topology(stack, tmp_path, namespaces.Layout(**layout))


@pytest.fixture
def start_switch(fabric, tmp_path):
    """Gives a function that starts a braid-switch, with the test's faults."""
    with switches(tmp_path, fabric.faults) as start:
        yield start


@pytest.fixture(scope="session")
def guest_root():
    """Builds the guests' root during set-up, for a test that calls braid-cluster itself."""
    build.run(build.BRAID_CLUSTER, "exec", "--", "true").check()


@pytest.fixture(scope="session")
def clusters(tmp_path_factory):
    with contextlib.closing(Clusters(tmp_path_factory.getbasetemp())) as kept:
        yield kept


@pytest.fixture
def cluster(clusters, fabric, tmp_path, request):
    """Guests on the PCI device. Later tests reuse them, so undo any change to them."""
    booted = clusters.get(fabric)
    failures = request.session.testsfailed
    yield from _closing(Guest(booted, mailbox, tmp_path) for mailbox in booted.mailboxes)
    if booted.active_faults or fabric.expendable and request.session.testsfailed > failures:
        clusters.discard(booted)


@pytest.fixture(params=["soft", "pci"])
def backend(request):
    return request.getfixturevalue({"soft": "hosts", "pci": "cluster"}[request.param])


def _closing(machines):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(machine)) for machine in machines]
