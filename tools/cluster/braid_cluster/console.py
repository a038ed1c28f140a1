# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Scans a guest's console log for kernel warnings, crashes and out-of-memory reports."""

import re
from pathlib import Path

_KERNEL_BUG = re.compile(
    r"\[ *\d+\.\d+\] +(-+\[ cut here|WARNING: |BUG: |kernel BUG |Oops|Kernel panic|UBSAN: "
    r"|general protection fault|INFO: task .* blocked|irq \d+: nobody cared|Call Trace:)")

_TRACE = "Call Trace:"

# The kernel prints a call trace after each of these, though none is a bug.
_OOM_REPORT = re.compile(r" invoked oom-killer: |: page allocation failure: order:0,"
                         r"|Kernel panic - not syncing: System is deadlocked on memory")
# This does not match "Memory cgroup out of memory": a cgroup's limit is the user's own choice.
_OOM_KILL = re.compile(r"\] Out of memory: Killed process \d+ \((.*?)\) total-vm")
_OUT_OF_PAGES = re.compile(r": page allocation failure: order:0,|System is deadlocked on memory")

_LINES_BEFORE = 3
_LINES_AFTER = 30


def complaint(log: Path) -> str | None:
    """Returns the lines around the first warning, oops or panic, if there is one."""
    lines = log.read_text(errors="replace").splitlines()
    expect_trace = False
    for number, line in enumerate(lines):
        if _OOM_REPORT.search(line):
            expect_trace = True
        elif expect_trace and _TRACE in line:
            expect_trace = False
        elif _KERNEL_BUG.search(line):
            return "\n".join(lines[max(0, number - _LINES_BEFORE):number + _LINES_AFTER])
    return None


def out_of_memory(log: Path) -> str | None:
    """Returns the consequence, in words, if the whole guest ran out of memory."""
    text = log.read_text(errors="replace")
    if victims := _OOM_KILL.findall(text):
        return f"its kernel killed {', '.join(dict.fromkeys(victims))}"
    return "its kernel could not allocate a page" if _OUT_OF_PAGES.search(text) else None
