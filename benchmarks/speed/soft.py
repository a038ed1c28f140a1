# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The soft NIC beside TCP, under Open MPI."""

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .hosts import Hosts, hosts, pinned
from .scenario import KIB, MIB, Stack, Row, Run, Scenario, read_run, run_together

BRAID, MPI_TCP, FABRIC_TCP, RXD, UDP = (
    "Braid", "Open MPI TCP", "libfabric tcp", "udp;ofi_rxd", "Bare UDP")
ENCRYPTED, TLS = "Braid, encrypted", "TLS 1.3 over TCP"
PROVIDERS = {BRAID: "braid", FABRIC_TCP: "tcp;ofi_rxm", RXD: RXD}

LATENCY, RATE, BANDWIDTH = "ping:8", "stream:8", f"stream:{MIB}"
BOTH_WAYS = f"exchange:{MIB}"
# Powers of two, and one byte past each length at which the protocol changes.
SWEEP = [f"ping:{size}" for size in sorted(
    [1 << power for power in range(25)] + [edge + 1 for edge in (8 << 10, 64 << 10)])]

OVERSUBSCRIBED_RANKS = 8
COLLECTIVES = {"allreduce:8": "Allreduce, 8 B", f"allreduce:{64 * KIB}": "Allreduce, 64 KiB",
               f"allreduce:{MIB}": "Allreduce, 1 MiB", f"alltoall:{KIB}": "Alltoall, 1 KiB",
               f"alltoall:{128 * KIB}": "Alltoall, 128 KiB"}


@dataclass(frozen=True)
class Launcher:
    build: Path
    hosts: Hosts

    def _program(self, name: str) -> Path:
        return self.build / "benchmarks/speed" / name

    def _environment(self, name: str) -> list[object]:
        interface = self.hosts.interface
        return ["env", f"FI_PROVIDER_PATH={self.build}/lib/libfabric",
                f"FI_PROVIDER={PROVIDERS.get(BRAID if name == ENCRYPTED else name, '')}",
                f"FI_BRAID_KEY_FILE={'key' if name == ENCRYPTED else 'none'}",
                f"FI_BRAID_DEVICE=soft:{interface}",
                "FI_BRAID_SHM=0", f"FI_TCP_IFACE={interface}", f"FI_UDP_IFACE={interface}"]

    def _mpirun(self, name: str, *applications: object) -> Run:
        if name == BRAID:
            command = self.hosts.mpirun(*applications, wrapper=[self.build / "bin/braid-run"])
        else:
            options = ("--mca pml ob1 --mca btl self,tcp" if name == MPI_TCP else
                       "--mca pml cm --mca mtl ofi --mca btl self "
                       f"--mca opal_common_ofi_provider_include {PROVIDERS[name]}")
            command = self.hosts.mpirun(*options.split(), *applications)
        return read_run(run_together(self.hosts.directory, command))

    def mpi(self, name: str, milliseconds: int, tests: Sequence[str],
            settings: Sequence[str] = ()) -> Run:
        program = self._program("collectives" if BOTH_WAYS in tests else "over_mpi")
        first, second = (["--host", self.hosts.addresses[rank], "-np", 1, *pinned(rank),
                          *self._environment(name), *settings, program, milliseconds, *tests]
                         for rank in range(2))
        # Open MPI takes two ranks on one named host as oversubscription, and would make them yield.
        return self._mpirun(name, "--mca", "mpi_yield_when_idle", 0, *first, ":", *second)

    def oversubscribed(self, name: str, milliseconds: int, tests: Sequence[str],
                       settings: Sequence[str] = ()) -> Run:
        two = f"{pinned(0)[-1]},{pinned(1)[-1]}"
        return self._mpirun(name, "--mca", "mpi_yield_when_idle", 1, "-np", OVERSUBSCRIBED_RANKS,
                            "taskset", "--cpu-list", two, *self._environment(name), *settings,
                            self._program("collectives"), milliseconds, *tests)

    def direct(self, name: str, milliseconds: int, tests: Sequence[str]) -> Run:
        """Runs on libfabric, TLS or bare UDP directly, with no MPI."""
        program = self._program({UDP: "over_udp", TLS: "over_tls"}.get(name, "over_fabric"))
        return read_run(run_together(self.hosts.directory, *(
            self.hosts.on(rank, *pinned(rank), *self._environment(name), f"SPEED_RANK={rank}",
                          f"SPEED_ADDRESS={self.hosts.addresses[rank]}", program, milliseconds,
                          *tests) for rank in range(2))))


HEADLINE_ROWS = [Row("8 B latency", LATENCY, "µs"), Row("8 B rate", RATE, "M/s"),
                 Row("1 MiB bandwidth", BANDWIDTH, "GB/s")]
BOTH_WAYS_ROW = Row("1 MiB both ways, each", BOTH_WAYS, "GB/s")


def _link_name(mtu: int | None) -> str:
    return f"veth with MTU {mtu:,}" if mtu else "loopback"


