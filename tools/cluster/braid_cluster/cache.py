# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The cache folder: entries that appear whole, never change, and last while they are in use."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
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


def digest_tree(folder: Path) -> str:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return digest(*(f"{path.relative_to(folder)} {hashlib.sha256(path.read_bytes()).hexdigest()}"
                    for path in files))


@contextmanager
def locked(folder: Path, work: str) -> Iterator[None]:
    """Takes turns with other processes, saying which work is being waited for."""
    with open(folder / ".lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another braid-cluster, which is {work}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def hold(entry: Path) -> Path:
    """Marks an entry as just used, and keeps prune() off it until this process ends."""
    fcntl.flock(os.open(entry, os.O_RDONLY), fcntl.LOCK_SH)
    os.utime(entry)
    return entry


def prune(folder: Path, keep: int) -> None:
    """Removes the entries that nobody holds, but for the most recently used.

    The caller has the folder's lock.
    """
    entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    entries.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    for entry in entries[keep:]:
        descriptor = os.open(entry, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            continue
        else:
            # Half an entry must never be found under the entry's name.
            shutil.rmtree(entry.rename(_vacant(folder / ".partial")))
        finally:
            os.close(descriptor)


def obtain(entry: Path, work: str, make: Callable[[Path], None], keep: int) -> Path:
    """Returns the entry, held. If it is missing, make() first fills an empty folder."""
    try:
        return hold(entry)
    except FileNotFoundError:
        pass
    with locked(entry.parent, work):
        if not entry.exists():
            partial = _vacant(entry.parent / ".partial")
            umask = os.umask(0o022)  # the guests' ordinary user reads these files
            try:
                partial.mkdir()
                make(partial)
                partial.rename(entry)
            finally:
                os.umask(umask)
                _vacant(partial)
        hold(entry)
        prune(entry.parent, keep)
    return entry


def _vacant(path: Path) -> Path:
    if path.exists():
        shutil.rmtree(path)
    return path
