# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Every #include obeys the table of layers in Documentation/internals/architecture.md."""

import re

import pytest

from harness import build

ARCHITECTURE = build.ROOT / "Documentation/internals/architecture.md"
NOT_PRODUCT = {"benchmarks", "build", "examples", "tests"}

# These layers also run in the simulator's virtual time, so the caller gives them time and packets.
NO_IO_LAYERS = ("nic/core/", "nic/transport/", "collective/")
IO_HEADERS = re.compile(r"(util/(system|log|service)|poll|pthread|time|unistd|sys/(?!auxv)\w+)\.h")
LIBFABRIC_HEADERS = re.compile(r"rdma/(fabric|fi_\w+|providers/\w+)\.h")
LIBFABRIC_USERS = ("provider/libfabric/", "provider/mpi/", "tools/braidctl/")


def read_layers():
    """Returns {directory: [the directories and headers that its files may include]}."""
    rows = re.findall(r"^\| `(\S+/)` \|.*\|(.*)\|$", ARCHITECTURE.read_text(), re.MULTILINE)
    return {layer: re.findall(r"`(\S+)`", allowed) for layer, allowed in rows}


def violation(layers, path, header, is_ours):
    """Says why the file at path may not include the header, or returns None."""
    layer = next((layer for layer in layers if path.startswith(layer)), None)
    if not layer:
        return "is in no layer"
    if layer in NO_IO_LAYERS and IO_HEADERS.fullmatch(header):
        return "may do no I/O"
    if not is_ours:
        uses_libfabric = LIBFABRIC_HEADERS.fullmatch(header)
        if uses_libfabric and not path.startswith(LIBFABRIC_USERS):
            return "may not know libfabric"
        return None
    # A name without a directory is beside the file. Each program in tools/ stands alone.
    own = "/".join(path.split("/")[:2]) + "/" if layer == "tools/" else layer
    shared = {"uapi/": [], "kernel/": ["uapi/"]}.get(layer, ["uapi/", "util/"])
    if "/" not in header or header.startswith((own, *shared, *layers[layer])):
        return None
    return "may not use that layer"


def includes():
    """Yields (path, header, whether the header is Braid's) for the whole product."""
    for top in build.ROOT.iterdir():
        if top.name in NOT_PRODUCT or top.name[0] == "." or build.OUTPUT.is_relative_to(top):
            continue
        for file in top.rglob("*.[ch]"):
            for quote, header in re.findall(r'^#include (["<])(\S+)[">]', file.read_text(),
                                            re.MULTILINE):
                header = header.removeprefix("../")
                is_ours = quote == '"' or (build.ROOT / header).exists()
                yield str(file.relative_to(build.ROOT)), header, is_ours


def test_every_include_obeys_the_table():
    layers, found = read_layers(), list(includes())
    assert all(any(path.startswith(layer) for path, *_ in found) for layer in layers)
    assert [f"{path} includes {header}, but {why}" for path, header, is_ours in found
            if (why := violation(layers, path, header, is_ours))] == []


@pytest.mark.parametrize("path, header, is_ours", [
    ("nic/transport/flow.c", "nic/core/nic.h", True),
    ("nic/transport/flow.c", "nic/link/udp_link.h", True),
    ("nic/core/qp.c", "util/system.h", True),
    ("collective/member.c", "unistd.h", False),
    ("libbraid/device/ring.c", "libbraid/msg/msg.h", True),
    ("libbraid/runtime/wait.c", "rdma/fabric.h", False),
    ("tools/braidctl/main.c", "provider/libfabric/objects.h", True),
    ("tools/braidctl/main.c", "tools/braid-sim/options.h", True),
    ("kernel/main.c", "util/list.h", True),
    ("elsewhere/new.c", "stdio.h", False),
])
def test_forbidden_include_is_caught(path, header, is_ours):
    assert violation(read_layers(), path, header, is_ours)