@contextlib.contextmanager
def clean(build: Path, directory: Path, mtu: int | None) -> Iterator[Scenario]:
    headline = [LATENCY, RATE, BANDWIDTH]
    with hosts(directory, mtu) as pair:
        launch = Launcher(build, pair)

        def swept(name: str) -> Run:
            return {**launch.mpi(name, 40, SWEEP), **launch.mpi(name, 200, headline),
                    **launch.mpi(name, 200, [BOTH_WAYS])}

        yield Scenario(
            f"Open MPI, {_link_name(mtu)}",
            [Stack(BRAID, partial(swept, BRAID)),
             *(Stack(name, partial(swept, name), True) for name in (MPI_TCP, FABRIC_TCP)),
             Stack(RXD, partial(launch.mpi, RXD, 200, headline)),
             Stack(UDP, partial(launch.direct, UDP, 200, [LATENCY, RATE]))],
            [*HEADLINE_ROWS, BOTH_WAYS_ROW,
             Row("8 B latency, beside bare UDP", LATENCY, "µs", baseline=UDP),
             Row("Worst ping-pong", "ping:*", "µs")])


@contextlib.contextmanager
def stock_rmem(build: Path, directory: Path, mtu: int | None) -> Iterator[Scenario]:
    with hosts(directory, mtu) as pair:
        launch = partial(Launcher(build, pair).mpi,
                         settings=[f"LD_PRELOAD={build}/benchmarks/speed/stock_rmem.so"])

        def run(name: str) -> Run:
            return {**launch(name, 200, [BANDWIDTH]), **launch(name, 200, [BOTH_WAYS])}

        yield Scenario(
            f"Open MPI, {_link_name(mtu)}, rmem_max 208 KiB",
            [Stack(name, partial(run, name), name != BRAID)
             for name in (BRAID, MPI_TCP, FABRIC_TCP)],
            [Row("1 MiB bandwidth", BANDWIDTH, "GB/s"), BOTH_WAYS_ROW])


@contextlib.contextmanager
def lossy(build: Path, directory: Path, mtu: int | None) -> Iterator[Scenario]:
    with hosts(directory, mtu, loss=0.01) as pair:
        launch = Launcher(build, pair)
        yield Scenario(
            f"Open MPI, {_link_name(mtu)}, 1% loss",
            [Stack(name, partial(launch.mpi, name, 2000, [LATENCY, BANDWIDTH]), name != BRAID)
             for name in (BRAID, MPI_TCP, FABRIC_TCP)],
            [Row("8 B latency, mean", LATENCY, "µs"),
             Row("8 B latency, 99.5th percentile", LATENCY, "µs", "tail"),
             Row("1 MiB bandwidth", BANDWIDTH, "GB/s")])


@contextlib.contextmanager
def without_mpi(build: Path, directory: Path) -> Iterator[Scenario]:
    with hosts(directory) as pair:
        launch = Launcher(build, pair)
        yield Scenario("libfabric, loopback",
                       [Stack(name, partial(launch.direct, name, 200, [LATENCY, RATE, BANDWIDTH]),
                              name == FABRIC_TCP) for name in PROVIDERS],
                       HEADLINE_ROWS)


@contextlib.contextmanager
def encrypted(build: Path, directory: Path, mtu: int | None) -> Iterator[Scenario]:
    run_together(directory, [build / "bin/braidctl", "keygen", "key"])
    with hosts(directory, mtu) as pair:
        run = partial(Launcher(build, pair).direct, milliseconds=300,
                      tests=[LATENCY, RATE, BANDWIDTH])
        yield Scenario(f"Encryption, {_link_name(mtu)}",
                       [Stack(name, partial(run, name), name == BRAID)
                        for name in (ENCRYPTED, BRAID, TLS)],
                       [*HEADLINE_ROWS,
                        Row("1 MiB bandwidth, beside TLS", BANDWIDTH, "GB/s", baseline=TLS)])


@contextlib.contextmanager
def oversubscribed(build: Path, directory: Path) -> Iterator[Scenario]:
    with hosts(directory) as pair:
        launch = Launcher(build, pair)
        yield Scenario(f"Open MPI, {OVERSUBSCRIBED_RANKS} ranks on two cores",
                       [Stack(name, partial(launch.oversubscribed, name, 300, list(COLLECTIVES)),
                              name != BRAID) for name in (BRAID, MPI_TCP, FABRIC_TCP)],
                       [Row(title, test, "µs") for test, title in COLLECTIVES.items()])


@contextlib.contextmanager
def switched(build: Path, directory: Path) -> Iterator[Scenario]:
    sizes = {f"allreduce:{size}": title
             for size, title in ((8, "8 B"), (64 * KIB, "64 KiB"), (4 * MIB, "4 MiB"))}
    with hosts(directory) as pair, subprocess.Popen(
            list(map(str, pair.on(0, build / "bin/braid-switch", "--listen", "127.0.0.1:0",
                                  "--key-file", "none"))),
            stdout=subprocess.PIPE, text=True) as switch:
        try:
            assert switch.stdout
            offload = [f"FI_BRAID_SWITCH={switch.stdout.readline().split()[-1]}",
                       f"LD_PRELOAD={build}/lib/libbraid-mpi.so"]
            run = partial(Launcher(build, pair).oversubscribed, milliseconds=300, tests=list(sizes))
            yield Scenario(f"Allreduce, {OVERSUBSCRIBED_RANKS} ranks and the switch on two cores",
                           [Stack("braid-switch", partial(run, BRAID, settings=offload)),
                            Stack("Open MPI on Braid", partial(run, BRAID), True),
                            Stack(MPI_TCP, partial(run, MPI_TCP), True)],
                           [Row(title, test, "µs") for test, title in sizes.items()])
        finally:
            switch.terminate()
