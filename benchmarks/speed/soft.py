# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC beside TCP, under Open MPI."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .hosts import Hosts, hosts, pinned
from .scene import KIB, MIB, Contender, Row, Run, Scene, read_run, run_together

BRAID, MPI_TCP, FABRIC_TCP, RXD, UDP = (
    "Braid", "Open MPI TCP", "libfabric tcp", "udp;ofi_rxd", "Bare UDP")
PROVIDERS = {BRAID: "braid", FABRIC_TCP: "tcp;ofi_rxm", RXD: RXD}

LATENCY, RATE, BANDWIDTH = "ping:8", "stream:8", f"stream:{MIB}"
# Powers of two, and one byte past each length at which the protocol changes.
SWEEP = [f"ping:{size}" for size in sorted(
    [1 << power for power in range(25)] + [edge + 1 for edge in (8 << 10, 64 << 10)])]

CROWD = 8
COLLECTIVES = {"allreduce:8": "Allreduce, 8 B", f"allreduce:{MIB}": "Allreduce, 1 MiB",
               f"alltoall:{KIB}": "Alltoall, 1 KiB", f"alltoall:{128 * KIB}": "Alltoall, 128 KiB"}


@dataclass(frozen=True)
class Launcher:
    build: Path
    hosts: Hosts

    def _program(self, name: str) -> Path:
        return self.build / "benchmarks/speed" / name

    def _environment(self, name: str) -> list[object]:
        interface = self.hosts.interface
        return ["env", f"FI_PROVIDER_PATH={self.build}/lib/libfabric",
                f"FI_PROVIDER={PROVIDERS.get(name, '')}", f"FI_BRAID_DEVICE=soft:{interface}",
                f"FI_TCP_IFACE={interface}", f"FI_UDP_IFACE={interface}"]

    def _mpirun(self, name: str, *applications: object) -> Run:
        options = ("--mca pml ob1 --mca btl self,tcp" if name == MPI_TCP else
                   "--mca pml cm --mca mtl ofi --mca btl self "
                   f"--mca opal_common_ofi_provider_include {PROVIDERS[name]}")
        return read_run(run_together(self.hosts.folder,
                                     self.hosts.mpirun(*options.split(), *applications)))

    def mpi(self, name: str, milliseconds: int, tests: Sequence[str]) -> Run:
        first, second = (["--host", self.hosts.addresses[rank], "-np", 1, *pinned(rank),
                          *self._environment(name), self._program("over_mpi"), milliseconds, *tests]
                         for rank in range(2))
        # Open MPI takes two ranks on one named host for a crowd, and would have them yield.
        return self._mpirun(name, "--mca", "mpi_yield_when_idle", 0, *first, ":", *second)

    def crowd(self, name: str, milliseconds: int, tests: Sequence[str],
              settings: Sequence[str] = ()) -> Run:
        two = f"{pinned(0)[-1]},{pinned(1)[-1]}"
        return self._mpirun(name, "--mca", "mpi_yield_when_idle", 1, "-np", CROWD,
                            "taskset", "--cpu-list", two, *self._environment(name), *settings,
                            self._program("collectives"), milliseconds, *tests)

    def alone(self, name: str, milliseconds: int, tests: Sequence[str]) -> Run:
        """With no MPI above it."""
        program = self._program("over_udp" if name == UDP else "over_fabric")
        return read_run(run_together(self.hosts.folder, *(
            self.hosts.on(rank, *pinned(rank), *self._environment(name), f"SPEED_RANK={rank}",
                          f"SPEED_ADDRESS={self.hosts.addresses[rank]}", program, milliseconds,
                          *tests) for rank in range(2))))


def _headline_rows(targets: bool) -> list[Row]:
    gains = (1 / 0.75, 4, 1) if targets else (None,) * 3
    return [Row("8 B latency", LATENCY, "µs", gain=gains[0]),
            Row("8 B rate", RATE, "M/s", gain=gains[1]),
            Row("1 MiB bandwidth", BANDWIDTH, "GB/s", gain=gains[2])]


