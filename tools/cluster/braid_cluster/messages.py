# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-cluster's own messages, which go to standard error, and its exit statuses."""

import difflib
import sys
from collections.abc import Iterable
from pathlib import Path

# The statuses of timeout(1), which commands seldom use for anything else.
STATUS_TIMEOUT = 124
STATUS_FAILURE = 125
STATUS_USAGE = 2


class Failure(Exception):
    """An error for the user. Its text says what failed and why, with a hint on how to fix it."""

    def __init__(self, text: str, status: int = STATUS_FAILURE) -> None:
        super().__init__(text)
        self.status = status


def say(text: str) -> None:
    print(f"braid-cluster: {text}", file=sys.stderr, flush=True)


def tail(log: Path, lines: int = 20) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a question about the known word that was probably meant, or an empty text."""
    start = word[:1]
    close = difflib.get_close_matches(word, [each for each in known if each.startswith(start)], 1)
    return f"did you mean {close[0]}?" if close else ""
