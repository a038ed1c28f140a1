# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Shell scripts on a machine, and words for them that concern a guest's driver."""

ADMIN_TIMEOUT = "/sys/module/braid/parameters/admin_timeout"
PINNED = ("$(awk '/foll_pin_acquired/ {n += $2} /foll_pin_released/ {n -= $2} END {print n}' "
          "/proc/vmstat)")


def shell(machine, script):
    __tracebackhide__ = True
    return machine.run("sh", "-ec", script).check().stdout


def until(machine, condition):
    __tracebackhide__ = True
    shell(machine, f"until {condition}; do sleep 0.1; done")
