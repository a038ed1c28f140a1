# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What SHMEM, PGAS and RPC libraries do: one-sided operations, overlap, and threads."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .hosts import Hosts, hosts, pinned
from .scenario import MIB, Row, Run, Scenario, Stack, Timing, read_run, run_together
from .soft import BRAID, FABRIC_TCP, PROVIDERS, RATE

ONE_SIDED_ROWS = [Row("8 B put", "put:8", "µs"), Row("8 B get", "get:8", "µs"),
                  Row("8 B fetch-add", "fetch-add:8", "µs"), Row("8 B put rate", "puts:8", "M/s"),
                  Row("64 B RPC round trip", "rpc:64", "µs")]
OVERLAP_ROWS = [Row("The transfer alone", f"bulk:{16 * MIB}", "µs", "median"),
                Row("Left after 50 ms of computing", f"overlapped:{16 * MIB}", "µs", "median")]


def _command(build: Path, name: str, shares_memory: bool, program: str) -> list[object]:
    return ["env", f"FI_PROVIDER_PATH={build}/lib/libfabric", f"FI_PROVIDER={PROVIDERS[name]}",
            "FI_BRAID_KEY_FILE=none", "FI_BRAID_DEVICE=soft:lo", "FI_TCP_IFACE=lo",
            f"FI_BRAID_SHM={int(shares_memory)}", build / "benchmarks/speed" / program]


def _run_pair(pair: Hosts, command: Sequence[object], progress: str, rows: Sequence[Row]) -> Run:
    return read_run(run_together(pair.directory, *(
        pair.on(rank, *pinned(rank), "env", f"SPEED_RANK={rank}", *command, 300, progress,
                *(row.test for row in rows)) for rank in range(2))))


def _path_name(shares_memory: bool) -> str:
    return "one host" if shares_memory else "loopback"


@contextlib.contextmanager
def one_sided(build: Path, directory: Path, shares_memory: bool) -> Iterator[Scenario]:
    with hosts(directory) as pair:
        yield Scenario(
            f"One-sided and RPC, {_path_name(shares_memory)}",
            [Stack(name, partial(_run_pair, pair, _command(build, name, shares_memory, "one_sided"),
                                 "manual", ONE_SIDED_ROWS), name != BRAID)
             for name in (BRAID, FABRIC_TCP)], ONE_SIDED_ROWS)


@contextlib.contextmanager
def overlap(build: Path, directory: Path) -> Iterator[Scenario]:
    with hosts(directory) as pair:
        run = partial(_run_pair, pair, _command(build, BRAID, False, "one_sided"),
                      rows=OVERLAP_ROWS)
        yield Scenario("A 16 MiB receive, loopback",
                       [Stack("FI_PROGRESS_AUTO", partial(run, "auto")),
                        Stack("FI_PROGRESS_MANUAL", partial(run, "manual"), True)], OVERLAP_ROWS)


@contextlib.contextmanager
def threads(build: Path, directory: Path, shares_memory: bool) -> Iterator[Scenario]:
    with hosts(directory) as pair:
        command = _command(build, BRAID, shares_memory, "threads")

        def run(count: int) -> Run:
            return read_run(run_together(directory, pair.on(0, *command, 500, count)))

        def run_apart() -> Run:
            """Processes share nothing, so they show what the cores allow."""
            output = run_together(directory, pair.on(0, "sh", "-c", '"$@" & "$@" && wait $!', "sh",
                                                     *command, 500, 1))
            time = 1 / sum(1 / read_run(line)[RATE].mean for line in output.splitlines())
            return {RATE: Timing(time, time, time)}

        yield Scenario(f"Threads in one domain, {_path_name(shares_memory)}",
                       [Stack("Two threads", partial(run, 2)),
                        Stack("One thread", partial(run, 1), True),
                        Stack("Two processes", run_apart)],
                       [Row("8 B rate", RATE, "M/s"),
                        Row("8 B rate, beside processes", RATE, "M/s", baseline="Two processes")])
