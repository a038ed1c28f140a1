# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Installs programs that Debian lacks from conda-forge."""

from pathlib import Path

from . import build, skips

_COMMAND_NOT_FOUND = 127


def environment(*packages):
    """Returns a prefix that holds the packages, such as "mpich=5.0"."""
    result = build.run(build.ROOT / "scripts/conda-environment", *packages)
    if result.status == _COMMAND_NOT_FOUND:
        skips.missing(f"micromamba is needed to get {' and '.join(packages)}")
    return Path(result.check().stdout.strip())
