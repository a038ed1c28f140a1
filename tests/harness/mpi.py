# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fixtures for Open MPI and MPICH, which tests launch with braid-run."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from . import build, conda

MIB = 1 << 20
RANKS = 4
ROUNDS = 8  # of all_pairs.c
SOURCES = build.ROOT / "tests/mpi"
TWO_SIDED = ["point_to_point", "requests", "collectives"]
ALL_GROUPS = [*TWO_SIDED, "one_sided", "threads"]
GUEST_SECONDS = 600
TWO_HOSTS = SOURCES / "two-hosts"  # a prefix for a launch line
# The options by which braid-run(1) keeps each MPI's own shared memory.
OWN_SHARED_MEMORY = {"Open MPI 4.1": "--mca pml ob1 --mca btl self,vader,ofi",
                     "Open MPI 5.0": "--mca pml ob1 --mca btl self,sm,ofi",
                     "MPICH 5.0": "-genv MPIR_CVAR_NOLOCAL 0"}
# Settings that braid-run does not give: tests run as root, on few cores, over loopback.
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


@dataclass
class Mpi:
    name: str
    libfabric: str  # the version that it links
    suite: Path  # tests/mpi/suite*.c, built with this MPI
    enter: list  # a command prefix that puts this MPI on the PATH
    prefix: Path  # holds braid-run, the provider, and any component for this MPI

    def launch_line(self, *arguments, own_shared_memory=False, ranks=RANKS):
        """Returns the command that runs ./app under this MPI, for start_job() or launch()."""
        options = OWN_SHARED_MEMORY[self.name].split() if own_shared_memory else []
        return ["braid/bin/braid-run", "mpirun", "-np", ranks, *options, "./app", *arguments]


def manual():
    page = build.installed() / "share/man/man7/fi_braid.7"
    result = build.run("groff", "-t", "-man", "-ww", "-Tascii", "-P-cbou", page).check()
    assert result.stderr == ""
    return result.stdout


def build_suite(tmp_path_factory, *compiler):
    return build_app(tmp_path_factory.mktemp("suite"), "suite*.c", *compiler)


def build_prefix(tmp_path_factory, *enter):
    """Every MPI gets the same braid-run and providers, but the component needs its own mpicc."""
    prefix = tmp_path_factory.mktemp("prefix")
    for name in "bin/braid-run", "lib/libfabric/libbraid-fi.so", "lib/libbraid-verbs.so.1":
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build.installed() / name, prefix / name)
    shutil.copytree(build.installed() / "lib/braid/verbs", prefix / "lib/braid/verbs",
                    symlinks=True)
    build.run(*enter, "make", "--silent", f"--directory={build.ROOT}", f"O={prefix}",
              "CPPFLAGS=-Werror", "component", directory=prefix).check()
    return prefix


def build_app(directory, sources, *compiler):
    build.run(*compiler, *"-O2 -g -D_GNU_SOURCE -pthread -Wall -Werror -o app".split(),
              *SOURCES.glob(sources), directory=directory).check()
    return directory / "app"


@pytest.fixture(scope="session")
def open_mpi_4(tmp_path_factory):
    return Mpi("Open MPI 4.1", "1.17", build_suite(tmp_path_factory, "mpicc"), ["env"],
               build_prefix(tmp_path_factory))


@pytest.fixture(scope="session")
def open_mpi_5(tmp_path_factory):
    # The environment is cleared, since it has the choices of the root's own braid-run.
    enter = [build.BRAID_CLUSTER, "exec", "--", "env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/tmp"]
    return Mpi("Open MPI 5.0", "2.1", build_suite(tmp_path_factory, *enter, "mpicc"), enter,
               build_prefix(tmp_path_factory, *enter))


