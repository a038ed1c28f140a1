# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Guest kernels. Each gets a copy of the root, made of hard links, with the kernel added."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import cache, root, sandbox
from .layout import GUEST_FILES
from .messages import say

SUITES = {"6.1": "bookworm", "6.12": root.SUITE, "7": f"{root.SUITE}-backports"}
DEFAULT = "6.12"

_SCRIPT = GUEST_FILES / "add-kernel"


@dataclass(frozen=True)
class System:
    """A root with one kernel and its headers."""

    root: Path
    release: str
    toolchain: str  # the same for systems whose user space is the same


def obtain(series: str) -> System:
    base = root.obtain()
    name = f"linux-{series}-{cache.digest(base.name, SUITES[series], _SCRIPT.read_text())}"
    folder = cache.obtain(cache.area("roots") / name, "adding a kernel",
                          lambda partial: _add(base, series, partial), keep=2 * len(SUITES))
    (modules,) = (folder / "usr/lib/modules").iterdir()
    return System(folder, modules.name, base.name)


def _add(base: Path, series: str, folder: Path) -> None:
    say(f"adding Linux {series} and its headers; this takes under a minute, once")
    subprocess.run(["cp", "--archive", "--link", f"{base}/.", folder], check=True)
    mounts = [sandbox.writable(folder, Path("/mnt")),
              sandbox.Mount(_SCRIPT, Path("/run/add-kernel"))]
    command = sandbox.online(base, mounts, ["sh", "/run/add-kernel", SUITES[series], "/mnt"])
    sandbox.run_quietly(command, folder.parent / ".log",
                        f"cannot add Linux {series} from Debian's {SUITES[series]} "
                        "(it needs a Debian mirror, and 1 GB free)")
