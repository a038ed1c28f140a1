# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Finding a kernel's complaints in its console log."""

import re
from pathlib import Path

_COMPLAINT = re.compile(
    r"\[ *\d+\.\d+\] +(-+\[ cut here|WARNING: |BUG: |kernel BUG |Oops|Kernel panic|UBSAN: "
    r"|general protection fault|INFO: task .* blocked|irq \d+: nobody cared|Call Trace:)")

_LINES_BEFORE = 3
_LINES_AFTER = 30


def complaint(log: Path) -> str | None:
    """The start of the first warning, oops or panic, if there is one."""
    lines = log.read_text(errors="replace").splitlines()
    for number, line in enumerate(lines):
        if _COMPLAINT.search(line):
            return "\n".join(lines[max(0, number - _LINES_BEFORE):number + _LINES_AFTER])
    return None
