# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Open MPI, MPICH and programs written for them, started as fi_braid(7) says."""

import os
import re
import shutil
import socket
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import build, conda, namespaces

MIB = 1 << 20
RANKS = 4
SOURCES = build.ROOT / "tests/programs/mpi"
TWO_SIDED = ["point_to_point", "collectives"]
ALL_GROUPS = [*TWO_SIDED, "one_sided", "threads"]
GUEST_SECONDS = 600
SHARED_MEMORY = " with shared memory"

# What a test needs beyond the manual: to run as root, on few cores, on the loopback interface.
LAUNCHER_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_if_include": "lo",
    "HYDRA_IFACE": "lo",
}

REMOTE_SHELL = """#!/bin/sh
name=machine${1##*.}
shift
exec unshare --map-root-user --uts sh -c "hostname $name && $*"
"""


@dataclass
class Mpi:
    name: str  # its heading in the manual
    libfabric: str
    suite: Path
    enter: list  # the words that run a command where this MPI is the one on the PATH

    def launch_line(self, *arguments, variant=""):
        line = re.search(rf"^ +{self.name}{variant}\n+((?:.*\\\n)*.* \./app)$", manual(), re.M)[1]
        return ["sh", "-c", " ".join([line, *arguments])]


def manual():
    page = build.installed() / "share/man/man7/fi_braid.7"
    result = build.run("groff", "-t", "-man", "-ww", "-Tascii", "-P-cbou", page).check()
    assert result.stderr == ""
    return result.stdout


def build_suite(tmp_path_factory, *compiler):
    return build_app(tmp_path_factory.mktemp("suite"), "suite*.c", *compiler)


def build_app(folder, sources, *compiler):
    build.run(*compiler, *"-O2 -g -D_GNU_SOURCE -pthread -Wall -Werror -o app".split(),
              *SOURCES.glob(sources), folder=folder).check()
    return folder / "app"


@pytest.fixture(scope="session")
def open_mpi_4(tmp_path_factory):
    return Mpi("Open MPI 4.1", "1.17", build_suite(tmp_path_factory, "mpicc"), ["env"])


@pytest.fixture(scope="session")
def open_mpi_5(tmp_path_factory):
    enter = [build.BRAID_CLUSTER, "exec", "--", "env"]
    return Mpi("Open MPI 5.0", "2.1", build_suite(tmp_path_factory, *enter, "mpicc"), enter)


@pytest.fixture(scope="session")
def mpich_prefix():
    return conda.environment("mpich=5.0", "libfabric=2.6")


@pytest.fixture(scope="session")
def mpich(tmp_path_factory, mpich_prefix):
    enter = ["env", f"PATH={mpich_prefix}/bin:{os.environ['PATH']}",
             f"LD_LIBRARY_PATH={mpich_prefix}/lib", "MPICH_CC=gcc"]
    return Mpi("MPICH 5.0", "2.6", build_suite(tmp_path_factory, *enter, "mpicc"), enter)


@pytest.fixture(params=["open_mpi_4", "open_mpi_5", "mpich"])
def mpi(request):
    return request.getfixturevalue(request.param)


def assert_passed(result, mpi, groups, ranks=RANKS):
    """Also that it was this MPI, on this libfabric. Returns what the suite printed, by name."""
    said = re.findall(r"^(\w+): (.*)$", result.check().stdout, re.MULTILINE)
    assert [text for name, text in said if name == "passed"] == [
        f"{group} on {ranks} ranks" for group in groups]
    said = dict(said)
    assert re.match(r"{} \D*{}\.".format(*mpi.name.rsplit(maxsplit=1)), said["mpi"])
    assert said["libfabric"] == mpi.libfabric
    return said


def assert_one_sided_used_the_nic(traffic, said, ranks):
    for kind in "writes", "reads", "atomics":
        assert traffic[kind] >= ranks * int(said["run"]), (kind, traffic)


