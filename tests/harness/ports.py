# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Finds ports on loopback for servers that must be told theirs."""

import socket


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def free_udp_port():
    return free_port(socket.SOCK_DGRAM)
