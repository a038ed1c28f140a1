# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The fault specifications of --repeat, and the command that uses one of them again."""

import re
import shlex
from collections.abc import Sequence

from .values import is_none

# With the same --logs, the next run would replace the evidence of the failure.
_REPLACED_OPTIONS = ("--repeat", "--faults", "--logs")


def specifications(faults: str | None, repeat: int | None) -> list[str | None]:
    """Gives the faults of each execution. The seeds count up from the one given, or from 1."""
    if repeat is None or not faults or is_none(faults):
        return [faults] * (repeat or 1)
    first, others = 1, []
    for item in filter(None, map(str.strip, re.split("[,;]", faults))):
        if seed := re.fullmatch(r"seed\s*=\s*(0x[\da-f]+|\d+)", item.lower()):
            first = int(seed[1], 16 if "x" in seed[1] else 10)
        else:
            others.append(item)
    return [",".join([*others, f"seed={(first + index) % 2**64}"]) for index in range(repeat)]


def command_for(faults: str | None, invocation: Sequence[str], command: Sequence[str]) -> str:
    """invocation is the part of braid-cluster's command line that precedes the command."""
    kept, words = [], iter(invocation)
    for word in words:
        name, equals, _ = word.partition("=")
        # argparse takes any unambiguous start of an option's name.
        if len(name) > 2 and any(option.startswith(name) for option in _REPLACED_OPTIONS):
            if not equals:
                next(words)
        elif word != "--":
            kept.append(word)
    return shlex.join([*kept, *([] if faults is None else ["--faults", faults]), "--", *command])
