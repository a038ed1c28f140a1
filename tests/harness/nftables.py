# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Firewalls and packet counts in a network namespace."""

import json


def _load(namespace, table):
    namespace.run("nft", "--file", "-", script=table)


def _list(namespace, kind, table, name):
    listing = json.loads(namespace.run("nft", "--json", "list", kind, "inet", table, name))
    return listing["nftables"][-1][kind]


class StatefulFirewall:
    """Admits only UDP replies to what the host has sent. The verdict is "drop" or "reject"."""

    def __init__(self, host, verdict="drop"):
        self._host = host
        _load(host, f"""table inet firewall {{
            counter passed {{}}
            counter refused {{}}
            chain input {{
                type filter hook input priority 0
                meta l4proto != udp accept
                ct state established counter name passed accept
                counter name refused {verdict}
            }}
        }}""")

    def packets(self, counter):
        return _list(self._host, "counter", "firewall", counter)["packets"]


def track_udp(host):
    """Has the host track its UDP flows and nothing else, and drop no packet."""
    _load(host, """table inet track {
        chain prerouting {
            type filter hook prerouting priority raw
            meta l4proto != udp notrack
        }
        chain output {
            type filter hook output priority raw
            meta l4proto != udp notrack
        }
        chain input {
            type filter hook input priority 0
            ct state established accept
        }
    }""")


def silence_icmp(router):
    """Stops a router from sending the ICMP errors that path MTU discovery needs."""
    _load(router, """table inet quiet {
        chain output {
            type filter hook output priority 0
            icmp type destination-unreachable drop
            icmpv6 type packet-too-big drop
        }
    }""")


class SourcePorts:
    """Records the UDP source ports that a router forwards from each of its interfaces."""

    def __init__(self, router):
        self._router = router
        _load(router, """table inet watch {
            set ports {
                type ifname . inet_service
                flags dynamic
            }
            chain forward {
                type filter hook forward priority 0
                add @ports { iifname . udp sport }
            }
        }""")

    def count(self, interface):
        seen = _list(self._router, "set", "watch", "ports").get("elem", [])
        return sum(each["concat"][0] == interface for each in seen)
