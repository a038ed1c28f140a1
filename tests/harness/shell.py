# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Runs shell scripts on a machine, and provides fragments that inspect a guest's driver."""

ADMIN_TIMEOUT = "/sys/module/braid/parameters/admin_timeout"
USUAL_ADMIN_TIMEOUT = 600

# Expands to the number of pinned pages. The two counters lag unless they are refreshed first.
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
    """Asserts the count of pinned pages. It waits out an excess, since virtiofs I/O pins too."""
    __tracebackhide__ = True
    count = shell(guest, f"while n={PINNED}; [ $n -gt {pages} ]; do sleep 0.1; done; echo $n")
    assert int(count) == pages, f"{int(count)} pages are pinned, not {pages}"
