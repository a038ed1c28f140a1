# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fetches other projects' tests, from the source packages of the guests' Debian release."""

from pathlib import Path

from braid_cluster import sandbox

from . import build

SCRIPT = Path(__file__).with_name("fetch-source")


def fetch(base, package, subdirectory, directory):
    """Unpacks a subdirectory of the package's source. base is the guests' root."""
    mounts = [sandbox.writable(directory, Path("/mnt")), sandbox.Mount(SCRIPT, Path("/run/fetch"))]
    build.run(*sandbox.online(base, mounts,
                              ["sh", "/run/fetch", package, subdirectory, "/mnt"])).check()
