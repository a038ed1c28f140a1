# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""On the PCI device the data path bypasses the kernel, as strace shows."""

import re

from harness.programs import run_case

FEW, MANY = 100, 1000  # round trips in the two measured series of ping_pong.c


def calls_in_marked_runs(machines):
    """Yields each rank's system calls, of all its threads, in the short and the long series."""
    results = run_case(("ping_pong", "marked_runs"), *machines, prefix=["strace", "--follow-forks"],
                       env={"LSAN_OPTIONS": "detect_leaks=0"})  # LeakSanitizer needs ptrace
    for result in results:
        _, few, many, _ = re.split(r"^.*getppid\(.*\n", result.stderr, flags=re.MULTILINE)
        yield few.splitlines(), many.splitlines()


def test_ping_pong_on_pci_makes_no_system_call_per_message(cluster):
    for few, many in calls_in_marked_runs(cluster):
        assert len(many) <= len(few) < FEW / 10, "\n".join(many[:20])
    for node in cluster:
        traffic = node.traffic()
        assert min(traffic["sends"], traffic["packets_received"]) >= FEW + MANY


def test_negative_control_sees_the_soft_nics_system_calls(hosts):
    for _, many in calls_in_marked_runs(hosts):
        assert len(many) >= MANY
