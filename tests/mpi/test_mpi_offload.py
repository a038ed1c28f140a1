# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Tests of libbraid-mpi.so, the preloaded library that offloads MPI's collectives to a switch."""

import os
import re
import shutil
import signal
import socket
import time

import pytest

from harness import build, conda
from harness.agent import POLL_SECONDS
from harness.mpi import ALL_GROUPS, GUEST_SECONDS, RANKS, SOURCES, assert_hpcc_verified, start_job
from harness.process import descendants

PRELOAD = "LD_PRELOAD=$PWD/lib/libbraid-mpi.so"
COMPILE = "mpicc -O2 -g -D_GNU_SOURCE -Wall -Werror".split()
BINDINGS = ["MPIF_H", "USE_MPI", "USE_MPI_F08"]

# The collective calls of offloaded.c that each rank offloads, and those that the switch counts. The
# switch counts both halves of MPI_COMM_WORLD, and two calls that it hands back to MPI.
RANK_CALLS = 3 * 13 + 1
SWITCH_CALLS = 4 * 13 + 1 + 2

on_one_mpi = pytest.mark.parametrize("mpi", ["open_mpi_4"], indirect=True)


@pytest.fixture(scope="session")
def built():
    """Maps each MPI's name to the directory that holds its build."""
    return {}


@pytest.fixture
def host(hosts, mpi, built, tmp_path_factory):
    """A host whose directory has the library and the programs, built with this MPI's compiler."""
    if mpi.name not in built:
        output = tmp_path_factory.mktemp("offload")
        build.run(*mpi.enter, "make", "--silent", f"--directory={build.ROOT}", f"O={output}",
                  "CFLAGS=-O2 -g -Werror", output / "lib/libbraid-mpi.so", directory=output).check()
        for name in "offloaded", "offload_cases":
            build.run(*mpi.enter, *COMPILE, "-o", name, SOURCES / f"{name}.c",
                      directory=output).check()
        built[mpi.name] = output
    shutil.copytree(built[mpi.name], hosts[0].directory, dirs_exist_ok=True)
    return hosts[0]


def build_library(host, mpi, name):
    build.run(*mpi.enter, *COMPILE, "-shared", "-fPIC", "-o", f"{name}.so", SOURCES / f"{name}.c",
              directory=host.directory).check()
    return f"$PWD/{name}.so"


def start(host, mpi, command, ranks=None, own_shared_memory=False, **settings):
    """Starts a job whose ranks run the shell command, or their own entry in `ranks`."""
    cases = [*(ranks or {}).items(), ("*", command)]
    (host.directory / "app").write_text("\n".join([
        "#!/bin/sh", "case ${PMIX_RANK-$PMI_RANK} in",
        *(f"{rank}) exec env {line};;" for rank, line in cases), "esac\n"]))
    (host.directory / "app").chmod(0o755)
    return start_job(host, mpi, mpi.launch_line(own_shared_memory=own_shared_memory), **settings)


def finish(job, processes=RANKS):
    result = job.wait().check()
    assert result.stdout.count("checked") == processes, result
    return result


def run(*arguments, **options):
    return finish(start(*arguments, **options))


def offloaded(result):
    """Returns the number of collectives that each rank reports having offloaded."""
    return [int(count) for count in re.findall(r"collectives_offloaded=(\d+)", result.stderr)]


def await_condition(job, condition):
    while not condition():
        assert not job.ended(within=POLL_SECONDS), job.wait()


def test_library_offloads_what_it_can_and_leaves_the_rest(host, mpi, start_switch):
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD} ./offloaded", FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [RANK_CALLS] * RANKS and "left to MPI" not in result.stderr
    assert switch.await_empty()["calls"] == SWITCH_CALLS


def test_without_a_switch_a_rank_that_lacks_the_library_notices_nothing(host, mpi):
    result = run(host, mpi, f"{PRELOAD} ./offloaded", {1: "./offloaded"})
    assert offloaded(result) == [0] * (RANKS - 1) and "left to MPI" not in result.stderr


@pytest.mark.parametrize("rank, lack", [(0, ""), (2, ""), (3, f"-u FI_BRAID_SWITCH {PRELOAD}")],
                         ids=["first_lacks_library", "third_lacks_library", "last_lacks_switch"])
def test_nothing_is_offloaded_unless_every_rank_takes_part(host, mpi, start_switch, rank, lack):
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD} ./offloaded", {rank: f"{lack} ./offloaded"},
                 FI_BRAID_SWITCH=switch.address)
    assert set(offloaded(result)) == {0} and switch.await_empty()["calls"] == 0
    assert set(re.findall(r"left to MPI: rank (\d+) lacks", result.stderr)) == {str(rank)}


@on_one_mpi
def test_launcher_without_a_name_service_is_reported(host, mpi, start_switch):
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD}:{build_library(host, mpi, 'no_name_service')} ./offloaded",
                 FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [0] * RANKS and switch.await_empty()["calls"] == 0
    assert re.findall(r"left to MPI: (.*) \(", result.stderr) == [
        "the launcher does not serve MPI_Publish_name"]


