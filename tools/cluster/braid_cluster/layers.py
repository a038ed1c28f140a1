# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Layers over a root: Debian packages, and the result of a project's set-up script.

A layer is a whole root, in which every unchanged file is a hard link to the root below.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import cache, sandbox
from .messages import STATUS_USAGE, Failure, say, suggestion, tail

KEPT = 8

_WORK = "adding a layer to the guests' root"
_SCRATCH = Path("/run/scratch")
_APT_SETTINGS = """\
Acquire::Languages "none";
APT::Get::Assume-Yes "true";
APT::Install-Recommends "false";
APT::Keep-Downloaded-Packages "false";
APT::Sandbox::User "root";
Dpkg::Options:: "--force-unsafe-io";
Dpkg::Use-Pty "false";
"""
_ENVIRONMENT = {
    "APT_CONFIG": str(_SCRATCH / "apt.conf"),
    "DEBIAN_FRONTEND": "noninteractive",
    # The namespace maps one user, so fakeroot must only pretend to give files to others.
    "FAKEROOTDONTTRYCHOWN": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@dataclass(frozen=True)
class SetUp:
    script: Path
    inputs: Sequence[tuple[Path, Path]]  # each one's path, and its name within the project

    def text(self) -> bytes:
        """Returns the script without what an editor on Windows adds, which a shell cannot take."""
        return self.script.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")

    def digest(self) -> str:
        return cache.digest(self.text().hex(), *(f"{name} {cache.digest_tree(path)}"
                                                 for path, name in self.inputs))


def obtain(name: str, make: Callable[[Path, Path], None]) -> Path:
    """Returns a cached layer. If it is missing, make() gets it empty, and a scratch directory."""
    def in_scratch(output: Path) -> None:
        with cache.scratch(output.parent / ".scratch") as scratch:
            make(output, scratch)

    return cache.obtain(cache.area("layers") / name, _WORK, in_scratch, KEPT)


def add_packages(lower: Path, packages: Sequence[str]) -> Path:
    def make(output: Path, scratch: Path) -> None:
        log = output.parent / ".log"
        with _apt(scratch) as mounts:
            _check_names(lower, packages, mounts, log)
            say(f"adding {', '.join(packages)}")
            with log.open("w") as file:
                if _change(lower, output, scratch, mounts, ["apt-get", "install", *packages],
                           _SCRATCH, file.fileno()):
                    raise Failure(f"cannot install the packages; {log} ends:\n{tail(log)}")

    return obtain(f"packages-{cache.digest(lower.name, *packages)}", make)


def add_setup(lower: Path, setup: SetUp) -> Path:
    """The script sees only copies of its inputs, so that the cache's key covers all that it read.
    """
    def make(output: Path, scratch: Path) -> None:
        say(f"running {setup.script}, once for each change to it or its inputs")
        text = setup.text()
        (scratch / "setup").write_bytes(text if text.startswith(b"#!") else
                                        b"#!/bin/bash -e\n" + text)
        (scratch / "setup").chmod(0o755)
        (scratch / "project").mkdir()
        for path, name in setup.inputs:
            copy = scratch / "project" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy, dirs_exist_ok=True, ignore_dangling_symlinks=True)
            else:
                shutil.copy2(path, copy)
        with _apt(scratch) as mounts:
            if status := _change(lower, output, scratch, mounts,
                                 ["sh", "-c", f"{_SCRATCH}/setup && ldconfig"],
                                 _SCRATCH / "project", sys.stderr.fileno()):
                raise Failure(f"{setup.script} failed with status {status}, for the reason above "
                              "(of the project's files, it sees only those in setup-inputs)")

    return obtain(f"setup-{cache.digest(lower.name, setup.digest())}", make)


@contextmanager
def _apt(scratch: Path) -> Iterator[list[sandbox.Mount]]:
    """Gives the mounts that keep apt's lists out of the layers, and current between them."""
    state = cache.area("apt")
    (scratch / "apt.conf").write_text(_APT_SETTINGS)
    for name in "lists/partial", "cache/archives/partial":
        (state / name).mkdir(parents=True, exist_ok=True)
    with cache.locked(state, _WORK):
        yield [sandbox.writable(state / "lists", Path("/var/lib/apt/lists")),
               sandbox.writable(state / "cache", Path("/var/cache/apt")),
               sandbox.writable(scratch, _SCRATCH)]


def _check_names(root: Path, packages: Sequence[str], mounts: Sequence[sandbox.Mount],
                 log: Path) -> None:
    """Refuses an unknown name, which apt-get might take for a pattern or for a removal."""
    def apt(*argv: str) -> list[str]:
        return sandbox.online(root, mounts, argv, _ENVIRONMENT)

    sandbox.run_quietly(apt("apt-get", "update", "--error-on=any"), log,
                        "cannot fetch Debian's list of packages (it needs a Debian mirror)")
    known = set(subprocess.run(apt("apt-cache", "--all-names", "pkgnames"), stdout=subprocess.PIPE,
                               text=True).stdout.split())
    problems = [f"Debian has no package {name}"
                + (f" ({hint})" if (hint := suggestion(name, known)) else "")
                for name in packages if name not in known]
    if problems:
        raise Failure("; ".join(problems), STATUS_USAGE)


def _change(lower: Path, output: Path, scratch: Path, mounts: Sequence[sandbox.Mount],
            argv: Sequence[str], directory: Path, log: int) -> int:
    """Runs argv as root in a writable view of lower, and stores the result in output."""
    cache.hard_link([lower], output)
    overlay = scratch / "overlay"
    overlay.mkdir()
    command = sandbox.online_writable(overlay / "merged", mounts, ["fakeroot", "--", *argv],
                                      directory, _ENVIRONMENT)
    # The script comes on standard input, since in the new namespace even root may be unable to
    # enter the checkout.
    with open(Path(__file__).with_name("overlay.py")) as script:
        return subprocess.call(["setpriv", "--pdeathsig", "KILL", "unshare", "--map-root-user",
                                "--mount", sys.executable, "-I", "-", lower, output, *command],
                               cwd=overlay, stdin=script, stdout=log, stderr=log)
