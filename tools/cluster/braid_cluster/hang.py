# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a run that is out of time finds out before it ends."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from . import layout
from .messages import say
from .node import Node

_SUMMARY_LINES = 40  # of each node


def explain(nodes: Sequence[Node], logs: str) -> None:
    say("the time is up; asking each rank what it is waiting for")
    with ThreadPoolExecutor(len(nodes)) as pool:
        for node, pending in zip(nodes, pool.map(_save, nodes)):
            lines = pending.splitlines()
            shown = lines[:_SUMMARY_LINES] + ["..."] * (len(lines) > _SUMMARY_LINES)
            say("\n  ".join([f"{node.name}:", *shown]))
    say(f"all of that, and each rank's backtrace, is in {logs}/node*-pending.txt and "
        "node*-backtraces.txt")


def _save(node: Node) -> str:
    found = {}
    for subject in "pending", "backtraces":
        try:
            found[subject] = node.examine(subject)
        except (OSError, EOFError, ValueError) as error:
            return found.get("pending", f"the guest could not be asked: {error}")
        (layout.LOGS / f"{node.name}-{subject}.txt").write_text(found[subject])
    return found["pending"]