@contextlib.contextmanager
def clean(build: Path, folder: Path, mtu: int | None) -> Iterator[Scene]:
    headline = [LATENCY, RATE, BANDWIDTH]
    with hosts(folder, mtu) as pair:
        launch = Launcher(build, pair)

        def swept(name: str) -> Run:
            return {**launch.mpi(name, 40, SWEEP), **launch.mpi(name, 200, headline)}

        yield Scene(
            f"Open MPI, {f'veth with MTU {mtu:,}' if mtu else 'loopback'}",
            [Contender(BRAID, partial(swept, BRAID)),
             *(Contender(name, partial(swept, name), True) for name in (MPI_TCP, FABRIC_TCP)),
             Contender(RXD, partial(launch.mpi, RXD, 200, headline)),
             Contender(UDP, partial(launch.alone, UDP, 200, [LATENCY, RATE]))],
            [*_headline_rows(targets=True),
             Row("8 B latency, beside bare UDP", LATENCY, "µs", gain=1 / 1.5, against=UDP),
             Row("Worst ping-pong", "ping:*", "µs", gain=1 / 1.25)])


@contextlib.contextmanager
def lossy(build: Path, folder: Path, mtu: int | None) -> Iterator[Scene]:
    with hosts(folder, mtu, loss=0.01) as pair:
        launch = Launcher(build, pair)
        yield Scene(
            f"Open MPI, {f'veth with MTU {mtu:,}' if mtu else 'loopback'}, 1% loss",
            [Contender(name, partial(launch.mpi, name, 2000, [LATENCY, BANDWIDTH]), name != BRAID)
             for name in (BRAID, MPI_TCP, FABRIC_TCP)],
            [Row("8 B latency, mean", LATENCY, "µs", gain=50),
             Row("8 B latency, 99.5th percentile", LATENCY, "µs", "tail", gain=50),
             Row("1 MiB bandwidth", BANDWIDTH, "GB/s", gain=1.3)])


@contextlib.contextmanager
def without_mpi(build: Path, folder: Path) -> Iterator[Scene]:
    with hosts(folder) as pair:
        launch = Launcher(build, pair)
        yield Scene("libfabric, loopback",
                    [Contender(name, partial(launch.alone, name, 200, [LATENCY, RATE, BANDWIDTH]),
                               name == FABRIC_TCP) for name in PROVIDERS],
                    _headline_rows(targets=False))


@contextlib.contextmanager
def crowded(build: Path, folder: Path) -> Iterator[Scene]:
    with hosts(folder) as pair:
        launch = Launcher(build, pair)
        yield Scene(f"Open MPI, {CROWD} ranks on two cores",
                    [Contender(name, partial(launch.crowd, name, 300, list(COLLECTIVES)),
                               name != BRAID) for name in (BRAID, MPI_TCP, FABRIC_TCP)],
                    [Row(title, test, "µs") for test, title in COLLECTIVES.items()])


@contextlib.contextmanager
def switched(build: Path, folder: Path) -> Iterator[Scene]:
    sizes = {f"allreduce:{size}": title
             for size, title in ((8, "8 B"), (64 * KIB, "64 KiB"), (4 * MIB, "4 MiB"))}
    with hosts(folder) as pair, subprocess.Popen(
            list(map(str, pair.on(0, build / "bin/braid-switch", "--listen", "127.0.0.1:0"))),
            stdout=subprocess.PIPE, text=True) as switch:
        try:
            assert switch.stdout
            offload = [f"FI_BRAID_SWITCH={switch.stdout.readline().split()[-1]}",
                       f"LD_PRELOAD={build}/lib/libbraid-mpi.so"]
            crowd = partial(Launcher(build, pair).crowd, milliseconds=300, tests=list(sizes))
            yield Scene(f"Allreduce, {CROWD} ranks and the switch on two cores",
                        [Contender("braid-switch", partial(crowd, BRAID, settings=offload)),
                         Contender("Open MPI on Braid", partial(crowd, BRAID), True),
                         Contender(MPI_TCP, partial(crowd, MPI_TCP), True)],
                        [Row(title, test, "µs") for test, title in sizes.items()])
        finally:
            switch.terminate()