@pytest.fixture(scope="session")
def open_mpi_without_headers(tmp_path_factory):
    """conda-forge's build, like most, lacks the internal headers that Braid's component needs."""
    prefix = conda.environment("openmpi=5.0", "libfabric=2.6")
    enter = ["env", f"PATH={prefix}/bin:{os.environ['PATH']}", f"LD_LIBRARY_PATH={prefix}/lib",
             "OMPI_CC=gcc"]
    return Mpi("Open MPI 5.0", "2.6", build_suite(tmp_path_factory, *enter, "mpicc"), enter,
               build_prefix(tmp_path_factory, *enter))


@pytest.fixture(scope="session")
def mpich_prefix():
    return conda.environment("mpich=5.0", "libfabric=2.6")


@pytest.fixture(scope="session")
def mpich(tmp_path_factory, mpich_prefix):
    enter = ["env", f"PATH={mpich_prefix}/bin:{os.environ['PATH']}",
             f"LD_LIBRARY_PATH={mpich_prefix}/lib", "MPICH_CC=gcc"]
    return Mpi("MPICH 5.0", "2.6", build_suite(tmp_path_factory, *enter, "mpicc"), enter,
               build_prefix(tmp_path_factory, *enter))


@pytest.fixture(params=["open_mpi_4", "open_mpi_5", "mpich"])
def mpi(request):
    return request.getfixturevalue(request.param)


def assert_passed(result, mpi, groups, ranks=RANKS):
    """Asserts that the groups passed under this MPI and libfabric.

    Returns the suite's `name: text` lines as a dictionary.
    """
    printed = re.findall(r"^(\w+): (.*)$", result.check().stdout, re.MULTILINE)
    assert [text for name, text in printed if name == "passed"] == [
        f"{group} on {ranks} ranks" for group in groups]
    printed = dict(printed)
    assert re.match(r"{} \D*{}\.".format(*mpi.name.rsplit(maxsplit=1)), printed["mpi"])
    assert printed["libfabric"] == mpi.libfabric
    return printed


def start_job(host, mpi, line, timeout=200, **more_settings):
    """Starts an MPI job on soft NICs, with one provider binary for every MPI and libfabric.

    Open MPI 5 runs under `braid-cluster exec`, which hides the host's files and environment. So
    Braid is copied into the working directory, and the settings are passed as arguments of env.
    The NICs carry everything, unless FI_BRAID_SHM="" restores the default.
    """
    shutil.copytree(mpi.prefix, host.directory / "braid", dirs_exist_ok=True)
    settings = {**LAUNCHER_SETTINGS, "FI_BRAID_DEVICE": "soft:lo", "FI_BRAID_STATS": 1,
                "FI_BRAID_SHM": 0, **more_settings}
    return host.start(*mpi.enter, *(f"{name}={value}" for name, value in settings.items()), *line,
                      env={"FI_PROVIDER": None, "FI_PROVIDER_PATH": None}, timeout=timeout)


def launch(host, mpi, line, **more_settings):
    return start_job(host, mpi, line, **more_settings).wait()


def assert_local_pairs_shared_memory(traffic):
    """Checks the counters of ROUNDS of 1 MiB among two ranks on each of two hosts.

    Of a round's 12 messages 4 are local. The NIC carries those too until their channel is open.
    """
    by_nic, by_memory = traffic["bytes_received"], traffic["shm_bytes_received"]
    assert (by_nic + by_memory) // MIB == 12 * ROUNDS and by_nic >= 8 * ROUNDS * MIB, traffic
    assert by_memory >= 2 * ROUNDS * MIB, traffic


def assert_hpcc_verified(directory):
    report = (directory / "hpccoutf.txt").read_text()
    summary = dict(re.findall(r"^(\w+)=(.*)$", report, re.MULTILINE))
    assert (summary["Success"], summary["CommWorldProcs"]) == ("1", str(RANKS))
    assert "PASSED" in report and "FAILED" not in report
    # hpcc itself would pass with one update in a hundred lost.
    assert summary["MPIRandomAccess_Errors"] == summary["MPIRandomAccess_LCG_Errors"] == "0"
    assert float(summary["PTRANS_residual"]) == 0
    assert 0 <= float(summary["MPIFFT_maxErr"]) < 1e-12
