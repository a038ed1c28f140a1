# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Other people's programs give the same results under braid-run as under a plain mpirun."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from braid_cluster import cache, root
from harness import sources
from harness.mpi import RANKS, SOURCES, TWO_HOSTS, assert_hpcc_verified, launch

pytestmark = pytest.mark.long

COARRAY_TESTS = Path(f"/usr/lib/{os.uname().machine}-linux-gnu/open-coarrays/openmpi/bin")
LENNARD_JONES = """
lattice sc 0.7
region cell block 0 16 0 16 0 16
create_box 1 cell
create_atoms 1 box
mass * 1
pair_style lj/cut 3
pair_coeff * * 1 1
velocity all create 2 16 loop geom
fix motion all nve
thermo 40
thermo_modify format float %.17g
run 200
"""


@pytest.fixture(params=["one_host", "two_hosts"])
def both_ways(request, hosts, namespaces_work):
    """Gives a generator of two results: with Open MPI's shared memory alone, then with Braid."""
    def run(mpi, *command, ranks=RANKS):
        host, line = hosts[0], ["-np", ranks, *command]
        yield launch(host, mpi, ["mpirun", "--mca", "btl", "^tcp,ofi,uct,openib", "--mca", "pml",
                                 "ob1", *line]).check()
        assert not host.traffic()
        prefix = [TWO_HOSTS] if request.param == "two_hosts" else []
        result = launch(host, mpi, [*prefix, "braid/bin/braid-run", "mpirun", "--map-by", "node",
                                    *line], FI_BRAID_SHM="").check()
        assert host.traffic()["bytes_received" if prefix else "shm_bytes_received"] > 1000
        yield result

    return run


def test_hpc_challenge_verifies(both_ways, open_mpi_4, tmp_path):
    shutil.copy(SOURCES / "hpccinf.txt", tmp_path)
    for _ in both_ways(open_mpi_4, "hpcc"):
        assert_hpcc_verified(tmp_path)
        (tmp_path / "hpccoutf.txt").unlink()


def test_lammps_computes_the_same_trajectory(both_ways, open_mpi_4, tmp_path):
    (tmp_path / "input").write_text(LENNARD_JONES)
    plain, braid = (re.search(r"^Step .*?\n(.*)^Loop", result.stdout, re.M | re.S)[1].split()
                    for result in both_ways(open_mpi_4, "lmp", "-in", "input"))
    assert len(plain) == 6 * 6
    assert list(map(float, braid)) == pytest.approx(list(map(float, plain)), rel=1e-12)


@pytest.mark.parametrize("name", ["coarray_burgers_pde", "coarray_distributed_transpose",
                                  "atomics"])
def test_opencoarrays_program_passes(both_ways, open_mpi_4, name):
    for result in both_ways(open_mpi_4, next(COARRAY_TESTS.glob(f"*/{name}"))):
        assert "test passed" in result.stdout.lower()


def test_coarrays_work_without_braids_component(both_ways, open_mpi_4, tmp_path):
    bare = replace(open_mpi_4, prefix=shutil.copytree(open_mpi_4.prefix, tmp_path / "bare",
                                                      ignore=shutil.ignore_patterns("mca_*")))
    for result in both_ways(bare, next(COARRAY_TESTS.glob("*/coarray_burgers_pde"))):
        assert "test passed" in result.stdout.lower()


@pytest.fixture(scope="session")
def mpi4py_tests():
    """The tests of the guests' mpi4py, which its binary package leaves out."""
    base = root.obtain()
    return cache.obtain(cache.area("mpi4py") / base.name, "fetching mpi4py's tests",
                        lambda directory: sources.fetch(base, "mpi4py", "test", directory), keep=2)


@pytest.mark.deadline(600)
def test_mpi4py_passes_its_own_tests(both_ways, open_mpi_5, mpi4py_tests, tmp_path):
    """The cm PML lacks ULFM. Spawning takes minutes, and shared windows need a single host."""
    shutil.copytree(mpi4py_tests, tmp_path / "test")
    left_out = "ulfm", "spawn", "dynproc", "WinAllocateSharedWorld"
    command = ["python3", "test/main.py", *(f"-x{name}" for name in left_out)]
    plain, braid = (re.findall(r"^Ran (\d+) tests", result.stderr, re.MULTILINE)
                    for result in both_ways(open_mpi_5, *command, ranks=2))
    assert plain == braid and int(plain[0]) > 1000
