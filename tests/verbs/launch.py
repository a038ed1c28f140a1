# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests of verbs share: the faults, and how a machine gets its verbs device."""

import pytest

from harness import build
from harness.machine import Host

FAULTS = "drop=2%,reorder=10%"

# Takes the place of the usual two back ends, for tests that are slow in emulated guests.
LONG_ON_PCI = pytest.mark.parametrize(
    "backend", ["soft", pytest.param("pci", marks=pytest.mark.long)], indirect=True)


def sanitized_verbs(machine):
    """Returns the prefix for a test program. A guest's own libibverbs finds the PCI device."""
    return [build.sanitized("bin/braid-run")] if isinstance(machine, Host) else []


def installed_verbs(machine):
    """Returns the prefix for a third-party program."""
    return [build.installed() / "bin/braid-run"] if isinstance(machine, Host) else []


def device_of(machine):
    return "braid_soft0" if isinstance(machine, Host) else "braid0"
