# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The same-host path, which machines have turned off unless a test asks for it."""

from .machine import printed_counters

# None leaves the setting at the default that users get.
SHM = {"FI_BRAID_SHM": None, "FI_BRAID_STATS": "1"}


def counters_of(*results):
    """Adds up the counters that processes with SHM printed. A PCI NIC's do not show this path."""
    return printed_counters("".join(result.stderr for result in results))
