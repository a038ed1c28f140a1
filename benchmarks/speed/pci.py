# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The PCI device beside TCP and Soft-RoCE, between two guests."""

import contextlib
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .scenario import MIB, Stack, Row, Run, Scenario, read_run, run_together

ROOT = Path(__file__).resolve().parents[2]
CLUSTER = ROOT / "tools/braid-cluster"

PROVIDERS = {"Braid": "braid", "libfabric tcp": "tcp;ofi_rxm", "Soft-RoCE": "verbs;ofi_rxm"}
LATENCY, RATE, BANDWIDTH = "ping:8", "stream:8", f"stream:{MIB}"
ROWS = [Row("8 B latency, mean", LATENCY, "µs"),
        Row("8 B latency, median", LATENCY, "µs", "median"),
        Row("8 B rate", RATE, "k/s"), Row("1 MiB bandwidth", BANDWIDTH, "MB/s")]


class Guests:
    """Booting takes long, so one boot serves one run of every stack."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._runs: dict[str, Run] = {}

    def run(self, name: str) -> Run:
        if name not in self._runs:
            run_together(self._directory, [CLUSTER, "run", "-n", 2, "--", "./in-guests",
                                           f"1000 {LATENCY} {RATE} {BANDWIDTH}",
                                           *PROVIDERS.values()])
            self._runs = {each: read_run((self._directory / provider).read_text())
                          for each, provider in PROVIDERS.items()}
        return self._runs.pop(name)


def _build_in_guests(directory: Path, name: str) -> None:
    program = directory / "benchmarks/speed" / name
    run_together(directory, [CLUSTER, "exec", "--", "make", "-C", ROOT, f"O={directory}", program])
    shutil.copy(program, directory)


@contextlib.contextmanager
def under_mpi(build: Path, directory: Path) -> Iterator[Scenario]:
    def run(*options: str) -> Run:
        return read_run(run_together(directory, [
            CLUSTER, "run", "-n", 2, "--", "mpirun", "-np", 2, "--map-by", "node", *options,
            "./over_mpi", 1000, LATENCY, RATE, BANDWIDTH]))

    _build_in_guests(directory, "over_mpi")
    yield Scenario("Open MPI, between guests",
                   [Stack("Braid", run),
                    Stack("Open MPI TCP", partial(run, *"--mca pml ob1 --mca btl self,tcp".split()),
                          True)], ROWS)


@contextlib.contextmanager
def between_guests(build: Path, directory: Path) -> Iterator[Scenario]:
    _build_in_guests(directory, "over_fabric")
    shutil.copy(Path(__file__).with_name("in-guests"), directory)
    guests = Guests(directory)
    yield Scenario("libfabric, between guests",
                   [Stack(name, partial(guests.run, name), name != "Braid") for name in PROVIDERS],
                   ROWS)
