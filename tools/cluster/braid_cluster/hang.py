# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""When --timeout expires, shows what each rank is waiting for, and saves their backtraces."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from . import layout
from .messages import say
from .node import Node

_MAX_SUMMARY_LINES = 100  # for each node
_MAX_SIMILAR_LINES = 4  # consecutive lines of one kind, such as posted receives


def explain(nodes: Sequence[Node], logs: str) -> None:
    say("the time is up; asking each rank what it is waiting for")
    with ThreadPoolExecutor(len(nodes)) as pool:
        for node, lines in zip(nodes, pool.map(_save, nodes)):
            say("\n  ".join([f"{node.name}:", *lines]))
    say(f"all of that, and each rank's backtrace, is in {logs}/node*-pending.txt and "
        "node*-backtraces.txt")


def _truncate(lines: list[str], limit: int) -> list[str]:
    return lines[:limit] + [f"    ... and {len(lines) - limit} more lines"] * (len(lines) > limit)


def _summarise(pending: str) -> list[str]:
    groups = groupby(pending.splitlines(), lambda line: line.split()[:2])
    lines = [line for _, similar in groups for line in _truncate(list(similar), _MAX_SIMILAR_LINES)]
    return _truncate(lines, _MAX_SUMMARY_LINES)


def _save(node: Node) -> list[str]:
    """Saves a node's diagnostics in the log directory, and returns the lines to show."""
    lines: list[str] = []
    for subject in "pending", "backtraces":
        try:
            text = node.diagnose(subject)
        except (OSError, EOFError, ValueError) as error:
            return [*lines, f"the guest did not give its {subject}: {error}"]
        (layout.LOGS / f"{node.name}-{subject}.txt").write_text(text)
        if subject == "pending":
            lines = _summarise(text)
    return lines
