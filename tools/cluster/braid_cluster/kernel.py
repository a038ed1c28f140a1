# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Guest kernels. Each gets a copy of the root, made of hard links, with the kernel added."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import cache, debug_kernel, root, sandbox
from .layout import GUEST_FILES
from .messages import say

SUITES = {"6.1": "bookworm", "6.12": root.SUITE, "7": f"{root.SUITE}-backports"}
DEFAULT = "6.12"
DEBUG = "debug"
NAMES = (*SUITES, DEBUG)

_SCRIPT = GUEST_FILES / "add-kernel"


@dataclass(frozen=True)
class System:
    """A root with one kernel and its headers."""

    root: Path
    release: str
    toolchain: str  # equal for all systems that have the same user space


def obtain(series: str) -> System:
    """Returns the cached root that has this kernel series."""
    base = root.obtain()
    if series == DEBUG:
        built = debug_kernel.obtain(base)
        origin, add = [built.name], partial(cache.hard_link, [base, built])
    else:
        origin, add = [SUITES[series], _SCRIPT.read_text()], partial(_add, base, series)
    entry = cache.area("roots") / f"linux-{series}-{cache.digest(base.name, *origin)}"
    output = cache.obtain(entry, "adding a kernel", add, keep=2 * len(NAMES))
    (modules,) = (output / "usr/lib/modules").iterdir()
    return System(output, modules.name, base.name)


def _add(base: Path, series: str, output: Path) -> None:
    say(f"adding Linux {series} and its headers; this takes under a minute, once")
    cache.hard_link([base], output)
    mounts = [sandbox.writable(output, Path("/mnt")),
              sandbox.Mount(_SCRIPT, Path("/run/add-kernel"))]
    command = sandbox.online(base, mounts, ["sh", "/run/add-kernel", SUITES[series], "/mnt"])
    sandbox.run_quietly(command, output.parent / ".log",
                        f"cannot add Linux {series} from Debian's {SUITES[series]} "
                        "(it needs a Debian mirror, and 1 GB free)")
