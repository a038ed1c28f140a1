# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs a host process under bwrap, with the guests' root as its file system.

Each sandbox has its own PID namespace, has /tmp and /run in memory, and dies with braid-cluster. So
no process or temporary file outlives braid-cluster, even after SIGKILL.
"""

import os
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .messages import Failure, tail

_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
}

_PRIVATE_MOUNTS = {"/dev": "--dev", "/proc": "--proc", "/run": "--tmpfs", "/tmp": "--tmpfs"}


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    option: str = "--ro-bind"


def writable(source: Path, target: Path) -> Mount:
    return Mount(source, target, "--bind")


def command(root: Path, mounts: Sequence[Mount], argv: Sequence[str],
            directory: Path = Path("/"), environment: Mapping[str, str] | None = None,
            as_root: bool = False) -> list[str]:
    """Returns the host command that runs argv in directory, with root read-only and the mounts."""
    missing = [mount.target for mount in mounts if not inside(root, mount.target).exists()]
    options = ["--unshare-user", "--uid", "0"] if as_root and os.getuid() else []
    return _bwrap([*options, *_bind_entries(root, Path("/"), missing), *_binds(mounts),
                   "--remount-ro", "/"], argv, directory, environment or {})


def _binds(mounts: Sequence[Mount]) -> Iterator[str]:
    yield from ("--ro-bind", "/sys", "/sys")
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        yield from (mount.option, str(mount.source), str(mount.target))


def _bwrap(options: Sequence[str], argv: Sequence[str], directory: Path,
           environment: Mapping[str, str]) -> list[str]:
    bwrap = ["bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--clearenv"]
    for name, value in {**_ENVIRONMENT, **environment}.items():
        bwrap += ["--setenv", name, value]
    # env gives 126 and 127 for a program that cannot be run, as a shell does.
    return [*bwrap, *options, "--chdir", str(directory), "--", "env", "--", *argv]


def call_privately(host_command: Sequence[str]) -> int:
    """Runs a result of command(), hiding its environment and mounts from the process list."""
    end = host_command.index("--chdir")
    with open(os.memfd_create("arguments"), "w+b") as file:
        file.write(b"".join(os.fsencode(word) + b"\0" for word in host_command[1:end]))
        file.seek(0)
        return subprocess.call([host_command[0], "--args", str(file.fileno()), *host_command[end:]],
                               pass_fds=[file.fileno()])


def online(root: Path, mounts: Sequence[Mount], argv: Sequence[str],
           environment: Mapping[str, str] | None = None) -> list[str]:
    """Like command(), with the host's name service and proxies, by which apt finds a mirror."""
    return command(root, [*mounts, *_name_service()], argv,
                   environment={**_proxies(), **(environment or {})})


def online_writable(root: Path, mounts: Sequence[Mount], argv: Sequence[str], directory: Path,
                    environment: Mapping[str, str]) -> list[str]:
    """Like online(), but the command may change the root. It gets no capability to mount."""
    private = [word for target, option in _PRIVATE_MOUNTS.items() for word in (option, target)]
    return _bwrap(["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE", "--bind", str(root), "/",
                   *private, *_binds([*mounts, *_name_service()])],
                  argv, directory, {**_proxies(), **environment})


def _name_service() -> list[Mount]:
    return [Mount(path, path) for path in map(Path, ("/etc/resolv.conf", "/etc/hosts"))
            if path.exists()]


def _proxies() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}


def run_quietly(host_command: Sequence[str], log: Path, problem: str) -> None:
    """Runs a step of the set-up, whose output matters only if it fails."""
    with log.open("w") as output:
        if subprocess.call(host_command, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            raise Failure(f"{problem}; {log} ends:\n{tail(log)}")


def inside(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _bind_entries(root: Path, directory: Path, missing: Sequence[Path]) -> Iterator[str]:
    """Binds the directory's entries one by one, so that mount points that root lacks can be added.
    """
    for source in inside(root, directory).iterdir():
        target = directory / source.name
        if str(target) in _PRIVATE_MOUNTS:
            yield from (_PRIVATE_MOUNTS[str(target)], str(target))
        elif source.is_symlink():
            yield from ("--symlink", os.readlink(source), str(target))
        elif any(target in path.parents for path in missing):
            yield from ("--dir", str(target))
            yield from _bind_entries(root, target, missing)
        else:
            yield from ("--ro-bind", str(source), str(target))
