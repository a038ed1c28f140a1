# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fetches fabtests and builds it for the guests' root, once, into braid-cluster's cache."""

import os
import shutil

from braid_cluster import cache, root
from harness import build, sources

_BUILD = ("./configure --quiet --disable-efa --disable-lpp --bindir=/ CFLAGS=-O1 && "
          'make --silent --jobs="$0" install-binPROGRAMS DESTDIR="$PWD/bin"')

# The only changes made to fabtests.
_CHANGES = {
    # It gives fi_getinfo the host of its TCP socket as a node, which need not be a NIC's address.
    "ubertest/uber.c": ("ft_strptr(test_info.node)", "NULL"),
    # It compares strings but writes no terminator, and so depends on a zero byte in an MR's key.
    "functional/rdm_rma_trigger.c": ("(welcome_text2), txcntr", "(welcome_text2) + 1, txcntr"),
}


def obtain():
    """Returns the directory that holds the programs, and builds them first if need be."""
    base = root.obtain()
    name = cache.digest(base.name, sources.SCRIPT.read_text(), _BUILD, str(_CHANGES))
    return cache.obtain(cache.area("fabtests") / name, "building fabtests",
                        lambda directory: _make(base, directory), keep=2)


def _make(base, directory):
    source = directory / "source"
    source.mkdir()
    sources.fetch(base, "libfabric", "fabtests", source)
    for name, change in _CHANGES.items():
        (source / name).write_text((source / name).read_text().replace(*change))
    # This runs on the host, since the guests' root has no libtool.
    build.run("./autogen.sh", directory=source).check()
    build.run(build.BRAID_CLUSTER, "exec", "--", "sh", "-c", _BUILD, len(os.sched_getaffinity(0)),
              directory=source).check()
    for program in (source / "bin").iterdir():
        program.rename(directory / program.name)
    shutil.rmtree(source)