def launch(host, mpi, line, **more_settings):
    """Every MPI gets the same binary of the provider, which was built against the host's library.

    It is copied, and the settings are arguments, since `braid-cluster exec` sees little else.
    """
    shutil.copy(build.installed() / "lib/libfabric/libbraid-fi.so", host.folder)
    settings = {**LAUNCHER_SETTINGS, "FI_PROVIDER_PATH": host.folder, "FI_PROVIDER": "braid",
                "FI_BRAID_DEVICE": "soft:lo", "FI_BRAID_STATS": 1, **more_settings}
    return host.run(*mpi.enter, *(f"{name}={value}" for name, value in settings.items()), *line,
                    timeout=200)


def run_on_soft_nic(host, mpi, groups, faults=""):
    shutil.copy(mpi.suite, host.folder)
    result = launch(host, mpi, mpi.launch_line(*groups), FI_BRAID_FAULTS=faults)
    said = assert_passed(result, mpi, groups)
    assert said["provider"] == str(host.folder / "libbraid-fi.so")
    return said


def two_machines(folder):
    """Settings by which each launcher takes this machine for two, of two ranks each."""
    (folder / "remote-shell").write_text(REMOTE_SHELL)
    (folder / "remote-shell").chmod(0o755)
    (folder / "slots").write_text("127.0.0.2 slots=2\n127.0.0.3 slots=2\n")
    (folder / "hydra-slots").write_text("127.0.0.2:2\n127.0.0.3:2\n")
    return {"OMPI_MCA_plm_rsh_agent": folder / "remote-shell",
            "OMPI_MCA_orte_default_hostfile": folder / "slots",
            "OMPI_MCA_hwloc_base_binding_policy": "none",
            "PRTE_MCA_plm_ssh_agent": folder / "remote-shell",
            "PRTE_MCA_prte_default_hostfile": folder / "slots",
            "PRTE_MCA_rmaps_default_mapping_policy": "slot",
            "PRTE_MCA_hwloc_default_binding_policy": "none",
            "HYDRA_LAUNCHER": "fork", "HYDRA_HOST_FILE": folder / "hydra-slots"}


def test_one_binary_carries_each_mpis_messages_and_collectives(hosts, mpi):
    run_on_soft_nic(hosts[0], mpi, TWO_SIDED)
    assert hosts[0].traffic()["bytes_received"] >= RANKS * 12 * MIB


def test_one_sided_operations_are_the_nics_own(hosts, mpi):
    said = run_on_soft_nic(hosts[0], mpi, ["one_sided"])
    assert_one_sided_used_the_nic(hosts[0].traffic(), said, RANKS)


def test_threads_share_a_rank(hosts, mpi):
    run_on_soft_nic(hosts[0], mpi, ["threads"])
    assert hosts[0].traffic()["writes"] > 0


@pytest.mark.long
def test_results_are_exact_on_a_bad_network(hosts, mpi):
    run_on_soft_nic(hosts[0], mpi, ALL_GROUPS, "drop=2%,dup=2%,corrupt=1%,reorder=10%,seed=4")
    traffic = hosts[0].traffic()
    assert traffic["packets_resent"] > 0 and traffic["frames_duplicate"] > 0


def offloaded(result):
    return [int(count) for count in re.findall(r"collectives_offloaded=(\d+)", result.stderr)]


def preloading(host, mpi, line, **settings):
    """Builds the library with this MPI's own compiler."""
    build.run(*mpi.enter, "make", "--silent", f"--directory={build.ROOT}", f"O={host.folder}",
              "CFLAGS=-O2 -Werror", host.folder / "lib/libbraid-mpi.so", folder=host.folder).check()
    line[-1] = line[-1].replace("./app", f"env LD_PRELOAD={host.folder}/lib/libbraid-mpi.so ./app")
    return launch(host, mpi, line, **settings)


