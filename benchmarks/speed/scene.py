# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What is compared with what, and how its times are gathered."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
PATIENCE = 300  # seconds, for one run of one contender


class Failed(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    """Of one message or operation, in nanoseconds."""

    mean: float
    median: float
    tail: float


Run = Mapping[str, Timing]  # by test, such as ping:8


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[], Run]
    is_peer: bool = False  # the best of those is what Braid is held against


@dataclass(frozen=True)
class Row:
    title: str
    test: str
    unit: str  # one of tables.UNITS
    statistic: str = "mean"
    gain: float | None = None  # the target: the best peer's time, over Braid's
    against: str | None = None  # a contender to take for the peer


@dataclass
class Scene:
    title: str
    contenders: Sequence[Contender]  # Braid is the first
    rows: Sequence[Row]
    trials: dict[str, list[Run]] = field(default_factory=dict)  # by contender

    def play(self, trials: int) -> None:
        """Contenders take turns, so that whatever else the machine does falls on all alike."""
        for _ in range(trials):
            for contender in self.contenders:
                self.trials.setdefault(contender.name, []).append(contender.run())

    def times(self, name: str, test: str, statistic: str = "mean") -> list[float]:
        return [getattr(run[test], statistic) for run in self.trials[name] if test in run]


def read_run(output: str) -> Run:
    return {test: Timing(*map(float, times))
            for test, *times in map(str.split, output.splitlines()) if ":" in test}


def _end(process: "subprocess.Popen[str]") -> None:
    """mpirun and braid-cluster end what they started, if they are asked nicely."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)


def run_together(folder: Path, *commands: Sequence[object]) -> str:
    """Returns the first one's output."""
    with contextlib.ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(stack.enter_context(subprocess.Popen(
                list(map(str, command)), cwd=folder, stdin=subprocess.DEVNULL, text=True,
                stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True)))
            stack.callback(_end, processes[-1])
        outputs = []
        for command, process in zip(commands, processes):
            line = " ".join(map(str, command))
            try:
                output, errors = process.communicate(timeout=PATIENCE)
            except subprocess.TimeoutExpired:
                raise Failed(f"`{line}` did not end within {PATIENCE} s") from None
            if process.returncode:
                raise Failed(f"`{line}` failed:\n{errors}")
            outputs.append(output)
    return outputs[0]
