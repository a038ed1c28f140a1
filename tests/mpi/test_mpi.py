# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Open MPI and MPICH run the suite (suite.h) and real programs, launched by braid-run."""

import re
import shutil

import pytest

from harness import namespaces
from harness.mpi import (ALL_GROUPS, GUEST_SECONDS, MIB, RANKS, ROUNDS, SOURCES, TWO_HOSTS,
                         TWO_SIDED, assert_hpcc_verified, assert_local_pairs_shared_memory,
                         build_app, launch, manual)

OLD_MPIRUN = ("mpirun -np 4 -x FI_PROVIDER_PATH -x FI_PROVIDER -x FI_BRAID_DEVICE --mca mtl ofi "
              "--mca btl self,ofi --mca osc rdma,sm --mca opal_common_ofi_provider_include braid")
OLD_LINES = {
    "Open MPI 4.1": f"{OLD_MPIRUN} --mca pml cm --mca osc_rdma_btls ofi --mca osc_rdma_priority 99",
    "Open MPI 5.0": f"{OLD_MPIRUN} --mca pml ^ucx --mca pml_ob1_priority -1",
    "MPICH 5.0": "mpiexec -n 4 -genv MPIR_CVAR_CH4_NETMOD ofi -genv MPIR_CVAR_NOLOCAL 1",
}
_OLD_OB1 = ("mpirun -np 4 -x FI_PROVIDER_PATH -x FI_PROVIDER -x FI_BRAID_DEVICE --mca pml ob1 "
            "--mca btl_ofi_mode 2 --mca opal_common_ofi_provider_include braid --mca osc rdma,sm")
OLD_LINES_WITH_SHARED_MEMORY = {
    "Open MPI 4.1": f"{_OLD_OB1} --mca btl self,vader,ofi --mca osc_rdma_btls ofi",
    "Open MPI 5.0": f"{_OLD_OB1} --mca btl self,sm,ofi",
    "MPICH 5.0": "mpiexec -n 4 -genv MPIR_CVAR_CH4_NETMOD ofi",
}


def assert_one_sided_used_the_nic(traffic, printed, ranks):
    # Before 4.1.5, braid-run has Open MPI accumulate by a read and a write under a lock.
    by_lock = re.match(r"Open MPI v4\.1\.[0-4]\b", printed["mpi"])
    for kind in "writes", "reads", *([] if by_lock else ["atomics"]):
        assert traffic[kind] >= ranks * int(printed["burst"]), (kind, traffic)


@pytest.fixture
def run_on_soft_nic(hosts, mpi, check_suite):
    """Gives a function that runs groups of the suite, and returns what it printed, by key."""
    def run(groups, **settings):
        host = hosts[0]
        shutil.copy(mpi.suite, host.directory)
        result = launch(host, mpi, mpi.launch_line(*groups), **settings)
        printed = check_suite(result, mpi, groups)
        assert printed["provider"] == str(host.directory / "braid/lib/libfabric/libbraid-fi.so")
        assert re.sub(r"braid: \w+=\d+\n", "", result.stderr) == ""
        return printed

    return run


def test_one_provider_binary_serves_every_mpis_messages_and_collectives(hosts, run_on_soft_nic):
    run_on_soft_nic(TWO_SIDED)
    assert hosts[0].traffic()["bytes_received"] >= RANKS * 12 * MIB


def test_one_sided_operations_are_rdma_operations_on_the_nic(hosts, run_on_soft_nic):
    printed = run_on_soft_nic(["one_sided"])
    assert_one_sided_used_the_nic(hosts[0].traffic(), printed, RANKS)


def test_threads_share_a_rank(hosts, run_on_soft_nic):
    run_on_soft_nic(["threads"])
    assert hosts[0].traffic()["writes"] > 0


def test_by_default_ranks_of_one_host_share_memory(hosts, run_on_soft_nic):
    printed = run_on_soft_nic([*TWO_SIDED, "one_sided"], FI_BRAID_SHM="")
    traffic = hosts[0].traffic()
    assert traffic["shm_bytes_received"] >= RANKS * 12 * MIB > 4 * traffic["bytes_received"]
    assert traffic["shm_rma_served"] >= 2 * RANKS * int(printed["burst"])


def test_threads_share_a_rank_and_its_shared_memory(hosts, run_on_soft_nic):
    run_on_soft_nic(["threads"], FI_BRAID_SHM="")
    assert hosts[0].traffic()["shm_rma_served"] > 0


