# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A node's log files, and failures that quote them."""

from dataclasses import dataclass
from pathlib import Path

from .layout import LOGS
from .messages import Failure, tail


@dataclass(frozen=True)
class Log:
    node: str
    subject: str
    directory: str  # the host's path, for messages

    @property
    def path(self) -> Path:
        return LOGS / f"{self.node}-{self.subject}.log"

    def failure(self, problem: str) -> Failure:
        """Returns an error that states the problem and quotes the end of this log."""
        last_lines = tail(self.path)
        evidence = f"; {self.directory}/{self.path.name} ends:\n{last_lines}" if last_lines else ""
        return Failure(f"{self.node}: {problem}{evidence}")

    def process_failure(self, program: str, status: int) -> Failure:
        return self.failure(f"{program} was killed by signal {-status}" if status < 0 else
                            f"{program} exited with status {status}")
