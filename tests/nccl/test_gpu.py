# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Real NCCL on the soft NIC. Two ranks share one GPU, and NCCL_HOSTID makes them two nodes."""

import os
import re

import pytest

from harness import build
from harness.machine import Host
from nccl.jobs import braid_settings, run_torch, sockets_settings

MIB = 1 << 20
TRAINING = ("ddp", "fsdp")
# MPI only launches the ranks, and must not use the NIC.
OPEN_MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_plm": "isolated"}

pytestmark = pytest.mark.deadline(600)

with_and_without_loss = pytest.mark.parametrize("loss", [
    pytest.param(False, id="clean"),
    pytest.param(True, id="loss", marks=pytest.mark.fabric(faults="drop=1%"))])


def assert_used_braid(log, traffic, min_bytes, loss):
    assert re.search(r"NET/OFI Selected provider is braid\b", log, re.IGNORECASE)
    assert re.search(r"via NET/(AWS )?Libfabric/", log) and "via NET/Socket" not in log
    assert traffic["bytes_received"] >= min_bytes
    assert not loss or traffic["packets_resent"] > 0


@pytest.fixture(scope="module")
def example(gpu_plugin, tmp_path_factory):
    """NCCL_HOME says where NCCL is, if the compiler would not find it."""
    program = tmp_path_factory.mktemp("example") / "nccl_allreduce"
    home = os.environ.get("NCCL_HOME", "/usr")
    build.run("nvcc", "-ccbin", "mpicxx", f"-I{home}/include", f"-L{home}/lib", "-o", program,
              "-Xlinker", f"-rpath={home}/lib", build.ROOT / "examples/nccl_allreduce.cu",
              "-l:libnccl.so.2").check()
    return program


def run_example(example, machine, settings):
    first, second = (["-n", 1, "env", f"NCCL_HOSTID=node{rank}", example] for rank in range(2))
    return machine.run("mpiexec", *first, ":", *second, env={**OPEN_MPI, **settings}, timeout=200)


@with_and_without_loss
def test_example(example, gpu_plugin, hosts, loss):
    output = run_example(example, hosts[0], braid_settings(gpu_plugin)).check().stdout
    assert all(f"Rank {rank} received AllReduce result: 3\n" in output for rank in range(2))
    assert_used_braid(output, hosts[0].traffic(), 128 * MIB, loss)


def test_naming_the_network_makes_a_fall_back_an_error(gpu_plugin, hosts):
    broken = {**braid_settings(gpu_plugin), "FI_BRAID_DEVICE": "soft:absent0"}
    assert "Using network Socket" in run_torch(hosts[:1], {**broken, "NCCL_NET": None})[0].log
    with pytest.raises(AssertionError, match="absent0"):
        run_torch(hosts[:1], broken)


@pytest.fixture(scope="module")
def over_sockets(gpu_plugin, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sockets")
    machines = [Host(f"host{rank}", directory, None) for rank in range(2)]
    ranks = run_torch(machines, sockets_settings(), *TRAINING)
    assert all("via NET/Socket" in rank.log for rank in ranks)
    return ranks


@with_and_without_loss
def test_pytorch(gpu_plugin, over_sockets, hosts, loss):
    ranks = run_torch(hosts, braid_settings(gpu_plugin), "collectives", *TRAINING)
    for rank, reference, host in zip(ranks, over_sockets, hosts):
        assert rank.results["collectives"][-1] == 256 * MIB
        for strategy in TRAINING:
            assert rank.results[strategy] == reference.results[strategy]
            assert rank.results[strategy][-1] < rank.results[strategy][0]
        assert_used_braid(rank.log, host.traffic(), 768 * MIB, loss)
