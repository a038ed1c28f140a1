# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A scenario runs the same tests on several network stacks, and collects their times."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
RUN_TIMEOUT = 300  # seconds, for one run of one stack


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    """The time of one message or operation, in nanoseconds."""

    mean: float
    median: float
    tail: float


Run = Mapping[str, Timing]  # by test, such as ping:8


@dataclass(frozen=True)
class Stack:
    name: str
    run: Callable[[], Run]
    is_baseline: bool = False  # Braid's speed-up is over the best baseline


@dataclass(frozen=True)
class Row:
    title: str
    test: str
    unit: str  # one of tables.UNITS
    statistic: str = "mean"
    baseline: str | None = None  # the one stack to compare with, in place of the best


@dataclass
class Scenario:
    title: str
    stacks: Sequence[Stack]  # Braid is the first
    rows: Sequence[Row]
    trials: dict[str, list[Run]] = field(default_factory=dict)  # by stack

    def measure(self, trials: int) -> None:
        """Stacks take turns, so that other load on the machine affects them all alike."""
        for _ in range(trials):
            for stack in self.stacks:
                self.trials.setdefault(stack.name, []).append(stack.run())

    def times(self, name: str, test: str, statistic: str = "mean") -> list[float]:
        return [getattr(run[test], statistic) for run in self.trials[name] if test in run]


def read_run(output: str) -> Run:
    return {test: Timing(*map(float, times))
            for test, *times in map(str.split, output.splitlines()) if ":" in test}


def _end(process: "subprocess.Popen[str]") -> None:
    """mpirun and braid-cluster end their own children on SIGTERM, but not on SIGKILL."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)


def run_together(directory: Path, *commands: Sequence[object]) -> str:
    """Runs the commands at the same time, and returns the first one's output."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(
                list(map(str, command)), cwd=directory, stdin=subprocess.DEVNULL, text=True,
                stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)))
            stack.callback(_end, processes[-1])
        outputs = []
        for command, process in zip(commands, processes):
            line = " ".join(map(str, command))
            try:
                output, errors = process.communicate(timeout=RUN_TIMEOUT)
            except subprocess.TimeoutExpired:
                raise Failed(f"`{line}` did not end within {RUN_TIMEOUT} s") from None
            if process.returncode:
                raise Failed(f"`{line}` failed:\n{errors}")
            outputs.append(output)
    return outputs[0]