def test_preloaded_library_offloads_what_it_can_and_leaves_the_rest(hosts, mpi, start_switch):
    build_app(hosts[0].folder, "offloaded.c", *mpi.enter, "mpicc")
    switch = start_switch()
    result = preloading(hosts[0], mpi, mpi.launch_line(), FI_BRAID_SWITCH=switch.address).check()
    assert result.stdout.count("checked") == RANKS and offloaded(result) == [40] * RANKS
    assert switch.await_empty()["calls"] == 2 * 13 + 2 + 1 + 2 * 13


@pytest.mark.parametrize("trouble", ["none_named", "one_rank_names_none", "none_there"])
def test_preloaded_library_leaves_all_to_mpi_without_a_switch(hosts, open_mpi_4, start_switch,
                                                              trouble):
    build_app(hosts[0].folder, "offloaded.c", "mpicc")
    switch, line = start_switch(), open_mpi_4.launch_line()
    if trouble == "one_rank_names_none":
        line[-1] = line[-1].replace(
            "./app", "sh -c '[ $PMIX_RANK -gt 1 ] && unset FI_BRAID_SWITCH; exec $0 \"$@\"' ./app")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as silent:
        silent.bind(("127.0.0.1", 0))
        address = {"none_named": "", "one_rank_names_none": switch.address,
                   "none_there": f"127.0.0.1:{silent.getsockname()[1]}"}[trouble]
        result = preloading(hosts[0], open_mpi_4, line, FI_BRAID_SWITCH=address,
                            FI_BRAID_TIMEOUT="3s").check()
    assert result.stdout.count("checked") == RANKS and offloaded(result) == [0] * RANKS
    assert ("left to MPI" in result.stderr) == (trouble != "none_named")


@pytest.mark.long
def test_preloaded_library_passes_the_suite(hosts, mpi, start_switch):
    shutil.copy(mpi.suite, hosts[0].folder)
    result = preloading(hosts[0], mpi, mpi.launch_line(*ALL_GROUPS),
                        FI_BRAID_SWITCH=start_switch().address)
    assert_passed(result, mpi, ALL_GROUPS)
    assert min(offloaded(result)) > 0


def test_shared_memory_line_leaves_braid_only_what_crosses_machines(hosts, mpi, namespaces_work):
    host = hosts[0]
    build_app(host.folder, "all_pairs.c", *mpi.enter, "mpicc")
    result = launch(host, mpi, mpi.launch_line(str(MIB), variant=SHARED_MEMORY),
                    **two_machines(host.folder))
    assert f"{RANKS} ranks heard from each other" in result.check().stdout
    assert 8 * MIB <= host.traffic()["bytes_received"] < 9 * MIB  # of 12 messages


@pytest.mark.long
def test_shared_memory_line_serves_every_kind_of_call(hosts, mpi, namespaces_work):
    host = hosts[0]
    shutil.copy(mpi.suite, host.folder)
    allowance = {"SUITE_UNDER_OB1": 1} if mpi.name.startswith("Open MPI") else {}
    result = launch(host, mpi, mpi.launch_line(*ALL_GROUPS, variant=SHARED_MEMORY),
                    **two_machines(host.folder), **allowance)
    assert_passed(result, mpi, ALL_GROUPS)


