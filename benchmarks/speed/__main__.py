# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Times Braid and other stacks in turn, and prints medians, ranges and Braid's speed-up."""

import argparse
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from ..options import positive
from . import libraries, local, pci, plot, soft, tables, verbs
from .scenario import Failed, Scenario

SCENARIOS: dict[str, Callable[[Path, Path], AbstractContextManager[Scenario]]] = {
    "local-libfabric": local.without_mpi,
    "local-openmpi": partial(local.two_ranks, mpi_name=local.OPEN_MPI),
    "local-mpich": partial(local.two_ranks, mpi_name=local.MPICH),
    "local-8-openmpi": partial(local.eight_ranks, mpi_name=local.OPEN_MPI),
    "local-8-mpich": partial(local.eight_ranks, mpi_name=local.MPICH),
    "loopback": partial(soft.clean, mtu=None),
    "veth-1500": partial(soft.clean, mtu=1500),
    "veth-9000": partial(soft.clean, mtu=9000),
    "rmem-loopback": partial(soft.stock_rmem, mtu=None),
    "rmem-1500": partial(soft.stock_rmem, mtu=1500),
    "rmem-9000": partial(soft.stock_rmem, mtu=9000),
    "loss-loopback": partial(soft.lossy, mtu=None),
    "loss-1500": partial(soft.lossy, mtu=1500),
    "loss-9000": partial(soft.lossy, mtu=9000),
    "libfabric": soft.without_mpi,
    "one-sided": partial(libraries.one_sided, shares_memory=False),
    "local-one-sided": partial(libraries.one_sided, shares_memory=True),
    "overlap": libraries.overlap,
    "threads": partial(libraries.threads, shares_memory=False),
    "local-threads": partial(libraries.threads, shares_memory=True),
    "encrypted-loopback": partial(soft.encrypted, mtu=None),
    "encrypted-1500": partial(soft.encrypted, mtu=1500),
    "encrypted-9000": partial(soft.encrypted, mtu=9000),
    "oversubscribed": soft.oversubscribed,
    "switch": soft.switched,
    "pci": pci.between_guests,
    "pci-mpi": pci.under_mpi,
    "verbs": verbs.beside_libfabric,
    "pci-verbs": verbs.between_guests,
}


def describe_machine() -> str:
    """rmem_max caps the soft NIC's receive buffer, and so what its peers may have in flight."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (f"CPU: {model[1] if model else platform.machine()}. Linux {platform.release()}. "
            f"net.core.rmem_max: {Path('/proc/sys/net/core/rmem_max').read_text().strip()}.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.speed", description=__doc__)
    parser.add_argument("build", type=Path, help="the build directory, after `make speed-programs`")
    parser.add_argument("--only", action="append", choices=SCENARIOS, metavar="SCENARIO",
                        type=lambda name: name.strip().lower(),
                        help=f"one of {', '.join(SCENARIOS)}; may be repeated")
    parser.add_argument("--trials", type=positive, default=5, help="how many to run (5)")
    options = parser.parse_args()
    build = options.build.resolve()
    if not (build / "benchmarks/speed/over_mpi").exists():
        parser.error(f"{build} has no benchmarks (`make speed-programs` builds them)")

    measured = []
    for name in options.only or SCENARIOS:
        try:
            with tempfile.TemporaryDirectory() as directory, \
                    SCENARIOS[name](build, Path(directory)) as scenario:
                scenario.measure(options.trials)
        except (Failed, RuntimeError) as error:
            sys.exit(f"speed: {name}: {error}")
        measured.append(scenario)
        print(tables.table(scenario), flush=True)
    print("Speed-up is the best baseline's time over Braid's. Figures are medians, with the range.")
    print(describe_machine())
    if picture := plot.draw(measured):
        (build / "speed.svg").write_text(picture)
        print(f"Latency and bandwidth by size: {build / 'speed.svg'}")


if __name__ == "__main__":
    main()
