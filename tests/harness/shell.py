# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Shell scripts on a machine, and words for them that concern a guest's driver."""

ADMIN_TIMEOUT = "/sys/module/braid/parameters/admin_timeout"

# The kernel's two counters each lag by several pages, unless they are refreshed.
PINNED = ("$(echo 1 > /proc/sys/vm/stat_refresh; "
          "awk '/foll_pin_acquired/ {n += $2} /foll_pin_released/ {n -= $2} END {print n}' "
          "/proc/vmstat)")


def shell(machine, script):
    __tracebackhide__ = True
    return machine.run("sh", "-ec", script).check().stdout


def until(machine, condition):
    __tracebackhide__ = True
    shell(machine, f"until {condition}; do sleep 0.1; done")


def until_pinned(guest, pages):
    """It waits while there are more, since virtiofs pins pages during anyone's read or write."""
    __tracebackhide__ = True
    count = shell(guest, f"while n={PINNED}; [ $n -gt {pages} ]; do sleep 0.1; done; echo $n")
    assert int(count) == pages, f"{int(count)} pages are pinned, not {pages}"
