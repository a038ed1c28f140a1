# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The files that differ from run to run, which guest/init copies over each guest's root."""

import shlex

from .layout import SHARED_SETTINGS
from .plan import Plan


def node_name(index: int) -> str:
    return f"node{index}"


def write(plan: Plan) -> None:
    names = [node_name(index) for index in range(plan.nodes)]
    addresses = [f"10.0.0.{index + 1}" for index in range(plan.nodes)]
    files = {
        "hosts": ["127.0.0.1 localhost", "::1 localhost",
                  *(f"{address} {name}" for address, name in zip(addresses, names))],
        "openmpi/prte-default-hostfile": [f"{name} slots=1" for name in names],
        "braid-cluster/folder": [f"folder={shlex.quote(plan.folder)}"],
        "braid-cluster/command": [f"exec setsid /usr/bin/env -- {shlex.join(plan.command)}"],
    }
    for name, lines in files.items():
        path = SHARED_SETTINGS / "etc" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n", errors="surrogateescape")
