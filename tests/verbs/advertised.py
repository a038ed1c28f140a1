# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Prints the optional features that a verbs device advertises, one a line: advertised.py DEVICE"""

import sys

from pyverbs import enums
from pyverbs.device import Context

context = Context(name=sys.argv[1])
device, extended = context.query_device(), context.query_device_ex()
features = {
    "atomics": device.atomic_caps != enums.IBV_ATOMIC_NONE,
    "SRQs": device.max_srq,
    "SRQ resizing": device.device_cap_flags & enums.IBV_DEVICE_SRQ_RESIZE,
    "XRC": device.device_cap_flags & enums.IBV_DEVICE_XRC,
    "memory windows": device.max_mw,
    "multicast": device.max_mcast_grp,
    "the connection manager": context.query_port(1).port_cap_flags & enums.IBV_PORT_CM_SUP,
    "flow steering": device.device_cap_flags & enums.IBV_DEVICE_MANAGED_FLOW_STEERING,
    "raw packets": extended.raw_packet_caps,
    "on-demand paging": extended.odp_caps.general_caps,
    "device memory": extended.max_dm_size,
    "timestamps": extended.completion_timestamp_mask,
    "tag matching": extended.tm_caps.max_ops,
    "more GIDs": context.query_port(1).gid_tbl_len > 1,
}
print(*(name for name, is_advertised in features.items() if is_advertised), sep="\n")
