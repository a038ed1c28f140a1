# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Starts NCCL jobs for the tests.

Run as a program with a plugin's path (`make bench-nccl`), it compares the allreduce bandwidth of
Braid with that of NCCL's own sockets.
"""

import json
import re
import socket
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness.machine import Host

_COMMON = {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
_TRIALS = 3


class Rank(NamedTuple):
    results: dict
    log: str


def braid_settings(plugin):
    return {**_COMMON, "NCCL_NET_PLUGIN": str(plugin), "NCCL_NET": "Libfabric"}


def sockets_settings():
    return {**_COMMON, "NCCL_NET_PLUGIN": "none", "NCCL_NET": "Socket"}


def run_torch(machines, settings, *parts):
    """Runs torch_job.py with one rank on each machine."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    ranks = [machine.start(sys.executable, Path(__file__).with_name("torch_job.py"), *parts,
                           timeout=500,
                           env={**settings, "RANK": str(rank), "WORLD_SIZE": str(len(machines)),
                                "MASTER_PORT": str(port), "NCCL_HOSTID": f"node{rank}"})
             for rank, machine in enumerate(machines)]
    try:
        logs = [rank.wait().check().stdout for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [Rank(json.loads(re.search("results: (.*)", log)[1]), log) for log in logs]


def compare(plugin):
    networks = {"Braid": braid_settings(plugin), "sockets": sockets_settings()}
    trials = {name: [] for name in networks}
    with tempfile.TemporaryDirectory() as directory:
        machines = [Host(f"host{rank}", Path(directory), None) for rank in range(2)]
        for name, settings in [*networks.items()] * _TRIALS:
            trials[name].append(run_torch(machines, settings, "bandwidth")[0].results["bandwidth"])
    for size in trials["Braid"][0]:
        ours, theirs = ([trial[size] for trial in trials[name]] for name in networks)
        print(f"Allreduce of {size} MiB, GB/s:",
              *(f"{name} {statistics.median(rates):.2f} ({min(rates):.2f} to {max(rates):.2f}),"
                for name, rates in zip(networks, (ours, theirs))),
              f"ratio {statistics.median(ours) / statistics.median(theirs):.2f}")


if __name__ == "__main__":
    compare(Path(sys.argv[1]).absolute())