@pytest.mark.long
def test_64_ranks_on_one_machine_fit_the_default_descriptor_limit(make_site, open_mpi_4):
    """Away from loopback, where each NIC sends from as many sockets as it has paths."""
    host = make_site(mbits=None).machines[0]
    build_app(host.folder, "all_pairs.c", "mpicc")
    line = [word.replace("-np 4", "-np 64") for word in open_mpi_4.launch_line(str(MIB // 4))]
    result = launch(host, open_mpi_4, ["prlimit", "--nofile=1024:1024", *line],
                    FI_BRAID_DEVICE=f"soft:{namespaces.INTERFACE}")
    assert "64 ranks heard from each other" in result.check().stdout
    assert host.traffic()["bytes_received"] >= 64 * 63 * MIB // 4


def assert_guests_passed(guests, result, mpi, groups, ranks=RANKS):
    said = assert_passed(result, mpi, groups, ranks)
    for guest in guests:
        traffic = guest.traffic()
        assert traffic["packets_received"] > 0
        if "one_sided" in groups:
            assert_one_sided_used_the_nic(traffic, said, ranks // len(guests))
        if "point_to_point" in groups:
            assert traffic["bytes_received"] >= ranks // len(guests) * 12 * MIB


@pytest.mark.deadline(GUEST_SECONDS)
@pytest.mark.parametrize("groups, ranks", [
    pytest.param(["one_sided"], 2, id="one_sided"),
    pytest.param(ALL_GROUPS, RANKS, id="all", marks=pytest.mark.long)])
def test_bare_mpirun_serves_an_ordinary_user_with_8_mib_to_lock(cluster, open_mpi_5, groups, ranks):
    shutil.copy(open_mpi_5.suite, cluster[0].folder)
    result = cluster[0].run(*f"runuser -u user -- mpirun -np {ranks}".split(), "prlimit",
                            f"--memlock={8 * MIB}", "./app", *groups, timeout=GUEST_SECONDS)
    assert_guests_passed(cluster, result, open_mpi_5, groups, ranks)


@pytest.mark.long
@pytest.mark.deadline(GUEST_SECONDS)
def test_mpich_runs_across_guests(cluster, mpich, mpich_prefix, tmp_path):
    for folder in "bin", "lib":  # the guests see nothing else of the host's
        shutil.copytree(mpich_prefix / folder, tmp_path / folder, symlinks=True)
    shutil.copy(mpich.suite, tmp_path)
    (tmp_path / "nodes").write_text("".join(f"{guest.name}\n" for guest in cluster))
    result = cluster[0].run(*mpich.launch_line(*ALL_GROUPS), timeout=GUEST_SECONDS, env={
        "PATH": f"{tmp_path}/bin:/usr/bin", "LD_LIBRARY_PATH": f"{tmp_path}/lib",
        "HYDRA_HOST_FILE": "nodes", "FI_PROVIDER_PATH": "/usr/lib/braid/lib/libfabric"})
    assert_guests_passed(cluster, result, mpich, ALL_GROUPS)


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


def assert_hpcc_verified(folder):
    report = (folder / "hpccoutf.txt").read_text()
    summary = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
    assert (summary["Success"], summary["CommWorldProcs"]) == ("1", str(RANKS))
    assert "PASSED" in report and "FAILED" not in report
    # hpcc itself would pass with one update in a hundred lost.
    assert summary["MPIRandomAccess_Errors"] == summary["MPIRandomAccess_LCG_Errors"] == "0"
    assert float(summary["PTRANS_residual"]) == 0
    assert 0 <= float(summary["MPIFFT_maxErr"]) < 1e-12


@pytest.mark.long
@pytest.mark.deadline(2 * GUEST_SECONDS)
def test_hpc_challenge_verifies_with_its_collectives_offloaded(guest_root, tmp_path):
    shutil.copy(SOURCES / "hpccinf.txt", tmp_path)
    result = build.run(build.BRAID_CLUSTER, "run", "--switch", "--env=FI_BRAID_STATS=1", "--",
                       "mpirun", "-np", RANKS, "hpcc", folder=tmp_path).check()
    assert_hpcc_verified(tmp_path)
    assert len(offloaded(result)) == RANKS and min(offloaded(result)) > 100


def test_manuals_table_is_what_fi_info_shows(hosts):
    shown = hosts[0].run("fi_info", "--verbose", "--provider", "braid").check().stdout
    table = re.search(r"^ +Attribute +Value\n +-+\n(.*?)\n\n", manual(), re.M | re.S)[1]
    rows = re.findall(r"^ {7}(\w+) +(.*(?:\n {8}.*)*)", table, re.MULTILINE)
    assert "caps" in dict(rows)
    for name, value in rows:
        offered = re.search(rf"^ +{name}: (.*)", shown, re.MULTILINE)[1]
        assert set(re.findall(r"FI_\w+|^\d+", value)) == set(re.findall(r"\w+", offered)), name
