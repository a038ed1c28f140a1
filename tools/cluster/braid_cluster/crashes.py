# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Shows the backtraces that the guests' save-core script has left beside its cores."""

import os
import re

from . import layout
from .messages import say
from .summary import Crash

_MAX_BYTES = 16384


def report_new(known: list[Crash], logs: str) -> None:
    for path in sorted(layout.CORES.glob("node*.txt")):
        core = f"{layout.CORES.name}/{path.stem}.core"
        if any(crash.core == core for crash in known):
            continue
        # A guest wrote this directory, so a link in it must not lead to the sandbox's files.
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            text = file.read(_MAX_BYTES).decode(errors="replace").strip()
        crash = Crash(path.name.partition("-")[0], re.sub(r"[\0-\t\v-\x1f\x7f]", " ", text), core)
        known.append(crash)
        where = (f"its core is {logs}/{core}" if path.with_suffix(".core").exists() else
                 "its core has made room for newer ones")
        say(f"{crash.node}: {crash.description}\n{where}".replace("\n", "\n  "))
