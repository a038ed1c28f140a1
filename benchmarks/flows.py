# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Starts and measures bulk flows between network namespaces, for multipath and bottleneck."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from tests.harness.namespaces import INTERFACE, Namespace, why_unavailable

BRAID = {"FI_PROVIDER": "braid", "FI_BRAID_DEVICE": f"soft:{INTERFACE}"}
MESSAGE_SIZE = 128 << 10  # FLOW_SIZE in tests/network/flows.c

# In seconds.
TIMEOUT = 20
POLL = 0.01

# When each message was received, by time.monotonic(), and its size.
Arrivals = list[tuple[float, int]]


def fail(reason: str) -> NoReturn:
    sys.exit(f"{Path(sys.argv[0]).name}: {reason}")


def check_set_up(parser: argparse.ArgumentParser, build: Path, *more_files: str) -> None:
    """Exits unless the build has what a flow needs, and this machine can make the networks."""
    for name in "tests/programs/flows", "lib/libfabric/libbraid-fi.so", *more_files:
        if not (build / name).exists():
            parser.error(f"{build / name} is missing (`make network-programs` builds it)")
    if reason := why_unavailable():
        fail(reason)


class Flow:
    """A running receiver and sender."""

    def __init__(self, directory: Path, ranks: list[subprocess.Popen[bytes]]) -> None:
        self._directory = directory
        self._ranks = ranks

    def arrivals(self) -> Arrivals:
        whole_lines = (self._directory / "arrivals").read_text().split("\n")[:-1]
        return [(int(when) / 1e9, int(size)) for when, size in map(str.split, whole_lines)]

    def check_running(self) -> None:
        if any(rank.poll() is not None for rank in self._ranks):
            fail("the flow failed")

    def await_start(self) -> None:
        deadline = time.monotonic() + TIMEOUT
        while not self.arrivals():
            self.check_running()
            if time.monotonic() > deadline:
                fail("the flow did not start")
            time.sleep(POLL)

    def finish(self) -> None:
        """Lets a libfabric flow deliver what is outstanding, and end."""
        (self._directory / "stop").touch()
        if any(rank.wait(TIMEOUT) for rank in self._ranks):
            fail("the flow failed")


@contextlib.contextmanager
def running_flow(hosts: Sequence[Namespace], command: Callable[[int, Path], Sequence[str | Path]],
                 settings: dict[str, str]) -> Iterator[Flow]:
    """Runs command(rank, directory) on each host, of which the first receives."""
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (directory / "arrivals").touch()
        ranks = [stack.enter_context(child(host.prefix, command(rank, directory), directory,
                                           settings)) for rank, host in enumerate(hosts)]
        # Both ranks stop before either is killed, so that neither complains of the other's death.
        for rank in ranks:
            stack.callback(rank.send_signal, signal.SIGSTOP)
        yield Flow(directory, ranks)


@contextlib.contextmanager
def child(prefix: Sequence[str], argv: Sequence[str | Path], directory: Path | None = None,
          settings: dict[str, str] | None = None) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a command that does not outlive the context, even if this process is killed."""
    with subprocess.Popen([*prefix, "setpriv", "--pdeathsig=KILL", *argv], cwd=directory,
                          env={**os.environ, **(settings or {})}) as process:
        try:
            yield process
        finally:
            process.kill()


def fabric_flow(hosts: Sequence[Namespace], build: Path,
                settings: dict[str, str]) -> contextlib.AbstractContextManager[Flow]:
    """Runs tests/network/flows.c. The settings choose the provider."""
    return running_flow(
        hosts, lambda rank, directory: [build / "tests/programs/flows",
                                        "flow_arrives_whole_and_in_order", str(rank), directory],
        {"FI_PROVIDER_PATH": str(build / "lib/libfabric"), **settings})


def mbits(arrivals: Arrivals, start: float, length: float) -> float:
    return sum(size for when, size in arrivals if start <= when < start + length) * 8e-6 / length


def longest_pause(arrivals: Arrivals, start: float, length: float) -> float:
    end = start + length
    times = [start, *(when for when, _ in arrivals if start < when < end), end]
    return max(later - earlier for earlier, later in zip(times, times[1:]))
