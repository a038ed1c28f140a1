# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Checks the host's prerequisites, and tells the user how to supply any that is missing."""

import os
import platform
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

from .messages import Failure, say

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")

# Maps each sysctl to the value that blocks user namespaces, and a value that allows them.
_NAMESPACE_SETTINGS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0"),
    "kernel.unprivileged_userns_clone": ("0", "1"),
    "user.max_user_namespaces": ("0", "10000"),
}


def check_sandbox() -> None:
    """Checks what every command needs: an x86-64 host on which bwrap works."""
    if platform.machine() != "x86_64":
        raise Failure(f"this machine is {platform.machine()}, but the guests' compilers and QEMU "
                      "are x86-64 programs (use an x86-64 host)")
    if not shutil.which("bwrap"):
        _install(_missing_packages())
    trial = subprocess.run(
        ["bwrap", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "/bin/true"],
        stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if trial.returncode:
        raise Failure(_why_no_namespaces(trial.stderr.strip()))


def check_bootstrap() -> None:
    """Checks what mmdebstrap needs to build the guests' root."""
    if missing := _missing_packages():
        _install(missing)
    # Debian 13's archive is signed with its own key and with Debian 12's.
    if not any(name in _KEYRING.read_bytes() for name in (b"12/bookworm", b"13/trixie")):
        raise Failure(f"cannot verify Debian 13's packages: {_KEYRING} is too old "
                      "(install debian-archive-keyring 2023.3 or later)")
    if os.geteuid():
        _check_subordinate_ids()


def _missing_packages() -> dict[str, str]:
    """Maps each package that the host lacks to the program or file that is needed from it."""
    programs = {"bubblewrap": "bwrap", "mmdebstrap": "mmdebstrap", "gpg": "gpg"}
    if os.geteuid():
        programs["uidmap"] = "newuidmap"
    missing = {package: name for package, name in programs.items() if not shutil.which(name)}
    if not _KEYRING.exists():
        missing["debian-archive-keyring"] = f"Debian's keyring ({_KEYRING})"
    return missing


def _install(missing: dict[str, str]) -> None:
    install = ["apt-get", "install", "--yes", *missing]
    problem = f"this machine lacks {', '.join(missing.values())}"
    if os.geteuid() or not shutil.which("apt-get"):
        raise Failure(f"{problem}; on Debian or Ubuntu, run: sudo {' '.join(install)}")
    say(f"{problem}; installing {', '.join(missing)}")
    for command in ["apt-get", "update"], install:
        if subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr,
                          env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"}).returncode:
            raise Failure(f"{problem}, and `{' '.join(command)}` failed for the reason above")


def _why_no_namespaces(error: str) -> str:
    for name, (blocking, allowing) in _NAMESPACE_SETTINGS.items():
        setting = Path("/proc/sys", *name.split("."))
        if setting.exists() and setting.read_text().strip() == blocking:
            return (f"user namespaces are blocked, because {name} is {blocking}; "
                    f"allow them with: sudo sysctl -w {name}={allowing}")
    return (f"cannot create namespaces ({error}); a container or security policy forbids "
            "them (run the container as an ordinary user, with --security-opt for each of "
            "seccomp=unconfined, apparmor=unconfined and systempaths=unconfined)")


def _check_subordinate_ids() -> None:
    number = str(os.geteuid())
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        name = number
    tables = {path: [line.split(":") for line in path.read_text().split()] if path.exists() else []
              for path in (Path("/etc/subuid"), Path("/etc/subgid"))}
    for path, grants in tables.items():
        if not any(grant[0] in (name, number) for grant in grants):
            ids = _free_ids([grant for table in tables.values() for grant in table])
            raise Failure(f"cannot build the guests' root: {path} gives {name} no subordinate ids; "
                          f"run: sudo usermod --add-subuids {ids} --add-subgids {ids} {name}")


def _free_ids(grants: list[list[str]]) -> str:
    """Returns a range of subordinate ids beyond those that other users have."""
    first = max([100000, *(int(grant[1]) + int(grant[2]) for grant in grants
                           if len(grant) == 3 and grant[1].isdecimal() and grant[2].isdecimal())])
    return f"{first}-{first + 65535}"
