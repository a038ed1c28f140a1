# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs libfabric's fi_pingpong between two machines, with its data check on."""

from .ports import free_port


def pingpong(first, second, *options, mode="tagged", envs=({}, {})):
    """Returns the client's output. envs has the server's environment, and then the client's."""
    port = free_port()
    command = ["fi_pingpong", "-p", "braid", "-e", "rdm", "-m", mode, "-c", *options]
    server = first.start(*command, "-B", port, env=envs[0])
    # Wait until the server's TCP socket is in the LISTEN state, 0A.
    while first.run("grep", "-qs", f":{port:04X} 0*:0000 0A", "/proc/net/tcp").status != 0:
        assert not server.ended(within=0.1), server.wait()
    client = second.run(*command, "-P", port, first.address, env=envs[1]).check()
    server.wait().check()
    return client.stdout
