# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The files that differ from run to run, which guest/init copies over each guest's root."""

import re
import shlex
from collections.abc import Mapping

from .layout import GUEST_FILES, SHARED_SETTINGS
from .plan import Plan


def node_name(index: int) -> str:
    return f"node{index}"


def _environment(more: Mapping[str, str]) -> dict[str, str]:
    lines = (GUEST_FILES / "environment").read_text().splitlines()
    usual = (line.partition("=") for line in lines if not line.startswith("#"))
    return {**{name: value for name, _, value in usual}, **more}


def _for_sshd(name: str, value: str) -> str:
    return '"{}={}"'.format(name, re.sub(r'["\\]', r"\\\g<0>", value))


def write(plan: Plan, more_environment: Mapping[str, str]) -> None:
    chosen = {**more_environment, **plan.environment}
    if "LD_PRELOAD" in more_environment and plan.environment.get("LD_PRELOAD"):
        chosen["LD_PRELOAD"] += ":" + more_environment["LD_PRELOAD"]
    environment = _environment(chosen).items()
    names = [node_name(index) for index in range(plan.machines.nodes)]
    addresses = [f"10.0.0.{index + 1}" for index in range(plan.machines.nodes)]
    files = {
        "hosts": ["127.0.0.1 localhost", "::1 localhost",
                  *(f"{address} {name}" for address, name in zip(addresses, names))],
        "openmpi/prte-default-hostfile": [f"{name} slots=1" for name in names],
        "environment": [f"{name}={shlex.quote(value)}" for name, value in environment],
        "ssh/environment": [" ".join(["SetEnv", *(_for_sshd(*each) for each in environment)])],
        "braid-cluster/folder": [f"folder={shlex.quote(plan.folder)}"],
        "braid-cluster/mounts": [f"set -- {shlex.join(plan.mounts)}"],
        "braid-cluster/command": [f"exec setsid /usr/bin/env -- {shlex.join(plan.command)}"],
    }
    for name, lines in files.items():
        path = SHARED_SETTINGS / "etc" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n", errors="surrogateescape")
