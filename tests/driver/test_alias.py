# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""udev loads an installed braid.ko by its PCI alias, which braid-cluster's guests never use."""

from fnmatch import fnmatchcase

from harness.shell import shell


def test_module_has_the_alias_of_the_device(cluster):
    device = shell(cluster[0], "cat /sys/class/infiniband/braid0/device/modalias").strip()
    aliases = shell(cluster[0], "/usr/sbin/modinfo --field=alias /usr/lib/braid/braid.ko").split()
    assert any(fnmatchcase(device, alias) for alias in aliases), aliases
