# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What a run that is out of time finds out before it ends."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from . import layout
from .messages import say
from .node import Node

_SUMMARY_LINES = 100  # of each node
_ALIKE = 4  # lines in a row, such as an endpoint's posted receives


def explain(nodes: Sequence[Node], logs: str) -> None:
    say("the time is up; asking each rank what it is waiting for")
    with ThreadPoolExecutor(len(nodes)) as pool:
        for node, lines in zip(nodes, pool.map(_save, nodes)):
            say("\n  ".join([f"{node.name}:", *lines]))
    say(f"all of that, and each rank's backtrace, is in {logs}/node*-pending.txt and "
        "node*-backtraces.txt")


def _first(lines: list[str], most: int) -> list[str]:
    return lines[:most] + [f"    ... and {len(lines) - most} more lines"] * (len(lines) > most)


def _summarise(pending: str) -> list[str]:
    runs = groupby(pending.splitlines(), lambda line: line.split()[:2])
    return _first([line for _, run in runs for line in _first(list(run), _ALIKE)], _SUMMARY_LINES)


def _save(node: Node) -> list[str]:
    """Returns the summary."""
    lines: list[str] = []
    for subject in "pending", "backtraces":
        try:
            found = node.examine(subject)
        except (OSError, EOFError, ValueError) as error:
            return [*lines, f"the guest did not give its {subject}: {error}"]
        (layout.LOGS / f"{node.name}-{subject}.txt").write_text(found)
        if subject == "pending":
            lines = _summarise(found)
    return lines
