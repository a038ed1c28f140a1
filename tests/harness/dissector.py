# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Decodes packet captures with tshark and Braid's dissector."""

from . import build


def dissect(capture, *fields):
    """Returns, for each packet, a list of the values of each field."""
    script = build.installed() / "share/braid/braid.lua"
    lines = build.run("tshark", "-n", "-X", f"lua_script:{script}", "-r", capture, "-T", "fields",
                      "-o", "udp.try_heuristic_first:TRUE", "-E", "aggregator=|",
                      *(f"-e{field}" for field in fields)).check().stdout.splitlines()
    return [values_of(line) for line in lines]


def values_of(line):
    return [value.split("|") if value else [] for value in line.split("\t")]
