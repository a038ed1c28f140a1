# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The fixtures. Each gives a list of machines (harness/machine.py) that share tmp_path:

    def test_something(backend):                     # once on the soft NIC, once on PCI
        first, second = backend
        server = first.start(first.program("NAME"))  # tests/programs/NAME.c
        second.run("fi_info", env={"FI_LOG_LEVEL": "warn"}).check()
        server.wait().check()
        assert first.traffic()["packets_sent"] > 0

`@pytest.mark.fabric(faults="drop=1%", iommu=True)` asks for another fabric, at the price of a boot
for each run of neighbouring tests that share it. harness/promises.py runs cases written in C, and
harness/build.py gives paths to built files.

`guest.fault("link-down")` runs `braid-cluster fault`. For faults beyond the link's, such as "kill",
`@pytest.mark.fabric(expendable=True)` gives guests that the test may ruin.
"""

import contextlib

import pytest

from harness import build, checkers, cmocka, kernels, limits, namespaces, tally
from harness.cluster import Clusters, Guest
from harness.machine import Host
from harness.sites import Site
from harness.switches import switches


def pytest_addoption(pluginmanager):
    pluginmanager.register(kernels)


def pytest_configure(config):
    for plugin in checkers, cmocka, limits, tally:
        config.pluginmanager.register(plugin)


@pytest.fixture
def fabric(request):
    return kernels.fabric_of(request.node)


@pytest.fixture
def hosts(fabric, tmp_path):
    """Places on the host, where each process has a soft NIC on the loopback interface."""
    yield from _closing(Host(f"host{index}", tmp_path, fabric.faults)
                        for index in range(fabric.nodes))


@pytest.fixture(scope="session")
def namespaces_work():
    if obstacle := namespaces.obstacle():
        pytest.skip(obstacle)


@pytest.fixture
def make_site(namespaces_work, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda **layout: Site(stack, tmp_path, namespaces.Layout(**layout))


@pytest.fixture
def start_switch(fabric, tmp_path):
    with switches(tmp_path, fabric.faults) as start:
        yield start


@pytest.fixture(scope="session")
def guest_root():
    """For a test that calls braid-cluster itself, so that a first build is not on its deadline."""
    build.run(build.BRAID_CLUSTER, "exec", "--", "true").check()


@pytest.fixture(scope="session")
def clusters(tmp_path_factory):
    with contextlib.closing(Clusters(tmp_path_factory.getbasetemp())) as kept:
        yield kept


@pytest.fixture
def cluster(clusters, fabric, tmp_path, request):
    """Guests on the PCI device. Other tests use them next: leave them as you found them."""
    booted = clusters.get(fabric)
    failures = request.session.testsfailed
    yield from _closing(Guest(booted, mailbox, tmp_path) for mailbox in booted.mailboxes)
    if booted.damage or fabric.expendable and request.session.testsfailed > failures:
        clusters.discard(booted)


@pytest.fixture(params=["soft", "pci"])
def backend(request):
    return request.getfixturevalue({"soft": "hosts", "pci": "cluster"}[request.param])


def _closing(machines):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(machine)) for machine in machines]
