# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Where things are, in the source tree and among the guests' files."""

from pathlib import Path

TOOL = Path(__file__).resolve().parents[1]
GUEST_FILES = TOOL / "guest"
CHECKOUT = TOOL.parents[1]

# Braid as guests see it: `make install-stack`'s tree, and braid.ko.
STACK = Path("/usr/lib/braid")

# The supervisor's sandbox. Guests mount SHARE, and guest/init knows its folders by name.
SHARE = Path("/run/share")
SHARED_ROOT = SHARE / "root"
SHARED_STACK = SHARE / "stack"
SHARED_SETTINGS = SHARE / "settings"
MOUNTS = Path("/run/mounts")  # 0, 1, ...: what --mount gave
WORK = Path("/run/work")
PYTHON = Path("/run/python")  # TOOL
BOOT = Path("/run/boot")
LOGS = Path("/run/logs")
PLAN = LOGS / "plan.json"  # not an argument, which would show --env to every user
SOCKETS = Path("/run/sockets")


def shell_socket(node: str) -> Path:
    """It is among the logs, since only their owner can reach that folder."""
    return LOGS / f"{node}.shell"
