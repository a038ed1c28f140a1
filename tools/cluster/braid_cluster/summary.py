# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a run did: its last line, the check for traffic, and summary.json."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .messages import say

NAME = "summary.json"
FORMAT_KEY = "braid_cluster_summary"

_PACKET_FAULTS = ("dropped", "duplicated", "corrupted", "reordered", "delayed")


def add_up(readings: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for reading in readings:
        total.update(reading)
    return dict(total)


@dataclass
class Attempt:
    """One execution of the command."""

    faults: str | None
    status: int | None = None
    seconds: float = 0


@dataclass
class Crash:
    node: str
    description: str  # the process, its signal and its backtrace
    core: str  # relative to the log directory


@dataclass
class Summary:
    command: list[str]
    status: int | None = None  # None if a signal ended the run
    errors: list[str] = field(default_factory=list)
    kernel: str | None = None
    mpi: str | None = None
    accelerator: str | None = None
    runs: list[Attempt] = field(default_factory=list)
    reproduce: str | None = None
    counters: dict[str, dict[str, int]] = field(default_factory=dict)  # of each node's NICs
    fault_commands: int = 0
    library_loaded: str | None = None
    crashes: list[Crash] = field(default_factory=list)

    def report_error(self, text: str) -> None:
        say(text)
        self.errors.append(text)

    def totals(self) -> dict[str, int]:
        total = Counter(add_up(self.counters.values()))
        faults = sum(total[f"faults_{name}"] for name in _PACKET_FAULTS) + self.fault_commands
        return {"bytes": total["bytes_sent"], "packets": total["packets_sent"],
                "packets_resent": total["packets_resent"], "faults_injected": faults}

    def check_traffic(self, required: bool) -> bool:
        """Warns if the job may have bypassed the NICs. Returns whether that fails the run."""
        is_suspect = self.library_loaded and len(self.counters) > 1
        if self.totals()["bytes"] or not (required or is_suspect):
            return False
        cause = f", though {self.library_loaded} was loaded" if self.library_loaded else ""
        text = (f"NO NIC CARRIED ANY DATA{cause}. Did all ranks run on one node, or did the MPI "
                "use another network? ")
        if required:
            self.report_error(f"{text}That fails the run, because of --require-traffic.")
        else:
            say(f"WARNING: {text}This run has not tested Braid; --require-traffic makes it fail.")
        return required

    def say_totals(self) -> None:
        say("{bytes:,} bytes through the NICs, {packets_resent:,} packets resent, "
            "{faults_injected:,} faults injected".format(**self.totals()))

    def write(self, logs: Path) -> None:
        fields = {FORMAT_KEY: 1, **asdict(self), "traffic": self.totals()}
        (logs / NAME).write_text(json.dumps(fields, indent=2) + "\n")
