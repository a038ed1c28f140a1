# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Fetches fabtests and builds it for the guests' root, once, into braid-cluster's cache."""

import os
import shutil
from pathlib import Path

from braid_cluster import cache, root, sandbox
from harness import build

_FETCH = Path(__file__).with_name("fetch")
_BUILD = ("./configure --quiet --disable-efa --disable-lpp --bindir=/ CFLAGS=-O1 && "
          'make --silent --jobs="$0" install-binPROGRAMS DESTDIR="$PWD/bin"')

# The only changes made to fabtests. These two programs swap fi_getname's results over a socket,
# yet also hand that socket's host to fi_getinfo as a node, and -E does not prevent it.
_NODES = {"ubertest/uber.c": "ft_strptr(test_info.node)", "functional/multi_ep.c": "opts.src_addr"}


def obtain():
    """The folder that holds the programs."""
    base = root.obtain()
    name = cache.digest(base.name, _FETCH.read_text(), _BUILD, str(_NODES))
    return cache.obtain(cache.area("fabtests") / name, "building fabtests",
                        lambda folder: _make(base, folder), keep=2)


def _make(base, folder):
    source = folder / "source"
    source.mkdir()
    mounts = [sandbox.writable(source, Path("/mnt")), sandbox.Mount(_FETCH, Path("/run/fetch"))]
    build.run(*sandbox.online(base, mounts, ["sh", "/run/fetch", "/mnt"])).check()
    for name, node in _NODES.items():
        (source / name).write_text((source / name).read_text().replace(node, "NULL"))
    build.run("./autogen.sh", folder=source).check()  # on the host, since the root has no libtool
    build.run(build.BRAID_CLUSTER, "exec", "--", "sh", "-c", _BUILD, len(os.sched_getaffinity(0)),
              folder=source).check()
    for program in (source / "bin").iterdir():
        program.rename(folder / program.name)
    shutil.rmtree(source)
