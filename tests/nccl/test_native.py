# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Real NCCL over Braid's own plugin, on the soft NIC."""

import os
import re
import signal
import sys

import pytest

from harness import build
from harness.machine import printed_counters
from harness.ports import free_port
from nccl import jobs

MIB = 1 << 20
# MPI only launches the ranks, and must not use the NIC.
OPEN_MPI = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_plm": "isolated"}

pytestmark = pytest.mark.deadline(600)


def test_example(tmp_path):
    """NCCL_HOME says where NCCL is, if the compiler would not find it."""
    program, home = tmp_path / "nccl_allreduce", os.environ.get("NCCL_HOME", "/usr")
    build.run("nvcc", "-ccbin", "mpicxx", f"-I{home}/include", f"-L{home}/lib", "-o", program,
              "-Xlinker", f"-rpath={home}/lib", build.ROOT / "examples/nccl_allreduce.cu",
              "-l:libnccl.so.2").check()
    first, second = (["-n", 1, "env", f"NCCL_HOSTID=node{rank}", *jobs.braid(), program]
                     for rank in range(2))
    with jobs.started(["mpiexec", *first, ":", *second], OPEN_MPI) as job:
        result = job.wait().check()
    assert all(f"Rank {rank} received AllReduce result: 3\n" in result.stdout for rank in range(2))
    assert printed_counters(result.stderr)["bytes_received"] >= 128 * MIB


@pytest.mark.parametrize("faults", ["none", "drop=1%,corrupt=1%,reorder=5%"])
def test_results_are_right_and_training_is_as_over_sockets(over_sockets, faults):
    ranks = jobs.run_torch(jobs.braid("--faults", faults), 2, "collectives", *jobs.TRAINING)
    for rank, reference in zip(ranks, over_sockets):
        assert rank.results["collectives"][-1] == 256 * MIB
        for strategy in jobs.TRAINING:
            assert rank.results[strategy] == reference.results[strategy]
            assert rank.results[strategy][-1] < rank.results[strategy][0]
        assert "via NET/Braid/" in rank.log and "via NET/Socket" not in rank.log
        assert rank.traffic["bytes_received"] > 768 * MIB
        assert faults == "none" or rank.traffic["packets_corrupt"] > 0


def test_braid_run_torchrun_is_all_that_a_user_types():
    with jobs.started([*jobs.braid(), sys.executable, "-m", "torch.distributed.run",
                       f"--master-port={free_port()}", "--nproc-per-node=2", jobs.JOB,
                       "sums"]) as job:
        assert "via NET/Braid/" in job.wait().check().stdout


def test_communicator_can_follow_the_end_of_the_last():
    for rank in jobs.run_torch(jobs.braid(), 2, "restart", "sums",
                               env={"SECOND_PORT": str(free_port())}):
        assert rank.traffic["bytes_sent"] >= rank.results["sums"]


@pytest.mark.parametrize("faults", ["none", "drop=1%,reorder=5%"])
def test_collnet_sums_are_right_and_each_rank_sends_its_data_once(faults):
    with jobs.switch() as (address, _):
        ranks = jobs.run_torch(jobs.braid("--switch", address, "--faults", faults), 4, "sums")
    for rank in ranks:
        assert "via COLLNET/Braid/" in rank.log
        assert 1 <= rank.traffic["bytes_sent"] / rank.results["sums"] < 1.01


def test_communicator_whose_switch_is_down_uses_the_ring():
    with jobs.switch() as (address, _):
        pass
    for rank in jobs.run_torch(jobs.braid("--switch", address), 4, "sums"):
        assert "cannot use the switch" in rank.log
        assert rank.traffic["bytes_sent"] > 1.4 * rank.results["sums"]


def kill_during(ranks, victim, tmp_path):
    """Returns the output of rank 0, which must fail."""
    while not (tmp_path / "running").exists():
        assert not ranks[0].ended(within=0.1), ranks[0].wait()
    os.kill(victim.pid, signal.SIGKILL)
    result = ranks[0].wait()
    assert result.status not in (0, -signal.SIGKILL), result
    return result.stdout + result.stderr


def test_dead_peer_ends_the_job_and_is_named(tmp_path):
    with jobs.start_torch(jobs.braid(), 2, "forever",
                          env={"RUNNING": str(tmp_path / "running")}) as ranks:
        output = kill_during(ranks, ranks[1], tmp_path)
    assert re.search(rf"NET/Braid: .* rank 1 \(process {ranks[1].pid}\)", output)
    assert "ncclRemoteError" in output


def test_lost_switch_ends_the_job(tmp_path):
    with jobs.switch() as (address, switch), jobs.start_torch(
            jobs.braid("--switch", address), 4, "forever",
            env={"RUNNING": str(tmp_path / "running")}) as ranks:
        output = kill_during(ranks, switch, tmp_path)
    assert "NET/Braid: collective with" in output and "ncclRemoteError" in output
