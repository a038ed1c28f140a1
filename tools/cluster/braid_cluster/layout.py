# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fixed paths: in the source tree, in the guests, and in the supervisor's sandbox."""

from pathlib import Path

TOOL = Path(__file__).resolve().parents[1]
GUEST_FILES = TOOL / "guest"
CHECKOUT = TOOL.parents[1]

# Braid as guests see it: `make install-stack`'s tree, braid.ko, and the output of
# `braid-run --print` in a file of this name.
STACK = Path("/usr/lib/braid")
BRAID_RUN_OUTPUT = "environment"

# The rest are in the supervisor's sandbox. Guests mount SHARE, and guest/init depends on the names
# of its subdirectories.
SHARE = Path("/run/share")
SHARED_ROOT = SHARE / "root"
SHARED_STACK = SHARE / "stack"
SHARED_SETTINGS = SHARE / "settings"
MOUNTS = Path("/run/mounts")  # holds 0, 1, ..., one for each --mount
CORES = MOUNTS / "cores"  # the directory of that name among the logs
WORK = Path("/run/work")
PYTHON = Path("/run/python")  # where TOOL is mounted
BOOT = Path("/run/boot")
LOGS = Path("/run/logs")
PRIVATE = Path("/run/private")  # see log_directory.py
PLAN = PRIVATE / "plan.json"  # a file, since an argument would show --env to every user
KEY_FILE = Path("/run/host-key-file")  # exists only if the host has one
SOCKETS = Path("/run/sockets")


def shell_socket(node: str) -> Path:
    return PRIVATE / f"{node}.shell"
