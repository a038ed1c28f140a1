# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Starts PyTorch jobs whose ranks share one GPU, on loopback, as if each were a node."""

import contextlib
import json
import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from harness import build
from harness.machine import printed_counters
from harness.ports import free_port, free_udp_port
from harness.process import Process

# The Makefile has built Braid here.
BUILD = build.OUTPUT.parent
JOB = Path(__file__).with_name("torch_job.py")
TRAINING = ("ddp", "fsdp")

COMMON = {"NCCL_DEBUG": "INFO", "NCCL_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1",
          "FI_BRAID_DEVICE": "soft:lo", "FI_BRAID_SHM": "0", "FI_BRAID_STATS": "1"}

# A network is what precedes the job's command.
SOCKETS = ["env", "NCCL_NET_PLUGIN=none", "NCCL_NET=Socket"]
TUNED_SOCKETS = [*SOCKETS, "NCCL_SOCKET_NTHREADS=4", "NCCL_NSOCKS_PERTHREAD=2"]


def braid(*options):
    return [BUILD / "bin/braid-run", *options, "--"]


def libfabric(plugin):
    return ["env", "FI_PROVIDER=braid", f"FI_PROVIDER_PATH={BUILD}/lib/libfabric",
            f"NCCL_NET_PLUGIN={plugin}", "NCCL_NET=Libfabric"]


class Rank(NamedTuple):
    results: dict
    log: str
    traffic: Counter


@contextlib.contextmanager
def started(argv, env=None, timeout=120):
    with tempfile.TemporaryDirectory() as directory:
        process = Process([str(word) for word in argv], {**os.environ, **COMMON, **(env or {})},
                          directory, f"{directory}/log", timeout)
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def switch():
    """Gives the address and the process of a new braid-switch."""
    address = f"127.0.0.1:{free_udp_port()}"
    with started([BUILD / "bin/braid-switch", "--listen", address]) as process:
        yield address, process


@contextlib.contextmanager
def start_torch(network, count, *workloads, env=None):
    port = free_port()
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(started(
            [*network, sys.executable, JOB, *workloads],
            {**(env or {}), "RANK": str(rank), "WORLD_SIZE": str(count), "MASTER_PORT": str(port)}))
            for rank in range(count)]


def run_torch(network, count, *workloads, env=None):
    with start_torch(network, count, *workloads, env=env) as ranks:
        results = [rank.wait().check() for rank in ranks]
    return [Rank(json.loads(re.search("results: (.*)", result.stdout)[1]), result.stdout,
                 printed_counters(result.stderr)) for result in results]
