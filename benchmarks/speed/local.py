# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The same-host path beside the shared memory of libfabric, Open MPI and MPICH."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .hosts import Hosts, hosts, pinned
from .scenario import KIB, MIB, Row, Run, Scenario, Stack, read_run, run_together
from .soft import (BANDWIDTH, BRAID, COLLECTIVES, HEADLINE_ROWS, LATENCY, OVERSUBSCRIBED_RANKS,
                   RATE, SWEEP)

ROOT = Path(__file__).resolve().parents[2]
OPEN_MPI, MPICH = "Open MPI", "MPICH"

HEADLINE = [LATENCY, RATE, BANDWIDTH]
FROM_4_KIB = [test for test in SWEEP if int(test.split(":")[1]) >= 4 * KIB]


def conda_prefix() -> Path:
    return Path(run_together(ROOT, ["scripts/conda-environment", "mpich=5.0",
                                    "libfabric=2.6"]).strip())


@contextlib.contextmanager
def without_mpi(build: Path, directory: Path) -> Iterator[Scenario]:
    libraries = conda_prefix() / "lib"

    def run(pair: Hosts, provider: str, milliseconds: int, tests: Sequence[str]) -> Run:
        return read_run(run_together(directory, *(
            pair.on(rank, *pinned(rank), "env", f"LD_LIBRARY_PATH={libraries}",
                    f"FI_PROVIDER_PATH={build}/lib/libfabric", f"FI_PROVIDER={provider}",
                    "FI_BRAID_DEVICE=soft:lo", f"SPEED_RANK={rank}",
                    build / "benchmarks/speed/over_fabric", milliseconds, *tests)
            for rank in range(2))))

    def swept(pair: Hosts, provider: str) -> Run:
        return {**run(pair, provider, 40, SWEEP), **run(pair, provider, 200, HEADLINE)}

    with hosts(directory) as pair:
        yield Scenario("libfabric 2.6, one host",
                       [Stack(BRAID, partial(swept, pair, "braid")),
                        Stack("shm", partial(swept, pair, "shm"), True)],
                       [*HEADLINE_ROWS, Row("Worst ping-pong", "ping:*", "µs")])


class Mpi:
    """Runs one MPI's plain launcher, with or without braid-run before it."""

    def __init__(self, name: str, build: Path, pair: Hosts, ranks: int) -> None:
        self._build, self._pair = build, pair
        self._programs = build / "benchmarks/speed"
        two_cpus = ["taskset", "--cpu-list", f"{pinned(0)[-1]},{pinned(1)[-1]}"]
        self._prefix = [*two_cpus, "env", f"TMPDIR={pair.directory}"]
        if name == OPEN_MPI:
            # The slots tell Open MPI that it is oversubscribed, however many CPUs the host has.
            self._launcher: list[object] = [
                "mpirun", "--allow-run-as-root", "--host", "localhost:2", "--oversubscribe",
                "--bind-to", "hwthread" if ranks == 2 else "none", "-np", ranks]
            return
        prefix = conda_prefix()
        self._prefix += [f"PATH={prefix}/bin:{os.environ['PATH']}", "MPICH_CC=gcc",
                         f"LD_LIBRARY_PATH={prefix}/lib", "HYDRA_IFACE=lo"]
        self._launcher = ["mpiexec", "-n", ranks, *(
            ["-bind-to", f"user:{two_cpus[-1]}"] if ranks == 2 else [])]
        self._programs = build / "mpich/benchmarks/speed"
        run_together(ROOT, [*self._prefix, "make", f"O={build}/mpich", "CC=mpicc", "MPI_INCLUDES=",
                            "MPI_LIBS=", self._programs / "over_mpi",
                            self._programs / "collectives"])

    def run(self, on_braid: bool, program: str, milliseconds: int, tests: Sequence[str]) -> Run:
        return read_run(run_together(self._pair.directory, self._pair.on(
            0, *self._prefix, *([self._build / "bin/braid-run"] if on_braid else []),
            *self._launcher, self._programs / program, milliseconds, *tests)))


@contextlib.contextmanager
def two_ranks(build: Path, directory: Path, mpi_name: str) -> Iterator[Scenario]:
    with hosts(directory) as pair:
        mpi = Mpi(mpi_name, build, pair, 2)

        def swept(on_braid: bool) -> Run:
            return {**mpi.run(on_braid, "over_mpi", 40, FROM_4_KIB),
                    **mpi.run(on_braid, "over_mpi", 200, HEADLINE)}

        yield Scenario(f"{mpi_name}, one host",
                       [Stack(BRAID, partial(swept, True)),
                        Stack("Its own", partial(swept, False), True)],
                       [*HEADLINE_ROWS, Row("Worst ping-pong from 4 KiB", "ping:????*", "µs")])


@contextlib.contextmanager
def eight_ranks(build: Path, directory: Path, mpi_name: str) -> Iterator[Scenario]:
    tests = ["allreduce:8", f"allreduce:{MIB}", f"alltoall:{KIB}"]
    with hosts(directory) as pair:
        run = partial(Mpi(mpi_name, build, pair, OVERSUBSCRIBED_RANKS).run, program="collectives",
                      milliseconds=300, tests=tests)
        yield Scenario(f"{mpi_name}, {OVERSUBSCRIBED_RANKS} ranks on two cores of one host",
                       [Stack(BRAID, partial(run, True)),
                        Stack("Its own", partial(run, False), True)],
                       [Row(COLLECTIVES[test], test, "µs") for test in tests])
