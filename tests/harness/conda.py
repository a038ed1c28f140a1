# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Programs that Debian lacks, from conda-forge, kept in the user's cache folder."""

import fcntl
import os
import shutil
from pathlib import Path

import pytest

from . import build


def environment(*packages):
    """The prefix that holds the packages, such as "mpich=5.0". Skips the test if none can."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "braid/conda")
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / "-".join(packages).replace("=", "-")
    finished = prefix / "finished"  # a prefix names itself in its files, so cannot be renamed
    with open(cache / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            if not shutil.which("micromamba"):
                pytest.skip(f"micromamba is needed to get {' and '.join(packages)}")
            shutil.rmtree(prefix, ignore_errors=True)
            build.run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
                      "--override-channels", "--channel", "conda-forge", *packages).check()
            finished.touch()
    return prefix
