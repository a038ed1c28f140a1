# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Usage, in new user and mount namespaces: python3 overlay.py LOWER OUTPUT COMMAND...

Runs COMMAND while ./merged is an overlay of LOWER. If it succeeds, applies its changes to OUTPUT, a
copy of LOWER that is made of hard links. Had COMMAND run in that copy, a write to an existing file
would have changed LOWER too.
"""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path


def _mount(lower: str) -> None:
    # The changes are kept in memory, because in a container the cache may be on an overlay itself,
    # which cannot serve as an upper directory.
    here = os.getcwd()
    subprocess.run(["mount", "-t", "tmpfs", "changes", here], check=True)
    os.chdir(here)
    for name in "upper", "work", "merged":
        os.mkdir(name)
    os.symlink(lower, "lower")  # The options could not hold every path.
    subprocess.run(["mount", "-t", "overlay", "-o",
                    "userxattr,lowerdir=lower,upperdir=upper,workdir=work", "layer", "merged"],
                   check=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _apply(upper: Path, merged: Path, output: Path) -> None:
    """As in the base, the owner may read and delete everything, and nothing is setuid."""
    for name in set(os.listdir(output)) - set(os.listdir(merged)):
        _remove(output / name)
    for changed in upper.iterdir():
        target, mode = output / changed.name, changed.lstat().st_mode
        if stat.S_ISDIR(mode):
            if target.is_symlink() or not target.is_dir():
                _remove(target)
                target.mkdir()
            target.chmod(mode & 0o1777 | 0o700)
            _apply(changed, merged / changed.name, target)
            continue
        _remove(target)
        if stat.S_ISLNK(mode):
            target.symlink_to(os.readlink(changed))
        elif stat.S_ISREG(mode):
            shutil.copyfile(changed, target)
            target.chmod(mode & 0o777 | 0o400)
            os.utime(target, ns=(changed.stat().st_atime_ns, changed.stat().st_mtime_ns))


def main(lower: str, output: str, *command: str) -> int:
    try:
        _mount(lower)
    except subprocess.CalledProcessError:
        sys.exit("braid-cluster: cannot mount an overlay (it needs Linux 5.11 or later)")
    status = subprocess.call(command, stdin=subprocess.DEVNULL)
    if not status:
        _apply(Path("upper"), Path("merged"), Path(output))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