@on_one_mpi
def test_nothing_is_offloaded_if_one_rank_cannot_open_the_provider(host, mpi, start_switch):
    switch = start_switch()
    command = f"OMPI_MCA_btl=self,vader {PRELOAD} ./offloaded"
    result = run(host, mpi, command, {1: f"-u FI_PROVIDER_PATH {command}"}, own_shared_memory=True,
                 FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [0] * RANKS and switch.await_empty()["calls"] == 0
    assert "the braid provider cannot be opened" in result.stderr


def test_fortran_and_c_ranks_share_their_calls(host, mpi, start_switch):
    compiler = ["mpifort"]
    # Debian's gfortran is too old to read MPICH's Fortran modules.
    if mpi.name.startswith("MPICH"):
        compiler.insert(0, f"MPICH_FC={conda.environment('gfortran=15')}/bin/gfortran")
    for binding in BINDINGS:
        build.run(*mpi.enter, *compiler, "-fallow-argument-mismatch", f"-D{binding}", "-o", binding,
                  SOURCES / "offloaded.F90", directory=host.directory).check()
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD} ./offload_cases partner_of_fortran",
                 {rank: f"{PRELOAD} ./{binding}" for rank, binding in enumerate(BINDINGS)},
                 FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [5] * RANKS and switch.await_empty()["calls"] == 5


@pytest.mark.parametrize("mpi", ["mpich"], indirect=True)
def test_large_count_calls_match_the_others(host, mpi, start_switch):
    build.run(*mpi.enter, *COMPILE, "-DLARGE_COUNTS", "-o", "large", SOURCES / "offloaded.c",
              directory=host.directory).check()
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD} ./offloaded", {"0|3": f"{PRELOAD} ./large"},
                 FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [RANK_CALLS] * RANKS
    assert switch.await_empty()["calls"] == SWITCH_CALLS


@pytest.mark.parametrize("case, calls, declined", [
    ("delete_callbacks", 2 * 1100, 0), ("finalize_callback", 1, 0), ("profiling_names", 2, 0),
    ("type_of_another_name", 1, 1)])
def test_ranks_reach_one_call_in_different_ways(host, mpi, start_switch, case, calls, declined):
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD} ./offload_cases {case}", FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [calls] * RANKS
    assert switch.await_empty()["calls"] == calls + declined


@on_one_mpi
def test_messages_progress_in_a_collective_despite_unexpected_ones(host, mpi, start_switch):
    """This uses ob1 without single copy, where a large message needs the sender's progress."""
    switch = start_switch()
    run(host, mpi, f"{PRELOAD} ./offload_cases unreceived_messages", own_shared_memory=True,
        FI_BRAID_SWITCH=switch.address, OMPI_MCA_btl_vader_single_copy_mechanism="none")
    assert switch.await_empty()["calls"] == 2


@on_one_mpi
def test_buffers_on_a_gpu_are_left_to_mpi_at_every_size(host, mpi, start_switch):
    preload = f"{PRELOAD}:{build_library(host, mpi, 'gpu_aware')}"
    switch = start_switch()
    result = run(host, mpi, f"{preload} ./offload_cases gpu_buffers",
                 FI_BRAID_SWITCH=switch.address)
    assert offloaded(result) == [1] * RANKS and switch.await_empty()["calls"] == 12 + 1


def test_profiler_works_before_the_library_and_after_it(host, mpi, start_switch):
    profiler, case = build_library(host, mpi, "profiler"), "./offload_cases profiling_names"
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD}:{profiler} {case}",
                 {0: f"{PRELOAD.replace('=', f'={profiler}:')} {case}"},
                 FI_BRAID_SWITCH=switch.address)
    assert result.stdout.count("profiled MPI_Init") == RANKS
    assert result.stdout.count("profiled MPI_Barrier") == RANKS // 2
    assert switch.await_empty()["calls"] == 2


def test_spawned_processes_decide_for_themselves(host, mpi, start_switch):
    switch = start_switch()
    result = finish(start(host, mpi, f"{PRELOAD} ./offload_cases spawn",
                          FI_BRAID_SWITCH=switch.address), RANKS + 2)
    assert sorted(offloaded(result)) == [0] + [1] * RANKS and switch.await_empty()["calls"] == 1


def test_file_io_is_exact(host, mpi, start_switch):
    switch = start_switch()
    result = run(host, mpi, f"{PRELOAD} ./offload_cases file_io", FI_BRAID_SWITCH=switch.address,
                 OMPI_MCA_io="^ompio")
    assert len(set(offloaded(result))) == 1 and switch.await_empty()["calls"] > 0


