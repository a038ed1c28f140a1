# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""UCX, unmodified, over rc_verbs and ud_verbs: ucx_perftest, and Open MPI's ucx PML."""

import re
import shutil
from collections import Counter

import pytest

from harness import build, conda
from harness.cluster import Guest
from harness.mpi import GUEST_SECONDS, LAUNCHER_SETTINGS, MIB, build_app
from harness.ports import free_port
from verbs.launch import FAULTS, device_of, installed_verbs

ITERATIONS = 100
BULK = 64 << 10
# UCX connects its RC QPs over UD.
TRANSPORTS = {"rc_verbs": "rc_verbs,ud_verbs:aux", "ud_verbs": "ud_verbs"}
UCP_CASES = ["-t tag_lat -s 8", f"-t tag_bw -s {BULK}", "-t ucp_am_lat -s 2000",
             f"-t ucp_put_bw -s {BULK}", f"-t ucp_get -s {BULK}", "-t ucp_fadd -s 8"]
# These tests of UCT bypass UCP's emulation, so each needs the NIC's own operation.
UCT_CASES = {"ud_verbs": ["-t am_lat -s 16"],
             "rc_verbs": ["-t am_lat -s 16", "-t put_lat -s 8", f"-t put_bw -D zcopy -s {BULK}",
                          f"-t get -D zcopy -s {BULK}", "-t fadd -s 8", "-t cswap -s 8"]}
# Open MPI takes UCX only for Mellanox's devices, unless it is told otherwise.
PML_UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any".split()
# UCX's ROCm modules load LLVM, which is very slow in an emulated guest.
NO_ROCM = {"UCX_MODULES": "^rocm"}
# The strong fence of later releases than Debian 12's needs a key that only Mellanox's devices have.
WEAK_FENCE = ["env", "UCX_FENCE_MODE=weak"]

pytestmark = pytest.mark.deadline(GUEST_SECONDS)


@pytest.fixture(params=["soft-clean", "soft-lossy",
                        pytest.param("pci-clean", marks=pytest.mark.long),
                        pytest.param("pci-lossy", marks=pytest.mark.long)])
def network(request):
    """Gives the machines, and the prefix of their commands."""
    is_pci, is_lossy = "pci" in request.param, "lossy" in request.param
    machines = request.getfixturevalue("cluster" if is_pci else "hosts")
    prefix = installed_verbs(machines[0])
    if is_lossy and is_pci:
        for guest in machines:
            guest.fault(FAULTS)
    elif is_lossy:
        prefix += ["--faults", FAULTS]
    yield machines, prefix
    assert not is_lossy or traffic(machines)["packets_resent"] > 0


def traffic(machines):
    return sum((machine.traffic() for machine in machines), Counter())


def assert_no_complaint(result):
    assert re.findall(r"UCX +(?:WARN|ERROR).*", result.check().stdout + result.stderr) == []


def perftest(machines, prefix, transport, program="ucx_perftest"):
    first, second = machines
    port, env = free_port(), {"UCX_TLS": TRANSPORTS[transport], **NO_ROCM}
    device = f"{device_of(first)}:1"
    cases = [*UCP_CASES, *(f"{case} -x {transport} -d {device}" for case in UCT_CASES[transport])]
    (first.directory / "cases").write_text("".join(
        f"case{index} {case} -n {ITERATIONS} -w 1\n" for index, case in enumerate(cases)))
    command = [*prefix, program, "-b", "cases", "-p", port, "-f"]
    if isinstance(first, Guest):
        # Without -P 0, Debian 13's build expects mpirun.
        command = [*WEAK_FENCE, *command, "-P", 0]
    server = first.start(*command, env=env, timeout=GUEST_SECONDS)
    while first.run("grep", "-qs", f":{port:04X} 0*:0000 0A", "/proc/net/tcp").status != 0:
        assert not server.ended(within=0.1), server.wait()
    client = second.run(*command, first.address, env=env, timeout=GUEST_SECONDS)
    assert_no_complaint(client)
    assert_no_complaint(server.wait())
    assert len(re.findall(rf"case\d+ +{ITERATIONS} ", client.stdout)) == len(cases), client


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_ucx_perftest(network, transport):
    is_rc = transport == "rc_verbs"
    perftest(*network, transport)
    counted = traffic(network[0])
    assert counted["bytes_received"] >= 3 * ITERATIONS * BULK
    for kind in "writes", "reads", "atomics":
        assert counted[kind] >= ITERATIONS if is_rc else not counted[kind], counted


@pytest.mark.long
def test_conda_forges_ucx_finds_the_soft_nic(hosts):
    program = conda.environment("mpich=5.0", "libfabric=2.6") / "bin/ucx_perftest"
    perftest(hosts, [*installed_verbs(hosts[0]), *WEAK_FENCE], "rc_verbs", program)
    assert traffic(hosts)["bytes_received"] >= 3 * ITERATIONS * BULK


@pytest.fixture(scope="module")
def all_pairs(tmp_path_factory):
    """Gives a function that builds the program once for each Open MPI."""
    built = {}

    def build_for(machine):
        enter = (build.BRAID_CLUSTER, "exec", "--") if isinstance(machine, Guest) else ()
        if enter not in built:
            built[enter] = build_app(tmp_path_factory.mktemp("app"), "all_pairs.c", *enter, "mpicc")
        return shutil.copy(built[enter], machine.directory)

    return build_for


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_mpi_over_ucx(network, all_pairs, transport):
    machines, prefix = network
    size, rounds = MIB, 4
    settings = {} if isinstance(machines[0], Guest) else LAUNCHER_SETTINGS
    exported = {"UCX_TLS": f"self,{TRANSPORTS[transport]}", **NO_ROCM}
    options = [word for item in exported.items() for word in ("-x", "=".join(item))]
    result = machines[0].run(*prefix, "mpirun", "-np", 2, *PML_UCX, *options,
                             all_pairs(machines[0]), size, rounds, env=settings,
                             timeout=GUEST_SECONDS)
    assert_no_complaint(result)
    assert "2 ranks heard from each other" in result.stdout
    counted = traffic(machines)
    assert counted["bytes_received"] >= 2 * rounds * size
    # Only RC has RDMA, which the rendezvous then uses.
    assert (counted["reads"] + counted["writes"] > 0) == (transport == "rc_verbs"), counted
