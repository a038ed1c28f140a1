# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fetches fabtests and builds it for the guests' root, once, into braid-cluster's cache."""

import os
import shutil

from braid_cluster import cache, root
from harness import build, sources

_BUILD = ("./configure --quiet --disable-efa --disable-lpp --bindir=/ CFLAGS=-O1 && "
          'make --silent --jobs="$0" install-binPROGRAMS DESTDIR="$PWD/bin"')

# The only changes made to fabtests. These two programs exchange fi_getname's results over a socket,
# but also pass that socket's host to fi_getinfo as a node, even with -E. Braid refuses any node.
_NODES = {"ubertest/uber.c": "ft_strptr(test_info.node)", "functional/multi_ep.c": "opts.src_addr"}


def obtain():
    """Returns the directory that holds the programs, and builds them first if need be."""
    base = root.obtain()
    name = cache.digest(base.name, sources.SCRIPT.read_text(), _BUILD, str(_NODES))
    return cache.obtain(cache.area("fabtests") / name, "building fabtests",
                        lambda directory: _make(base, directory), keep=2)


def _make(base, directory):
    source = directory / "source"
    source.mkdir()
    sources.fetch(base, "libfabric", "fabtests", source)
    for name, node in _NODES.items():
        (source / name).write_text((source / name).read_text().replace(node, "NULL"))
    # This runs on the host, since the guests' root has no libtool.
    build.run("./autogen.sh", directory=source).check()
    build.run(build.BRAID_CLUSTER, "exec", "--", "sh", "-c", _BUILD, len(os.sched_getaffinity(0)),
              directory=source).check()
    for program in (source / "bin").iterdir():
        program.rename(directory / program.name)
    shutil.rmtree(source)