@on_one_mpi
@pytest.mark.parametrize("port", ["closed", "silent"])
def test_absent_switch_leaves_all_to_mpi(host, mpi, port):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        if port == "closed":
            listener.close()
        result = run(host, mpi, f"{PRELOAD} ./offloaded", FI_BRAID_SWITCH=address)
    assert offloaded(result) == [0] * RANKS and "left to MPI" in result.stderr


@pytest.mark.parametrize("ending", ["kill", "close"])
@pytest.mark.parametrize("mpi, case", [("open_mpi_4", "outage_between_calls"),
                                       ("mpich", "outage_with_a_late_rank")], indirect=["mpi"])
def test_job_falls_back_while_the_switch_is_gone_and_then_rejoins(host, mpi, start_switch, case,
                                                                  ending):
    old = start_switch()
    job = start(host, mpi, f"{PRELOAD} ./offload_cases {case}", FI_BRAID_SWITCH=old.address)
    await_condition(job, (host.directory / "ready").exists)
    assert old.counters()["calls"] == 1
    getattr(old, ending)()
    (host.directory / "gone").touch()
    await_condition(job, (host.directory / "survived").exists)
    new = start_switch(listen=old.address)
    (host.directory / "back").touch()
    result = finish(job)
    calls = new.await_empty()["calls"]
    assert calls >= 16 and offloaded(result) == [1 + calls] * RANKS


@on_one_mpi
def test_call_that_a_dying_switch_completes_at_some_ranks_completes_at_all(host, mpi, start_switch):
    root = start_switch()
    leaf = start_switch("--parent", root.address)
    command = f"{PRELOAD} ./offload_cases call_that_ends_at_some_ranks"
    job = start(host, mpi, command, {RANKS - 1: f"FI_BRAID_SWITCH={leaf.address} {command}"},
                FI_BRAID_SWITCH=root.address)
    await_condition(job, (host.directory / "called").exists)
    # Between two replies, the leaf switch forwards everything that had reached it.
    for _ in range(2):
        assert leaf.counters()["calls"] == 1
    os.kill(leaf.process.pid, signal.SIGSTOP)
    (host.directory / "stopped").touch()
    await_condition(job, (host.directory / "completed").exists)
    leaf.kill()
    assert offloaded(finish(job)) == [2] * RANKS and root.await_empty()["calls"] == 2


@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.long)])
@on_one_mpi
def test_results_are_exact_whenever_the_switch_is_killed(host, mpi, start_switch, kills):
    switch = start_switch()
    job = start(host, mpi, f"{PRELOAD} ./offloaded enough", FI_BRAID_SWITCH=switch.address)
    for kill in range(kills):
        # Vary the point in the program's cycle of 27 calls at which the switch dies.
        await_condition(job, lambda: switch.counters()["calls"] > 7 * kill % 27)
        switch.kill()
        switch = start_switch(listen=switch.address)
    await_condition(job, lambda: switch.counters()["calls"] > 0)
    (host.directory / "enough").touch()
    assert len(set(offloaded(finish(job)))) == 1


@on_one_mpi
@pytest.mark.parametrize("seconds", [13, pytest.param(180, marks=pytest.mark.long)])
def test_job_that_is_stopped_while_it_joins_goes_on_offloading(host, mpi, start_switch, seconds):
    root = start_switch()
    leaf = start_switch("--parent", root.address)
    os.kill(root.process.pid, signal.SIGSTOP)
    job = start(host, mpi, f"{PRELOAD} ./offloaded", FI_BRAID_SWITCH=leaf.address)
    await_condition(job, lambda: leaf.counters()["groups"])
    processes = [pid for pid, _ in descendants(job.pid)]
    for pid in processes:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    for pid in *processes, root.process.pid:
        os.kill(pid, signal.SIGCONT)
    assert offloaded(finish(job)) == [RANK_CALLS] * RANKS
    assert root.await_empty()["calls"] == SWITCH_CALLS


@pytest.mark.long
def test_library_passes_the_suite(host, mpi, start_switch, check_suite):
    shutil.copy(mpi.suite, host.directory / "suite")
    switch = start_switch()
    result = start(host, mpi, f"{PRELOAD} ./suite {' '.join(ALL_GROUPS)}",
                   FI_BRAID_SWITCH=switch.address).wait()
    check_suite(result, mpi, ALL_GROUPS)
    assert min(offloaded(result)) > 0 and switch.await_empty()["calls"] > 0


@pytest.mark.long
@pytest.mark.deadline(2 * GUEST_SECONDS)
def test_hpc_challenge_verifies_with_its_collectives_offloaded(guest_root, tmp_path):
    shutil.copy(SOURCES / "hpccinf.txt", tmp_path)
    result = build.run(build.BRAID_CLUSTER, "run", "--switch", "--env=FI_BRAID_STATS=1", "--",
                       "mpirun", "-np", RANKS, "hpcc", directory=tmp_path).check()
    assert_hpcc_verified(tmp_path)
    assert len(offloaded(result)) == RANKS and min(offloaded(result)) > 100
