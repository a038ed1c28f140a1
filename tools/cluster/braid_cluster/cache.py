# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The cache of roots, kernels, builds and logs.

An area is a subdirectory for one kind of entry. An entry is a directory that appears atomically,
and is not pruned while any process holds a shared flock on it.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .messages import say


def area(name: str) -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    path = Path(base, "braid", name)
    path.mkdir(parents=True, exist_ok=True)
    return path.resolve()


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:12]


def digest_files(top: Path) -> dict[Path, str]:
    """Covers the content and the executable bit of each file that is in top, or of top itself."""
    paths = [Path(directory, name) for directory, _, names in os.walk(top, followlinks=True)
             for name in names if not name.endswith(".pyc")]
    return {path: f"{hashlib.sha256(path.read_bytes()).hexdigest()} {path.stat().st_mode & 0o100}"
            for path in sorted([top, *paths]) if path.is_file()}


def digest_tree(top: Path) -> str:
    return digest(*(f"{path.relative_to(top)} {text}" for path, text in digest_files(top).items()))


def hard_link(trees: Sequence[Path], output: Path) -> None:
    """Lays the trees into output. Its files are then shared: replace them, never write to them."""
    subprocess.run(["cp", "--archive", "--link", *(f"{tree}/." for tree in trees), output],
                   check=True)


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """Gives an empty directory, and then removes it. The caller must have locked its parent."""
    _removed(path).mkdir()
    try:
        yield path
    finally:
        _removed(path)


@contextmanager
def locked(directory: Path, work: str) -> Iterator[None]:
    """Locks the directory. If that blocks, tells the user what work the holder is doing."""
    with open(directory / ".lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another braid-cluster, which is {work}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def hold(entry: Path) -> Path:
    """Marks an entry as just used, and protects it from prune() until this process ends."""
    fcntl.flock(os.open(entry, os.O_RDONLY), fcntl.LOCK_SH)
    os.utime(entry)
    return entry


def prune(directory: Path, keep: int) -> None:
    """Removes all but the `keep` most recently used entries, except those that are held.

    The caller must have locked the directory.
    """
    entries = [path for path in directory.iterdir() if not path.name.startswith(".")]
    entries.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    for entry in entries[keep:]:
        descriptor = os.open(entry, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            continue
        else:
            # Rename first, so that nobody can find a half-removed entry.
            shutil.rmtree(entry.rename(_removed(directory / ".partial")))
        finally:
            os.close(descriptor)


def obtain(entry: Path, work: str, make: Callable[[Path], None], keep: int) -> Path:
    """Holds the entry and returns it. If it is missing, make() first fills an empty directory."""
    try:
        return hold(entry)
    except FileNotFoundError:
        pass
    with locked(entry.parent, work):
        if not entry.exists():
            umask = os.umask(0o022)  # the guests' ordinary user reads these files
            try:
                with scratch(entry.parent / ".partial") as partial:
                    make(partial)
                    partial.rename(entry)
            finally:
                os.umask(umask)
        hold(entry)
        prune(entry.parent, keep)
    return entry


def _removed(path: Path) -> Path:
    if path.exists():
        try:
            shutil.rmtree(path)
        except PermissionError:  # A set-up script may leave read-only directories, as Go does.
            subprocess.run(["chmod", "--recursive", "u+rwX", path], check=True)
            shutil.rmtree(path)
    return path