@pytest.mark.long
def test_results_are_exact_on_a_bad_network(hosts, run_on_soft_nic):
    run_on_soft_nic(ALL_GROUPS, FI_BRAID_FAULTS="drop=2%,dup=2%,corrupt=1%,reorder=10%,seed=4")
    traffic = hosts[0].traffic()
    assert traffic["packets_resent"] > 0 and traffic["frames_duplicate"] > 0


@pytest.mark.parametrize("own_shared_memory", [False, True], ids=["braids", "mpis"])
def test_only_traffic_between_hosts_uses_the_nic(hosts, mpi, namespaces_work, own_shared_memory):
    host = hosts[0]
    build_app(host.directory, "all_pairs.c", *mpi.enter, "mpicc")
    line = mpi.launch_line(MIB, ROUNDS, own_shared_memory=own_shared_memory)
    result = launch(host, mpi, [TWO_HOSTS, *line], FI_BRAID_SHM="")
    assert f"{RANKS} ranks heard from each other" in result.check().stdout
    if own_shared_memory:
        assert host.traffic()["bytes_received"] // MIB == 8 * ROUNDS  # of 12 messages a round
    else:
        assert_local_pairs_shared_memory(host.traffic())


@pytest.mark.parametrize("shm", ["0", ""], ids=["nic", "mixed"])
def test_windows_and_requests_are_right_across_hosts(hosts, mpi, namespaces_work, check_suite, shm):
    host, groups = hosts[0], ["requests", "one_sided"]
    shutil.copy(mpi.suite, host.directory)
    result = launch(host, mpi, [TWO_HOSTS, *mpi.launch_line(*groups)], FI_BRAID_SHM=shm)
    # Every other rank's neighbour is on the other host.
    assert_one_sided_used_the_nic(host.traffic(), check_suite(result, mpi, groups),
                                  RANKS if shm == "0" else RANKS // 2)
    assert (host.traffic()["shm_bytes_received"] > 0) == (shm != "0")


def test_open_mpi_without_braids_component_is_right_too(hosts, open_mpi_without_headers,
                                                        namespaces_work, check_suite):
    host, mpi = hosts[0], open_mpi_without_headers
    assert not list(mpi.prefix.glob("lib/braid/openmpi-*"))
    shutil.copy(mpi.suite, host.directory)
    result = launch(host, mpi, [TWO_HOSTS, *mpi.launch_line(*ALL_GROUPS)], FI_BRAID_SHM="",
                    OMPI_SUITE_UNDER_OB1=1)
    assert_one_sided_used_the_nic(host.traffic(), check_suite(result, mpi, ALL_GROUPS), RANKS // 2)
    assert host.traffic()["shm_bytes_received"] >= 12 * MIB


@pytest.mark.parametrize("lines", [OLD_LINES, OLD_LINES_WITH_SHARED_MEMORY], ids=["nic", "sm"])
def test_launch_lines_of_release_0_1_still_work(hosts, mpi, check_suite, namespaces_work, lines):
    host = hosts[0]
    shutil.copy(mpi.suite, host.directory)
    groups = ["collectives"]
    result = launch(host, mpi, [TWO_HOSTS, *lines[mpi.name].split(), "./app", *groups],
                    FI_PROVIDER="braid", FI_PROVIDER_PATH=host.directory / "braid/lib/libfabric")
    check_suite(result, mpi, groups)
    assert host.traffic()["bytes_received"] >= MIB


@pytest.mark.long
def test_suite_passes_with_the_mpis_shared_memory(hosts, mpi, namespaces_work, check_suite):
    host = hosts[0]
    shutil.copy(mpi.suite, host.directory)
    under_ob1 = {"OMPI_SUITE_UNDER_OB1": 1} if mpi.name.startswith("Open MPI") else {}
    # Open MPI 4.1.4 refuses dynamic windows across hosts at the thread level that `threads` needs.
    for groups in [*TWO_SIDED, "one_sided"], ["threads"]:
        line = mpi.launch_line(*groups, own_shared_memory=True)
        check_suite(launch(host, mpi, [TWO_HOSTS, *line], **under_ob1), mpi, groups)


@pytest.mark.long
def test_64_ranks_on_one_machine_fit_the_default_descriptor_limit(make_topology, open_mpi_4):
    """This avoids loopback, since only on other interfaces does a NIC open a socket per path."""
    host = make_topology(mbits=None).machines[0]
    build_app(host.directory, "all_pairs.c", "mpicc")
    line = open_mpi_4.launch_line(str(MIB // 4), ranks=64)
    result = launch(host, open_mpi_4, ["prlimit", "--nofile=1024:1024", *line],
                    FI_BRAID_DEVICE=f"soft:{namespaces.INTERFACE}")
    assert "64 ranks heard from each other" in result.check().stdout
    assert host.traffic()["bytes_received"] >= 64 * 63 * MIB // 4


def assert_guests_used_their_nics(guests, printed, groups, ranks=RANKS):
    for guest in guests:
        traffic = guest.traffic()
        assert traffic["packets_received"] > 0
        if "one_sided" in groups:
            assert_one_sided_used_the_nic(traffic, printed, ranks // len(guests))
        if "point_to_point" in groups:
            assert traffic["bytes_received"] >= ranks // len(guests) * 12 * MIB


@pytest.mark.deadline(GUEST_SECONDS)
@pytest.mark.parametrize("groups, ranks", [
    pytest.param(["one_sided"], 2, id="one_sided"),
    pytest.param(ALL_GROUPS, RANKS, id="all", marks=pytest.mark.long)])
def test_bare_mpirun_serves_an_ordinary_user_with_8_mib_to_lock(cluster, open_mpi_5, check_suite,
                                                                groups, ranks):
    shutil.copy(open_mpi_5.suite, cluster[0].directory)
    result = cluster[0].run(*f"runuser -u user -- mpirun -np {ranks}".split(), "prlimit",
                            f"--memlock={8 * MIB}", "./app", *groups, timeout=GUEST_SECONDS)
    printed = check_suite(result, open_mpi_5, groups, ranks)
    assert_guests_used_their_nics(cluster, printed, groups, ranks)


@pytest.mark.long
@pytest.mark.deadline(GUEST_SECONDS)
def test_mpich_runs_across_guests(cluster, mpich, mpich_prefix, check_suite, tmp_path):
    for name in "bin", "lib":  # the guests see only the shared directory
        shutil.copytree(mpich_prefix / name, tmp_path / name, symlinks=True)
    shutil.copy(mpich.suite, tmp_path)
    result = cluster[0].run("mpiexec", "-n", RANKS, "./app", *ALL_GROUPS, timeout=GUEST_SECONDS,
                            env={"PATH": f"{tmp_path}/bin:/usr/bin",
                                 "LD_LIBRARY_PATH": f"{tmp_path}/lib"})
    assert_guests_used_their_nics(cluster, check_suite(result, mpich, ALL_GROUPS), ALL_GROUPS)


@pytest.mark.long
def test_mpi4py_runs_across_guests(cluster, tmp_path):
    script = shutil.copy(SOURCES / "objects_and_windows.py", tmp_path)
    result = cluster[0].run("mpirun", "-np", 2, "python3", "-m", "mpi4py", script, timeout=200)
    assert sorted(re.findall(r"rank (\d+) passed", result.check().stdout)) == ["0", "1"]
    for guest in cluster:
        traffic = guest.traffic()
        assert traffic["bytes_received"] >= 2 * MIB and traffic["writes"] > 0


@pytest.mark.long
@pytest.mark.deadline(GUEST_SECONDS)
@pytest.mark.parametrize([], [
    pytest.param(id="lossless"),
    pytest.param(id="lossy", marks=pytest.mark.fabric(faults="drop=1%"))])
def test_hpc_challenge_verifies_across_guests(cluster, fabric, tmp_path):
    shutil.copy(SOURCES / "hpccinf.txt", tmp_path)
    cluster[0].run("mpirun", "-np", RANKS, "hpcc", timeout=GUEST_SECONDS).check()
    assert_hpcc_verified(tmp_path)
    for guest in cluster:
        traffic = guest.traffic()
        assert traffic["bytes_received"] > MIB
        assert traffic["packets_resent"] > 0 or not fabric.faults


def test_attribute_table_in_the_man_page_matches_fi_info(hosts):
    shown = hosts[0].run("fi_info", "--verbose", "--provider", "braid").check().stdout
    table = re.search(r"^ +Attribute +Value\n +-+\n(.*?)\n\n", manual(), re.M | re.S)[1]
    rows = re.findall(r"^ {7}(\w+) +(.*(?:\n {8}.*)*)", table, re.MULTILINE)
    assert "caps" in dict(rows)
    for name, value in rows:
        offered = re.search(rf"^ +{name}: (.*)", shown, re.MULTILINE)[1]
        assert set(re.findall(r"FI_\w+|^\d+", value)) == set(re.findall(r"\w+", offered)), name
